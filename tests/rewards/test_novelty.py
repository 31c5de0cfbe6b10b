import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from irl.config.agents import NoveltyConfig
from irl.config.default import PolicyConfig
from irl.core.runtime import seeded_torch
from irl.interfaces import stored_reward
from irl.nets.actor import Actor
from irl.rewards.novelty import Novelty
from tests.support import oracle
from tests.support.runs import box_spaces


def novelty(**settings):
    with seeded_torch(0):
        return Novelty(
            stored_reward, Actor(box_spaces(), PolicyConfig()), NoveltyConfig(weight=2, **settings)
        )


def test_the_bonus_is_the_log_distance_to_the_kth_neighbour_and_halves():
    rng, reward = np.random.default_rng(0), novelty(half_life=500, neighbour=3, memory=20)
    seen, asked = (oracle.random_batch(rng, (count,), 3, 2) for count in (1000, 9))
    reward.update(seen, 1000, rng)
    unit = np.sort(cdist(reward.memory, reward.memory))[:, 3].mean()
    distance = np.sort(cdist(reward.embed(asked.next_obs), reward.memory))[:, 2]
    np.testing.assert_allclose(
        reward(asked), asked.reward + torch.tensor(0.5 * np.log1p(distance / unit)), atol=1e-4
    )


def test_the_memory_is_an_even_sample_of_the_whole_run():
    rng, reward = np.random.default_rng(0), novelty(memory=1000)
    batch = oracle.random_batch(rng, (10,), 3, 2)
    for step in range(10, 210, 10):
        reward.update(batch._replace(next_obs=torch.full((10, 3), float(step > 50))), step, rng)
    early = (reward.memory - reward.embed(torch.zeros(1, 3))).norm(dim=1) < 1e-4
    assert early.float().mean() == pytest.approx(0.25, abs=0.05)

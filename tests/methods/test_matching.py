import numpy as np
import pytest

from irl.config.methods import MatchingConfig, RewardConfig
from irl.methods.matching import MeanMatching
from irl.rewards.network import RewardNet
from tests.support import oracle
from tests.support.runs import box_spaces


@pytest.mark.parametrize(("step", "strength"), [(90, 0), (125, 0.25), (900, 1)])
@pytest.mark.parametrize("weight", [0.1, 50])
def test_the_added_reward_matches_numpy(step, strength, weight):
    net = oracle.scramble(RewardNet(box_spaces(), RewardConfig(columns=(0, 2)), gamma=0.9))
    matching = MeanMatching(net, MatchingConfig(weight=weight, memory=20, delay=100))
    seen, paid = (oracle.random_batch(np.random.default_rng(seed), (10,), 3, 2) for seed in (0, 1))
    matching.update(seen, matching.strength(step))

    w = oracle.as_float64(net)
    seen_states, states = (
        oracle.standardise(w, "normalizer", b.obs.numpy())[:, [0, 2]] for b in (seen, paid)
    )
    mean = (1 - np.exp(-10 / 20)) * seen_states.mean(0)
    slope = -weight * mean / max(1, np.linalg.norm(weight * mean))
    added = (matching(paid) - net(paid)).detach()
    np.testing.assert_allclose(added, strength * (states - mean) @ slope, atol=1e-5)

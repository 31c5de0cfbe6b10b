import numpy as np
import pytest
import torch

import irl
from irl.rewards.additive import AdditiveReward, Term
from irl.rewards.saved import RewardFunction
from tests.support.runs import box_spaces


@pytest.fixture
def reward():
    """1 - max(4 - x0, 0) - 2 |x1 - 3 x2|, on columns whose means are 1, 2, 3 and deviations 2, 1, 0.5."""
    terms = [Term("speed", 0, span=(0, 6), share=0.2), Term("error", 1, 2, 3, span=(-1, 1), share=0.8)]
    net = AdditiveReward(box_spaces(obs_size=4), "state", 0.9, terms, hinges=2)
    net.normalizer.observe(torch.tensor([[-1, 1, 2.5, 0], [3, 3, 3.5, 1]]))
    net.curves.projection.copy_(net.projection())
    net.curves.knots.copy_(torch.tensor([[1.5, 0], [7, 7]]))
    net.curves.sides.copy_(torch.tensor([-1, 1]))
    net.curves.weights.copy_(torch.tensor([[2, 0], [2, 2]]))
    net.curves.bias.fill_(1)
    net.terminations.logit.copy_(net.terminations.worst_logit.fill_(-3))
    return RewardFunction(net)


def test_it_is_the_sum_of_its_curves_before_and_after_saving(reward, tmp_path):
    obs = np.random.default_rng(0).uniform(0, 5, (20, 4))
    expected = 1 - np.maximum(4 - obs[:, 0], 0) - 2 * np.abs(obs[:, 1] - 3 * obs[:, 2])
    reward.save(tmp_path / "reward.safetensors")
    for function in (reward, irl.load_reward(tmp_path / "reward.safetensors")):
        assert function(obs, None, obs) == pytest.approx(expected, abs=1e-4)
        assert function(obs, None, obs, True) == pytest.approx(expected - 3 * 0.9 / 0.1, abs=1e-4)


def test_its_reading_is_in_the_envs_units(reward):
    reading = reward.net.reading()
    assert reading["columns"] == pytest.approx([0.2, 0.4, 0.4, 0])
    error, speed = reading["terms"]
    assert error["rewards"] == pytest.approx(-2 * np.abs(error["values"]), abs=1e-5)
    assert speed["rewards"] == pytest.approx(np.minimum(np.subtract(speed["values"], 4), 0), abs=1e-5)
    assert reading["endings"] == {"wanted": None, "unwanted": -3}

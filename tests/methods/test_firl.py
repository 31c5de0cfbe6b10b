import numpy as np
import pytest
import torch

from irl.config.default import RewardConfig
from irl.config.methods import FIRLConfig
from irl.core.batch import Batch
from irl.methods.firl import DivergenceDescent
from irl.rewards.network import RewardNet
from tests.support.runs import box_spaces

STEPS, COUNT, END = 4, 6, -2.0
COSTS = {"forward-kl": lambda u: -u, "reverse-kl": lambda u: -np.log(u), "js": lambda u: -np.log(1 + u)}


def linear(weights):
    net = RewardNet(box_spaces(2, 1), RewardConfig(inputs="state", hidden=()), 0.9)
    net.g[0].load_state_dict({"weight": torch.tensor([weights]), "bias": torch.zeros(1)})
    net.terminations.logit.fill_(END)
    return net


@pytest.mark.parametrize("divergence", COSTS)
def test_the_gradient_is_the_covariance_over_trajectories(divergence):
    obs = np.random.default_rng(0).normal(size=(STEPS, COUNT, 2)).astype(np.float32)
    terminated, truncated = torch.zeros(2, STEPS, COUNT)
    terminated[1, 0] = truncated[2, 1] = 1
    states = torch.from_numpy(obs)
    batch = Batch(states, states[..., :1], states, torch.zeros(STEPS, COUNT), terminated, truncated)
    learner = DivergenceDescent(linear([0.3, 0.1]), linear([1.0, -0.5]), FIRLConfig(divergence=divergence))
    learner.covariance(batch)[0].backward()

    log_ratio, features = obs @ [1.0, -0.5], obs.copy()
    log_ratio[2:, 0], features[2:, 0] = END, 0  # absorbed
    log_ratio[3, 1] = features[3, 1] = np.nan  # of another episode
    costs, sums = (STEPS * np.nanmean(x, axis=0) for x in (COSTS[divergence](np.exp(log_ratio)), features))
    expected = np.cov(costs, sums.T, bias=True)[0, 1:] / STEPS
    np.testing.assert_allclose(learner.net.g[0].weight.grad[0], expected, rtol=1e-4)
    assert learner.ratio.g[0].weight.grad is None

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy.stats import norm

from irl.config.default import PolicyConfig
from irl.core.origin import Origin
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from irl.policies.trained import TrainedPolicy
from tests.support import oracle

LOW, HIGH, OBS = -1.0, 4.0, np.array([0.3, -0.2])


@pytest.fixture
def policy():
    actor = Actor(Spaces(Box(-9, 9, (2,)), Box(LOW, HIGH, (1,))), PolicyConfig(hidden=(4,)))
    return TrainedPolicy(oracle.scramble(actor), Origin())


def test_log_prob_is_the_density_in_the_envs_asymmetric_units(policy):
    distribution = policy.actor(torch.tensor(OBS, dtype=torch.float32))

    def cdf(action):
        unsquashed = np.arctanh(2 * (action - LOW) / (HIGH - LOW) - 1)
        return norm.cdf(unsquashed, distribution.mean.item(), distribution.log_std.exp().item())

    for action in (-0.7, 0.0, 1.5, 3.8):
        density = (cdf(action + 1e-5) - cdf(action - 1e-5)) / 2e-5
        assert policy.log_prob(OBS, [action]) == pytest.approx(np.log(density), abs=1e-4)

    policy.seed(0)
    sampled, _ = policy.predict(np.tile(OBS, (4000, 1)))
    assert (sampled < 1).mean() == pytest.approx(cdf(1), abs=0.03)


@pytest.mark.parametrize("action", [LOW, HIGH, LOW - 1, HIGH + 100])
def test_log_prob_is_finite_on_and_past_the_bounds(policy, action):
    assert np.isfinite(policy.log_prob(OBS, [action]))


@pytest.mark.parametrize("discrete", [False, True])
def test_predict_takes_one_nested_observation_or_a_batch(discrete):
    env = gym.make("Nested-v0", discrete=discrete)
    policy = TrainedPolicy(Actor(Spaces(env.observation_space, env.action_space), PolicyConfig()), Origin())
    action, state = policy.predict(env.reset(seed=0)[0])
    assert env.action_space.contains(action) and state is None
    batch = gym.vector.utils.batch_space(env.observation_space, 4).sample()
    assert policy.predict(batch)[0].shape == (4, *env.action_space.shape)

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import irl
from irl.config.agents import ExplorationConfig
from irl.core.spaces import Spaces
from irl.nets.exploring import Exploring
from tests.support.runs import box_spaces, tiny_expert

OBS = np.zeros((5000, 1), np.float32)


class Constant:
    def __init__(self, action):
        self.action = np.array(action, np.float32)

    def act(self, obs, carry, rng):
        return np.tile(self.action, (len(obs), 1)), carry


@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_noise_has_its_deviation_and_its_memory(noise, correlation):
    config = ExplorationConfig(noise=noise, std=0.1, random_share=0)
    policy = Exploring(Constant([0.3]), box_spaces(1, 1), config, lambda: 0, sample=False)
    rng, carry, actions = np.random.default_rng(0), np.zeros_like(OBS), []
    for _ in range(30):
        action, carry = policy.act(OBS, carry, rng)
        actions.append(action[:, 0])
    assert (actions[-1].mean(), actions[-1].std()) == pytest.approx((0.3, 0.1), abs=0.005)
    assert np.corrcoef(actions[-2:])[0, 1] == pytest.approx(correlation, abs=0.04)
    assert (policy.act(OBS, carry, None)[0] == np.float32(0.3)).all()


@pytest.mark.parametrize(("step", "share"), [(0, 1), (50, 0.5), (95, 0.1), (500, 0.1)])
def test_the_share_of_random_actions_falls_to_its_floor(step, share):
    config, spaces = ExplorationConfig(random_share=0.1, random_steps=100), Spaces(Box(0, 1), Discrete(2))
    policy = Exploring(Constant([1, 0]), spaces, config, lambda: step, sample=False)
    actions, _ = policy.act(OBS, np.zeros((len(OBS), 2)), np.random.default_rng(0))
    assert actions[:, 1].mean() == pytest.approx(share / 2, abs=0.02) and (actions.sum(1) == 1).all()


@pytest.mark.parametrize(
    ("env", "settings", "samples"),
    [
        ("Pendulum-v1", {"agent": "td3"}, False),
        ("CartPole-v1", {"agent": "dqn"}, False),
        ("CartPole-v1", {"agent": "dqn", "dqn": {"temperature": 1}}, True),
    ],
)
def test_a_saved_policy_samples_only_if_its_noise_was_trained(env, settings, samples, tmp_path):
    policy = irl.load_policy(irl.train_expert(env, out=tmp_path, **tiny_expert(steps=0, **settings)))
    actions, _ = policy.predict(np.zeros((50, policy.spaces.obs_size)))
    assert (np.ptp(actions) > 1e-6) == samples

"""A wrong action is found though it leads the replays away from all that the log shows."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import irl


class Hoist(gym.Env):
    """A lagging hook, which takes a load with it above the ground. A load on the ground only trembles."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hook, self.speed = 0.0, 0.0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.speed += 0.7 * (0.1 * action[0] - self.speed)
        self.hook += self.speed
        load = max(self.hook, 0) + self.np_random.normal(0, 1e-6)
        return np.float32([self.hook, load]), 0.0, False, False, {}


@pytest.mark.parametrize("seed", range(3))
def test_an_inversion_that_leads_the_replays_away_from_the_log_is_named(seed):
    def hoist():
        return TimeLimit(Hoist(), 30)

    rng = np.random.default_rng(seed)
    lifts = irl.record(lambda obs: rng.uniform(0, 1, 1), hoist, episodes=5)
    assert not irl.inspect_demos(lifts, hoist)["warnings"]
    first, *_ = irl.inspect_demos(replace(lifts, actions=-lifts.actions), hoist)["warnings"]
    assert "action 0 is inverted" in first and "Training refuses" in first

"""The env of some released runs, which therefore never changes."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Pump(gym.Env):
    """Its actions have no bounds, and its pressure lies too far from zero for float32."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, api_token=None):
        self.api_token = api_token

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1)
        return self._observe(), {}

    def step(self, action):
        self.level += (float(action[0]) - 300) / 100
        return self._observe(), -abs(self.level), False, False, {}

    def _observe(self):
        return np.array([self.level, 1e8 + self.level])


gym.register("ReleasedPump-v0", Pump, max_episode_steps=6)

"""A task that no policy without memory does better than chance."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Recall(gym.Env):
    """Shows one of two cues, then nothing, and after `delay` steps gives 1 for naming that cue.

    It observes the cue, as -1 or 1 at the start and 0 later, and whether the answer is due.
    """

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, delay: int = 7) -> None:
        if delay < 1:
            raise ValueError("delay must be 1 or more")
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        answered = self.time == self.delay
        right = bool(answered and action == self.cue)
        self.time += 1
        obs = np.array([0, self.time == self.delay], np.float32)
        return obs, float(right), answered, False, {"is_success": right}

"""A point in a square, with or without a wall across it."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

START, START_SPREAD, GOAL = np.array([0.0, -0.6]), 0.1, np.array([0.0, 0.6])
STRIDE = 0.15


class Point(gym.Env):
    """Observes its position in [-1, 1]², sets its velocity, and loses its distance to the goal each step."""

    observation_space = Box(-1, 1, (2,))
    action_space = Box(-1, 1, (2,))

    def __init__(self, wall: Sequence[float] | None = None) -> None:
        """The wall lies on y = 0, from x = wall[0] to wall[1]. The point slides along it."""
        if wall is not None and (len(wall) != 2 or wall[0] > wall[1]):
            raise ValueError("wall must be its left and right end, as in [-1, 0.3]")
        self.wall = wall

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = (START + self.np_random.uniform(-START_SPREAD, START_SPREAD, 2)).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        before = self.position
        after = (before + STRIDE * np.asarray(action).clip(-1, 1)).clip(-1, 1).astype(np.float32)
        if self._blocked(before, after):
            after[1] = before[1]
        self.position = after
        return after.copy(), float(self.true_reward(before, action, after)), False, False, {}

    def true_reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(obs - GOAL, axis=-1)

    def _blocked(self, before: np.ndarray, after: np.ndarray) -> bool:
        if self.wall is None or (before[1] < 0) == (after[1] < 0):
            return False
        crossing = before[0] + (after[0] - before[0]) * (before[1] / (before[1] - after[1]))
        return self.wall[0] <= crossing <= self.wall[1]

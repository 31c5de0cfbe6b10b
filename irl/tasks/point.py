"""A point in a square, with or without a wall across it."""

from collections.abc import Sequence

import numpy as np

from irl.tasks.base import PointTask, Step

START, START_SPREAD, GOAL = np.array([0.0, -0.6]), 0.1, np.array([0.0, 0.6])


class Point(PointTask):
    """It loses its distance to the goal each step."""

    def __init__(self, wall: Sequence[float] | None = None) -> None:
        """The wall lies on y = 0, from x = wall[0] to wall[1]. The point slides along it."""
        if wall is not None and (len(wall) != 2 or wall[0] > wall[1]):
            raise ValueError("wall must be its left and right end, as in [-1, 0.3]")
        super().__init__()
        self.wall = wall

    def _begin(self) -> None:
        self.position = (START + self.np_random.uniform(-START_SPREAD, START_SPREAD, 2)).astype(np.float32)

    def step(self, action: np.ndarray) -> Step:
        before = self.position
        self._move(action)
        if self._blocked(before, self.position):
            self.position[1] = before[1]
        return self._observe(), float(self.true_reward(before, action, self.position)), False, False, {}

    def true_reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(obs - GOAL, axis=-1)

    def _blocked(self, before: np.ndarray, after: np.ndarray) -> bool:
        if self.wall is None or (before[1] < 0) == (after[1] < 0):
            return False
        crossing = before[0] + (after[0] - before[0]) * (before[1] / (before[1] - after[1]))
        return self.wall[0] <= crossing <= self.wall[1]

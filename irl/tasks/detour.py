"""A task with two good answers, whose mean is a bad one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from irl.tasks.base import PointTask, Step

START, GOAL = np.array([0.0, -0.57]), np.array([0.0, 0.8])
WALL = np.array([0.4, 0.1])  # its half width and half depth
GAP = 0.15  # how far operators keep from it
STRIDE, ARRIVED, USUAL_SPEED = 0.1, 0.1, 0.8


class Detour(PointTask):
    """A point has to get round a wall, on either side. Touching the wall ends the episode."""

    stride = STRIDE

    def __init__(self, spread: float = 0.02) -> None:
        """`spread` is how far from the usual place it may start."""
        super().__init__()
        self.spread = spread

    def _begin(self) -> None:
        self.position = START + self.np_random.uniform(-self.spread, self.spread, 2)

    def step(self, action: np.ndarray) -> Step:
        self._move(action)
        crashed = bool((abs(self.position) < WALL).all())
        arrived = bool(self.true_reward(None, action, self.position))
        return self._observe(), float(arrived), crashed or arrived, False, {"is_success": arrived}

    def true_reward(self, obs: Any, action: Any, next_obs: np.ndarray) -> np.ndarray:
        return 1.0 * (np.linalg.norm(next_obs - GOAL, axis=-1) < ARRIVED)


def operator(seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """An unsteady hand for one episode. It swerves without slowing down, to the left on an even seed."""
    rng, beside = np.random.default_rng(seed), (WALL[0] + GAP) * (1 if seed % 2 else -1)

    def steer(obs: np.ndarray) -> np.ndarray:
        aim = GOAL if obs[1] > WALL[1] else np.array([beside, GOAL[1]])
        return ((aim - obs) / STRIDE).clip(-USUAL_SPEED, USUAL_SPEED) + rng.normal(0, 0.05, 2)

    return steer

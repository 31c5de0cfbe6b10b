"""A point that has to reach a goal, which is new in each episode."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from irl.tasks.base import PointTask, Step


class _Reach(PointTask):
    def __init__(self, axes: int, radius: float) -> None:
        super().__init__(axes)
        self.axes, self.radius = axes, radius

    def _begin(self) -> None:
        self.position, self.goal = self.np_random.uniform(-0.8, 0.8, (2, self.axes)).astype(np.float32)

    def step(self, action: np.ndarray) -> Step:
        self._move(action)
        info = {"is_success": bool(np.linalg.norm(self.position - self.goal) < self.radius)}
        return self._observe(), self._reward(), False, False, info

    def _reward(self) -> float:
        raise NotImplementedError


class GoalReach(_Reach):
    """Loses 1 on each step away from the goal. In four dimensions, chance almost never finds it."""

    def __init__(self, axes: int = 4, radius: float = 0.15) -> None:
        super().__init__(axes, radius)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = Dict({key: Box(-1, 1, (axes,)) for key in keys})

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.radius) - np.float32(1)

    def _observe(self) -> dict[str, np.ndarray]:
        parts = {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}
        return {key: part.copy() for key, part in parts.items()}

    def _reward(self) -> float:
        return float(self.compute_reward(self.position, self.goal, {}))


class PixelReach(_Reach):
    """Sees only a picture, with itself in red and the goal in green, and loses the distance between them."""

    def __init__(self, size: int = 16) -> None:
        super().__init__(axes=2, radius=0.2)
        self.observation_space = Box(0, 255, (size, size, 3), np.uint8)
        self._ticks = np.linspace(-1.1, 1.1, size)

    def _observe(self) -> np.ndarray:
        picture = np.zeros(self.observation_space.shape or (), np.uint8)
        for channel, (x, y) in enumerate((self.position, self.goal)):
            distance = np.hypot(self._ticks - x, self._ticks[::-1, None] - y)
            picture[..., channel] = 255 * (2 - 2 * distance / (1.5 * self.radius)).clip(0, 1)
        return picture

    def _reward(self) -> float:
        return -float(np.linalg.norm(self.position - self.goal))


def go_to_goal(obs: dict[str, np.ndarray]) -> np.ndarray:
    """An expert for GoalReach."""
    return ((obs["desired_goal"] - obs["achieved_goal"]) / GoalReach.stride).clip(-1, 1)


def go_to_green(picture: np.ndarray) -> np.ndarray:
    """An expert for PixelReach, which finds each disc by its centre of mass."""
    ticks = np.linspace(-1.1, 1.1, len(picture))
    discs = picture[..., :2] / picture[..., :2].sum((0, 1))
    position, goal = np.stack([ticks @ discs.sum(0), -ticks @ discs.sum(1)], axis=1)
    return ((goal - position) / (2 * PixelReach.stride)).clip(-1, 1)

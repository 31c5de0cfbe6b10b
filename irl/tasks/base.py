"""What the small tasks share."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Task(gym.Env):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin()
        return self._observe(), {}

    def _begin(self) -> None:
        """Draw an episode's first state."""
        raise NotImplementedError

    def _observe(self) -> Any:
        raise NotImplementedError


class PointTask(Task):
    """A point that observes its position and sets its velocity, both in [-1, 1] on each axis."""

    stride = 0.15  # how far a step takes it at full speed
    position: np.ndarray

    def __init__(self, axes: int = 2) -> None:
        self.observation_space, self.action_space = Box(-1, 1, (axes,)), Box(-1, 1, (axes,))

    def _observe(self) -> Any:
        return self.position.astype(np.float32)

    def _move(self, velocity: np.ndarray) -> None:
        moved = self.position + self.stride * np.asarray(velocity).clip(-1, 1)
        self.position = moved.clip(-1, 1).astype(self.position.dtype)

"""A family of tasks that look alike, and call for different actions."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from irl.tasks.family import OBSERVATION, TASK, TaskFamily

STRIDE, RADIUS = 0.15, 0.1
SAME, TURNED, MIRRORED = np.eye(2), np.array([[0, -1], [1, 0]]), np.diag([-1, 1])

# For each task: what takes the marker to the goal, and what takes the action to the velocity.
TASKS = {
    "reach": (SAME, SAME),
    "opposite": (-SAME, SAME),
    "mirror": (MIRRORED, SAME),
    "turn": (TURNED, SAME),
    "reversed": (SAME, -SAME),
    "halfway": (SAME / 2, TURNED),
}


class MarkedPoint(gym.Env):
    """Observes its position and a marker's. It loses its distance to a goal that depends on the marker."""

    observation_space = Box(-1, 1, (4,))
    action_space = Box(-1, 1, (2,))

    def __init__(self, to_goal: np.ndarray, steering: np.ndarray) -> None:
        self.to_goal, self.steering = to_goal, steering

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.marker = self.np_random.uniform(-0.8, 0.8, (2, 2))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position = (self.position + STRIDE * self.steering @ np.asarray(action).clip(-1, 1)).clip(-1, 1)
        distance = float(np.linalg.norm(self.position - self.to_goal @ self.marker))
        return self._observe(), -distance, False, False, {"is_success": distance < RADIUS}

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.marker], dtype=np.float32)


def point_tasks() -> TaskFamily:
    return TaskFamily({name: partial(MarkedPoint, *maps) for name, maps in TASKS.items()})


def go_to_goal(obs: dict[str, Any]) -> np.ndarray:
    """An expert for all of them."""
    (to_goal, steering), (position, marker) = list(TASKS.values())[obs[TASK]], obs[OBSERVATION].reshape(2, 2)
    return (steering.T @ (to_goal @ marker - position) / (2 * STRIDE)).clip(-1, 1)

"""A family of tasks that look alike, and call for different actions."""

from functools import partial

import numpy as np
from gymnasium.spaces import Box

from irl.tasks.base import PointTask, Step
from irl.tasks.family import TaskFamily

RADIUS = 0.1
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


class MarkedPoint(PointTask):
    """Observes its position and a marker's. It loses its distance to a goal that depends on the marker."""

    def __init__(self, to_goal: np.ndarray, steering: np.ndarray) -> None:
        super().__init__()
        self.observation_space = Box(-1, 1, (4,))
        self.to_goal, self.steering = to_goal, steering

    def _begin(self) -> None:
        self.position, self.marker = self.np_random.uniform(-0.8, 0.8, (2, 2))

    def step(self, action: np.ndarray) -> Step:
        self._move(self.steering @ action)
        distance = float(np.linalg.norm(self.position - self.to_goal @ self.marker))
        return self._observe(), -distance, False, False, {"is_success": distance < RADIUS}

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.marker], dtype=np.float32)


def point_tasks() -> TaskFamily:
    return TaskFamily({name: partial(MarkedPoint, *maps) for name, maps in TASKS.items()})

"""A family of tasks that only their rewards tell apart."""

from functools import partial
from typing import Any

import numpy as np

from irl.tasks.base import PointTask, Step
from irl.tasks.family import TaskFamily

RADIUS = 0.15


class HiddenGoal(PointTask):
    """A point starts near the origin, observes its position, and loses its distance to a goal."""

    def __init__(self, goal: Any = (0.5, 0.5)) -> None:
        super().__init__()
        self.goal = np.reshape(goal, 2)

    def _begin(self) -> None:
        self.position = self.np_random.uniform(-0.1, 0.1, 2).astype(np.float32)

    def step(self, action: np.ndarray) -> Step:
        self._move(action)
        distance = float(np.linalg.norm(self.position - self.goal))
        return self._observe(), -distance, False, False, {"is_success": distance < RADIUS}


def point_goals(tasks: int = 256, draw: int = 0) -> TaskFamily:
    """`draw` seeds the goals, so another gives unseen ones."""
    goals = np.random.default_rng(draw).uniform(-0.8, 0.8, (tasks, 2))
    return TaskFamily({f"goal {number}": partial(HiddenGoal, goal) for number, goal in enumerate(goals)})

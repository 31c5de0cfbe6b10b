"""A family of tasks that only their rewards tell apart."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from irl.tasks.family import TaskFamily

STRIDE, RADIUS = 0.15, 0.15


class HiddenGoal(gym.Env):
    """A point starts near the origin, observes its position, and loses its distance to a goal."""

    observation_space = Box(-1, 1, (2,))
    action_space = Box(-1, 1, (2,))

    def __init__(self, goal: Any = (0.5, 0.5)) -> None:
        self.goal = np.reshape(goal, 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.1, 0.1, 2).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        moved = self.position + STRIDE * np.asarray(action).clip(-1, 1)
        self.position = moved.clip(-1, 1).astype(np.float32)
        distance = float(np.linalg.norm(self.position - self.goal))
        return self.position.copy(), -distance, False, False, {"is_success": distance < RADIUS}


def goals_of(tasks: int, draw: int) -> np.ndarray:
    return np.random.default_rng(draw).uniform(-0.8, 0.8, (tasks, 2))


def point_goals(tasks: int = 256, draw: int = 0) -> TaskFamily:
    """`draw` seeds the goals, so another gives unseen ones."""
    goals = enumerate(goals_of(tasks, draw))
    return TaskFamily({f"goal {number}": partial(HiddenGoal, goal) for number, goal in goals})


def go_to(goal: np.ndarray, position: np.ndarray) -> np.ndarray:
    """An expert that knows the goal."""
    return ((goal - position) / STRIDE).clip(-1, 1)

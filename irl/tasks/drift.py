"""A task whose right action depends on its parameters."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from irl.tasks.homing import STRIDE, ToOrigin

MOVES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])


class Drift(ToOrigin):
    """The steering is off by the angle `turn`, and a `wind` blows along x."""

    def __init__(self, turn: float = 0.0, wind: float = 0.0, discrete: bool = False) -> None:
        self.steering = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        self.wind, self.discrete = np.array([wind, 0]), discrete
        super().__init__(Discrete(len(MOVES)) if discrete else Box(-1, 1, (2,)), self._velocity)

    def _velocity(self, action: Any) -> np.ndarray:
        move = MOVES[action] if self.discrete else np.clip(action, -1, 1)
        return self.steering @ move + self.wind

    def greedy_action(self, position: np.ndarray) -> Any:
        """An expert: the action that ends the step nearest to the origin."""
        move = self.steering.T @ (-position / STRIDE - self.wind)
        return np.linalg.norm(MOVES - move, axis=1).argmin() if self.discrete else move.clip(-1, 1)

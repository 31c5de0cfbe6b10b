"""A task whose right action depends on its parameters."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

STRIDE, ARRIVED = 0.1, 0.15
MOVES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])


class Drift(gym.Env):
    """Steer a point to the origin. The steering is off by the angle `turn`, and a `wind` blows along x."""

    def __init__(self, turn: float = 0.0, wind: float = 0.0, discrete: bool = False) -> None:
        self.steering = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        self.wind, self.discrete = np.array([wind, 0]), discrete
        self.observation_space = Box(-2, 2, (2,))
        self.action_space = Discrete(len(MOVES)) if discrete else Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.position.astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move = MOVES[action] if self.discrete else np.clip(action, -1, 1)
        self.position = (self.position + STRIDE * (self.steering @ move + self.wind)).clip(-2, 2)
        reward = float(self.true_reward(None, action, self.position))
        return self.position.astype(np.float32), reward, False, False, {"is_success": reward > -ARRIVED}

    def true_reward(self, obs: Any, action: Any, next_obs: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(next_obs, axis=-1)

    def greedy_action(self, position: np.ndarray) -> Any:
        """An expert: the action that ends the step nearest to the origin."""
        move = self.steering.T @ (-position / STRIDE - self.wind)
        return np.linalg.norm(MOVES - move, axis=1).argmin() if self.discrete else move.clip(-1, 1)

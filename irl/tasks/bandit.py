"""A linear contextual bandit."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class LinearBandit(gym.Env):
    """Each arm pays a linear function of a Gaussian context, plus noise. `problem` seeds the functions."""

    def __init__(self, arms: int = 5, features: int = 8, noise: float = 0.5, problem: int = 0) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (features,)), Discrete(arms)
        self.weights = np.random.default_rng(problem).normal(0, features**-0.5, (arms, features))
        self.noise = noise

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.context = self.np_random.standard_normal(len(self.weights.T), np.float32)
        return self.context.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        means = self.weights @ self.context
        reward = float(means[action] + self.np_random.normal(0, self.noise))
        return self.context.copy(), reward, True, False, {"regret": float(means.max() - means[action])}

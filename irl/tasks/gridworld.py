"""A finite MDP, published in the way of Gymnasium's toy-text envs."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

MOVES = [(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)]  # stay, up, right, down, left
REWARDS = (
    (0, 0, 0, 0, 0),
    (0, -1, 0, -1, 0),
    (0, 0, 0, 0, 0),
    (0, -1, 0, -1, 0),
    (0, 0, 0, 0, 1),
)


class Gridworld(gym.Env):
    """A step is rewarded by the cell that it starts from. Episodes start anywhere, and the edges block."""

    def __init__(self, rewards: Sequence[Sequence[float]] = REWARDS, slip: float = 0.0) -> None:
        """With the chance `slip`, a random move is made in place of the chosen one."""
        grid = np.array(rewards, float)
        if grid.ndim != 2 or not grid.size or not np.isfinite(grid).all() or not 0 <= slip <= 1:
            raise ValueError("rewards must be rows of numbers, and slip a chance from 0 to 1")
        self.shape = grid.shape
        self.observation_space, self.action_space = Discrete(grid.size), Discrete(len(MOVES))
        self.initial_state_distrib = np.full(grid.size, 1 / grid.size)
        chances = (1 - slip) * np.eye(len(MOVES)) + slip / len(MOVES)
        self.P = []  # P[state][action] lists (probability, next state, reward, terminated)
        for state, reward in enumerate(grid.flat):
            results = [(self._moved(state, move), reward, False) for move in MOVES]
            self.P.append([[(p, *results[move]) for move, p in enumerate(row) if p] for row in chances])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(len(self.P), p=self.initial_state_distrib))
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self.P[self.state][action]
        _, self.state, reward, _ = outcomes[self.np_random.choice(len(outcomes), p=[o[0] for o in outcomes])]
        return self.state, float(reward), False, False, {}

    def _moved(self, state: int, move: tuple[int, int]) -> int:
        row, column = np.add(np.unravel_index(state, self.shape), move)
        return int(np.ravel_multi_index((row, column), self.shape, mode="clip"))

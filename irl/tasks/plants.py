"""Two set-point tasks, where a little error is all that separates success from failure."""

from collections.abc import Callable
from itertools import count

import numpy as np
from gymnasium.spaces import Box

from irl.tasks.base import Step, Task

INFLOW, LEAK = 0.1, 0.05
BERTH, BUFFERS, TICK = 0.8, (-2.0, 1.0), 0.05


class Tank(Task):
    """A valve fills a leaking tank. It sees the level, and a set point that is new in each episode."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = Box(0, 2, (2,)), Box(0, 1, (1,))

    def _begin(self) -> None:
        self.level, self.set_point = self.np_random.uniform(0.5, 1.5, 2)

    def step(self, action: np.ndarray) -> Step:
        before = self._observe()
        self.level += INFLOW * float(action[0].clip(0, 1)) - LEAK * self.level
        reward = float(self.true_reward(before, action, after := self._observe()))
        return after, reward, False, False, {"is_success": reward > -0.01}

    def true_reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        return -abs(next_obs[..., 0] - next_obs[..., 1])

    def _observe(self) -> np.ndarray:
        return np.array([self.level, self.set_point], np.float32)


class Dock(Task):
    """A force drives a cart to its berth, which lies just short of a buffer. Hitting one ends the episode."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (2,)), Box(-10, 10, (1,))

    def _begin(self) -> None:
        self.position, self.velocity = self.np_random.uniform(-1, 0), 0.0

    def step(self, action: np.ndarray) -> Step:
        before = self._observe()
        self.velocity += TICK * (0.5 * float(action[0].clip(-10, 10)) - 0.2 * self.velocity)
        self.position += TICK * self.velocity
        reward = float(self.true_reward(before, action, after := self._observe()))
        return after, reward, bool(self._hits(after)), False, {"is_success": reward > -0.05}

    def true_reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        return -abs(next_obs[..., 0] - BERTH) - 60 * self._hits(next_obs)

    def _hits(self, obs: np.ndarray) -> np.ndarray:
        return (obs[..., 0] <= BUFFERS[0]) | (obs[..., 0] >= BUFFERS[1])

    def _observe(self) -> np.ndarray:
        return np.array([self.position, self.velocity], np.float32)


def hold_level(obs: np.ndarray) -> np.ndarray:
    """An expert for Tank."""
    level, set_point = obs
    return np.array([LEAK / INFLOW * set_point + 4 * (set_point - level)]).clip(0, 1)


def driver(seed: int, braking: float = 9, pause: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """An unsteady hand for one episode of Dock. It waits `pause` steps, and crashes at a braking of 2."""
    rng, clock = np.random.default_rng(seed), count()

    def drive(obs: np.ndarray) -> np.ndarray:
        force = 12 * (BERTH - obs[0]) - braking * obs[1] + rng.normal()
        return np.array([force * (next(clock) >= pause)]).clip(-10, 10)

    return drive

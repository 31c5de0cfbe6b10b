"""An endless family of tasks: one env, whose keyword arguments are drawn anew for each episode."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

from irl.errors import InputError
from irl.tasks.family import OBSERVATION

SAMPLED = "sampled"  # in an env's kwargs, the key of the ranges of those that are drawn
PARAMETERS = "parameters"


class SampledTasks(gym.Env):
    """Each episode has an env of its own, so whatever a constructor derives from a parameter follows it."""

    def __init__(
        self, make: Callable[..., gym.Env], ranges: Mapping[str, np.ndarray], space: gym.Space
    ) -> None:
        """`ranges` are as `parse_ranges` gives them, and `space` holds the observations of all the envs."""
        self._make, self._ranges = make, ranges
        self._env = make(**corner(ranges, np.min))
        bounds = Dict({name: Box(-np.inf, np.inf, (1,)) for name in ranges})
        self.observation_space = Dict({OBSERVATION: space, PARAMETERS: bounds})
        self.action_space = self._env.action_space
        self.metadata, self.render_mode = self._env.metadata, self._env.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.parameters = {name: _draw(ranges, self.np_random) for name, ranges in self._ranges.items()}
        self._env.close()
        self._env = self._make(**self.parameters)
        obs, info = self._env.reset(seed=int(self.np_random.integers(2**31)), options=options)
        return self._observe(obs), info

    def step(self, action: Any) -> Any:
        obs, *outcome = self._env.step(action)
        return self._observe(obs), *outcome

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _observe(self, obs: Any) -> dict[str, Any]:
        parameters = {name: np.array([value], np.float32) for name, value in self.parameters.items()}
        return {OBSERVATION: obs, PARAMETERS: parameters}


def parse_ranges(given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """For each name, rows of a low and a high end. Sorting the names fixes the order of draws."""
    if not given:
        raise InputError(
            f'In the kwargs, {SAMPLED!r} must give each parameter its range, as in {{"g": [5, 15]}}.'
        )
    return {name: _ranges(name, given[name]) for name in sorted(given)}


def corner(ranges: Mapping[str, np.ndarray], end: Callable[[np.ndarray], Any]) -> dict[str, float]:
    return {name: float(end(own)) for name, own in ranges.items()}


def _ranges(name: str, given: Any) -> np.ndarray:
    try:
        rows = np.atleast_2d(np.array([given] * 2 if np.isscalar(given) else given, float))
    except (TypeError, ValueError):
        rows = np.empty(0)
    if rows.shape[1:] != (2,) or not np.isfinite(rows).all() or (rows[:, 0] > rows[:, 1]).any():
        raise InputError(
            f"The sampled parameter {name!r} needs a number, a range [low, high] or a list of ranges, "
            f"and has {given!r}."
        )
    return rows


def _draw(ranges: np.ndarray, rng: np.random.Generator) -> float:
    """Each range is as likely as another, so that one of no width is a plain choice."""
    return float(rng.uniform(*ranges[rng.integers(len(ranges))]))

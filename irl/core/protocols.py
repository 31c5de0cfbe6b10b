"""What the parts of a run know of each other."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from irl.core.batch import Batch

Metrics = dict[str, "Tensor"]
State = dict[str, Any]  # what is saved of a part: a tree of plain data and NumPy arrays

SUCCESS_KEYS = ("is_success", "success")  # in the `info` of an env's step


class Policy(Protocol):
    """Acts on flattened observations. The carry is its memory: a row per env, zero at an episode's start."""

    carry_size: int

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and the next carry. Without `rng`, the deterministic actions."""


class Controller(Protocol):
    """A policy as its users see it: raw observations in, actions in the env's units out."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]: ...

    def seed(self, seed: int) -> None: ...


class Reward(Protocol):
    """A pure function of transitions: one value for each."""

    def __call__(self, batch: "Batch", /) -> "Tensor": ...


class RowReward(Protocol):
    """A reward that only NumPy can compute. It overwrites the reward in packed rows."""

    def __call__(self, rows: np.ndarray, /) -> None: ...

"""Demonstrations in memory, and the one step that every reader goes through."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.errors import InputError, require_at_least


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Demos:
    """Whole episodes, end to end, with a row for each step. Values are raw, in the env's units."""

    observations: Tree
    next_observations: Tree  # meaningless where `has_successor` is false
    has_successor: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    episode_ends: np.ndarray  # one past each episode's last row
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    format: str = "memory"

    @classmethod
    def from_arrays(
        cls,
        observations: Tree,
        *,
        actions: Any = None,
        rewards: Any = None,
        next_observations: Tree = None,
        terminated: Any = None,
        truncated: Any = None,
        episode_ends: Any = None,
        **details: Any,
    ) -> Self:
        """Check arrays that have a row for each step, and find the episodes from their end flags."""
        observations = _numbers(observations, "observations")
        steps = min((len(leaf) for _, leaf in named_leaves(observations, "")), default=0)
        if steps == 0:
            raise InputError("There are no steps: observations is empty.")
        observations = _numbers(observations, "observations", steps)
        terminated, truncated = _flags(terminated, "terminated", steps), _flags(truncated, "truncated", steps)
        ends = _episode_ends(terminated | truncated, episode_ends)

        has_successor = np.ones(steps, bool)
        if next_observations is None:
            has_successor[ends - 1] = False
            next_observations = take(observations, np.arange(steps) + has_successor)
        else:
            next_observations = _numbers(next_observations, "next_observations", steps)
            if _layout(next_observations) != _layout(observations):
                raise InputError("observations and next_observations differ in their keys or shapes.")
        if isinstance(actions, dict):
            raise InputError(f"actions must be one array, and has the parts {sorted(actions)}.")
        return cls(
            observations=observations,
            next_observations=next_observations,
            has_successor=has_successor,
            actions=None if actions is None else _numbers(np.asarray(actions), "actions", steps),
            rewards=None if rewards is None else _column(rewards, "rewards", steps),
            terminated=terminated,
            truncated=truncated,
            episode_ends=ends,
            **details,
        )

    @property
    def steps(self) -> int:
        return len(self.terminated)

    @property
    def episodes(self) -> int:
        return len(self.episode_ends)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.episode_ends, prepend=0)

    @property
    def returns(self) -> np.ndarray | None:
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards.astype(np.float64), self.episode_ends - self.lengths)

    @property
    def finished(self) -> np.ndarray:
        """For each episode, whether it ran to an end."""
        return (self.terminated | self.truncated)[self.episode_ends - 1]

    @property
    def digest(self) -> str:
        """Tells one recording from another by its first episode, however many episodes are read."""
        leaves = named_leaves(self.first(1).observations, "")
        return hashlib.sha256(b"".join(leaf.astype("<f4").tobytes() for _, leaf in leaves)).hexdigest()[:16]

    def first(self, episodes: int | None) -> Self:
        """The first episodes, or all of them for None."""
        require_at_least(1, episodes=episodes)
        if episodes is None:
            return self
        if episodes > self.episodes:
            raise InputError(f"{episodes} episodes were asked for, and the demos hold {self.episodes}.")
        rows = slice(self.episode_ends[episodes - 1])
        kept = {name: take(value, rows) for name in _PER_STEP if (value := getattr(self, name)) is not None}
        return replace(self, episode_ends=self.episode_ends[:episodes], **kept)

    def locate(self, row: int) -> str:
        episode = int(np.searchsorted(self.episode_ends, row, side="right"))
        return f"episode {episode}, step {row - (self.episode_ends - self.lengths)[episode]}"

    def __repr__(self) -> str:
        return f"Demos({self.episodes} episodes, {self.steps} steps, env_id={self.env_id!r})"


_PER_STEP = (
    "observations",
    "next_observations",
    "has_successor",
    "actions",
    "rewards",
    "terminated",
    "truncated",
)


def _numbers(tree: Tree, name: str, steps: int | None = None) -> Tree:
    tree = map_leaves(np.asarray, tree)
    for path, leaf in named_leaves(tree, name):
        if leaf.dtype.kind not in "biuf" or leaf.ndim == 0:
            raise InputError(
                f"{path} must hold numbers for each step, not {leaf.dtype} of shape {leaf.shape}."
            )
        if steps is not None and len(leaf) != steps:
            raise InputError(f"{path} has {len(leaf)} rows, where there are {steps} observations.")
    return tree


def _column(values: Any, name: str, steps: int) -> np.ndarray:
    column = _numbers(np.asarray(values), name, steps)
    if column.size != steps:
        raise InputError(f"{name} must hold one value for each step, and has the shape {column.shape}.")
    return column.reshape(steps)


def _flags(values: Any, name: str, steps: int) -> np.ndarray:
    if values is None:
        return np.zeros(steps, bool)
    column = _column(values, name, steps)
    if not (valid := np.isin(column, (0, 1))).all():
        raise InputError(
            f"The flag {name} must be 0 or 1, and is {column[~valid][0]} in row {valid.argmin()}."
        )
    return column.astype(bool)


def _episode_ends(ended: np.ndarray, stated: Any) -> np.ndarray:
    """An episode ends at a flag, where the file says so, and at the last row."""
    ends = np.union1d(np.flatnonzero(ended) + 1, [len(ended)])
    if stated is None:
        return ends
    stated = np.asarray(stated)
    if stated.dtype.kind not in "iu" or ((stated < 1) | (stated > len(ended))).any():
        raise InputError(f"episode_ends must hold whole numbers from 1 to {len(ended)}.")
    return np.union1d(ends, stated.astype(np.int64))


def _layout(tree: Tree) -> list[tuple[str, tuple[int, ...]]]:
    return [(path, leaf.shape) for path, leaf in named_leaves(tree, "")]

"""Demonstrations in memory."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.demos.source import Doubt, listed
from irl.demos.successors import Successors
from irl.errors import InputError, require_at_least
from irl.tasks.family import OBSERVATION


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Demos:
    """Whole episodes, end to end, with a row for each step. Values are raw, in the env's units."""

    observations: Tree
    next_observations: Tree  # meaningless where `has_successor` is false
    has_successor: np.ndarray
    actions: Tree  # None where there are none
    rewards: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    episode_ends: np.ndarray  # one past each episode's last row
    success: np.ndarray | None = None  # for each episode: 1, 0, or NaN where its file has no marks
    intervened: np.ndarray | None = None  # the steps in which someone took over from a policy
    places: np.ndarray | None = None  # each episode's number in all that was read, once some may be left out
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    fps: float | None = None  # steps in a second, where the file states that
    columns: dict[str, list[str]] = field(default_factory=dict)  # their names, by the path of their array
    tasks: tuple[str, ...] = ()  # their names. If there are several, the observation holds each one's number.
    unread: tuple[str, ...] = ()  # inputs that the file has and these lack, though nobody left them out
    provenance: dict[str, Any] = field(default_factory=dict)
    format: str = "memory"
    assumptions: tuple[str, ...] = ()  # what its reader had to assume
    doubts: tuple[Doubt, ...] = ()  # those of the assumptions that the user has to settle before training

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
        success: Any = None,
        intervened: Any = None,
        **details: Any,
    ) -> Self:
        """Check arrays that have a row for each step, and find the episodes from their end flags.

        `success` has a mark for each episode, or for each step.
        """
        observations = numbers(observations, "observations")
        steps = min((len(leaf) for _, leaf in named_leaves(observations, "")), default=0)
        if steps == 0:
            raise InputError("There are no steps: observations is empty.")
        observations = numbers(observations, "observations", steps)
        terminated, truncated = flags(terminated, "terminated", steps), flags(truncated, "truncated", steps)
        ends = _episode_ends(terminated | truncated, episode_ends)

        has_successor = np.ones(steps, bool)
        if next_observations is None:
            has_successor[ends - 1] = False
            next_observations = take(observations, np.arange(steps) + has_successor)
        else:
            next_observations = successors_of(observations, next_observations, steps)
        if isinstance(actions, tuple) and any(
            np.shape(leaf)[:1] != (steps,) for _, leaf in named_leaves(actions, "")
        ):
            actions = np.asarray(actions)  # it has an item for each step, and not for each part
        return cls(
            observations=observations,
            next_observations=next_observations,
            has_successor=has_successor,
            actions=None if actions is None else numbers(actions, "actions", steps),
            rewards=None if rewards is None else column(rewards, "rewards", steps),
            terminated=terminated,
            truncated=truncated,
            episode_ends=ends,
            success=None if success is None else outcomes(success, ends, terminated),
            intervened=None if intervened is None else flags(intervened, "intervened", steps),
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
    def numbers(self) -> np.ndarray:
        """Those by which the user knows the episodes."""
        return np.arange(self.episodes) if self.places is None else self.places

    @property
    def finished(self) -> np.ndarray:
        """For each episode, whether it ran to an end."""
        return (self.terminated | self.truncated)[self.episode_ends - 1]

    @property
    def digest(self) -> str:
        """Tells one recording from another by its first episode, however many episodes are read."""
        observations = self.first(1).observations
        leaves = named_leaves(observations[OBSERVATION] if len(self.tasks) > 1 else observations, "")
        return _hashed(leaf for _, leaf in leaves)[:16]

    def episode_keys(self) -> np.ndarray:
        """Equal for episodes that observe and do the same, whichever file or precision they come in."""
        leaves = [leaf for _, leaf in named_leaves((self.observations, self.actions), "") if leaf is not None]
        spans = map(slice, self.episode_ends - self.lengths, self.episode_ends)
        return np.array([_hashed(leaf[rows] for leaf in leaves) for rows in spans])

    def first(self, episodes: int | None) -> Self:
        """The first episodes, or all of them for None."""
        require_at_least(1, episodes=episodes)
        if episodes is None:
            return self
        if episodes > self.episodes:
            raise InputError(f"{episodes} episodes were asked for, and the demos hold {self.episodes}.")
        return self._taken(slice(episodes), slice(self.episode_ends[episodes - 1]))

    def picked(self, episodes: np.ndarray) -> Self:
        """The episodes with these numbers, in this order."""
        ends, lengths = self.episode_ends[episodes], self.lengths[episodes]
        rows = np.repeat(ends - lengths.cumsum(), lengths)
        rows += np.arange(len(rows))
        return self._taken(episodes, rows)

    def _taken(self, episodes: np.ndarray | slice, rows: np.ndarray | slice) -> Self:
        def following(successors: Any, observations: np.ndarray) -> Any:
            if isinstance(successors, Successors):
                return successors.among(rows, observations)
            return successors[rows]

        kept = take(_held(self, _PER_STEP), rows) | take(_held(self, ("success", "places")), episodes)
        kept["next_observations"] = map_leaves(following, self.next_observations, kept["observations"])
        return replace(self, episode_ends=self.lengths[episodes].cumsum(), **kept)

    def with_arrays(self) -> Self:
        """As users get them. A reader leaves next observations as `Successors`, where it can."""
        return replace(self, next_observations=map_leaves(np.asarray, self.next_observations))

    def at_most(self, episodes: int | None) -> Self:
        return self.first(episodes and min(episodes, self.episodes))

    def timed_out_at(self, limit: int, notes: list[str]) -> Self:
        """With each episode that lasts to a time limit as a time-out, however it was marked."""
        rows = self.episode_ends[self.lengths == limit] - 1
        if mistaken := self.terminated[rows].sum():
            notes.append(
                f"{mistaken} episodes are marked terminal at the time limit of {limit} steps, "
                "and are taken as time-outs."
            )
        terminated, truncated = self.terminated.copy(), self.truncated.copy()
        terminated[rows], truncated[rows] = False, True
        return replace(self, terminated=terminated, truncated=truncated)

    def ended_before(self, limit: int) -> Self:
        """Each episode that stops before a time limit terminates, as when an operator stops at the goal."""
        terminated = self.terminated.copy()
        terminated[self.episode_ends[self.lengths < limit] - 1] = True
        return replace(self, terminated=terminated)

    def held_until(self, limit: int) -> Self:
        """Each episode that stops before a time limit without terminating stays in its last state till then.

        An operator stops recording once the job is done. The env goes on, and a policy that matched the
        demos would then spend only as small a share of its time at the goal as they do.
        """
        last = self.episode_ends - 1
        extra = np.where(self.terminated[last], 0, np.maximum(limit - self.lengths, 0))
        repeats, ends = np.ones(self.steps, int), np.cumsum(self.lengths + extra)
        repeats[last] += extra
        rows = np.arange(self.steps).repeat(repeats)
        held = np.diff(rows, prepend=-1) == 0
        arrays = take(_held(self, (*_PER_STEP, "next_observations")), rows)
        map_leaves(
            lambda observed, following: np.copyto(observed.T, following.T, "unsafe", where=held),
            arrays["observations"],
            arrays["next_observations"],
        )
        arrays["has_successor"] |= repeats[rows] > 1
        arrays["truncated"][repeats[rows] > 1] = False
        arrays["truncated"][ends[extra > 0] - 1] = True
        return replace(self, episode_ends=ends, **arrays)

    def unchained_rows(self) -> np.ndarray:
        """The rows inside episodes that do not lead to the next, as after thinning out."""
        following = [leaf for _, leaf in named_leaves(self.next_observations, "")]
        if all(isinstance(leaf, Successors) for leaf in following):  # so a long log is not copied
            doubtful = [np.flatnonzero(~self.has_successor), *(own.breaks for own in following)]
            rows = np.setdiff1d(np.concatenate(doubtful), self.episode_ends - 1)
            leaps = differ(take(self.next_observations, rows), take(self.observations, rows + 1))
            return rows[leaps | ~self.has_successor[rows]]
        leads = self.has_successor[:-1]
        leads = leads & ~differ(take(self.next_observations, np.s_[:-1]), take(self.observations, np.s_[1:]))
        return np.setdiff1d(np.flatnonzero(~leads), self.episode_ends - 1)

    def locate(self, row: int) -> str:
        episode = int(np.searchsorted(self.episode_ends, row, side="right"))
        return f"episode {self.numbers[episode]}, step {row - (self.episode_ends - self.lengths)[episode]}"

    def __repr__(self) -> str:
        return f"Demos({self.episodes} episodes, {self.steps} steps, env_id={self.env_id!r})"


_PER_STEP = ("observations", "has_successor", "actions", "rewards", "terminated", "truncated", "intervened")


def _held(demos: Demos, names: Sequence[str]) -> dict[str, Tree]:
    return {name: tree for name in names if (tree := getattr(demos, name)) is not None}


def joined(parts: list[Demos], names: Sequence[object] = ()) -> Demos:
    """The episodes of several recordings that hold the same arrays. An error calls them by their `names`."""
    rows = [_held(part, _PER_STEP) for part in parts]
    if any(part.intervened is not None for part in parts):  # a plain demo is the demonstrator's throughout
        rows = [
            {"intervened": np.ones(part.steps, bool)} | own for part, own in zip(parts, rows, strict=True)
        ]
    names = names or [f"recording {index}" for index in range(len(parts))]
    for name, other in zip(names, rows, strict=True):
        if (ours := layout(other)) != (firsts := layout(rows[0])):
            sides = ((name, ours - firsts), (names[0], firsts - ours))
            only = (f"Only {who} holds {listed(sorted(arrays))}." for who, arrays in sides if arrays)
            raise InputError(f"{name} and {names[0]} differ in their keys or shapes. {' '.join(only)}")

    def following(observations: np.ndarray, *successors: Any) -> Any:
        lazy = all(isinstance(own, Successors) for own in successors)
        return Successors.end_to_end(successors, observations) if lazy else np.concatenate(successors)

    arrays = concatenated(rows)
    successors = [part.next_observations for part in parts]
    marks = [np.full(part.episodes, np.nan) if part.success is None else part.success for part in parts]
    return replace(
        parts[0],
        **arrays,
        next_observations=map_leaves(following, arrays["observations"], *successors),
        episode_ends=np.cumsum(np.concatenate([part.lengths for part in parts])),
        success=None if all(part.success is None for part in parts) else np.concatenate(marks),
        places=None,
        unread=tuple(dict.fromkeys(name for part in parts for name in part.unread)),
        assumptions=tuple(dict.fromkeys(note for part in parts for note in part.assumptions)),
        doubts=tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
    )


def concatenated(trees: Sequence[Tree]) -> Tree:
    return map_leaves(lambda *leaves: np.concatenate(leaves), *trees)


def differ(first: Tree, second: Tree) -> np.ndarray:
    """For each row, whether two observations differ by more than their precision."""
    found = []
    for (_, ours), (_, theirs) in zip(named_leaves(first, ""), named_leaves(second, ""), strict=True):
        if ours.dtype != theirs.dtype:
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        found.append(((ours < theirs) | (ours > theirs)).any(axis=tuple(range(1, ours.ndim))))
    return np.any(found, axis=0)


def successors_of(observations: Tree, given: Tree, steps: int) -> Tree:
    successors = numbers(given, "next_observations", steps)
    if layout(successors) != layout(observations):
        raise InputError("observations and next_observations differ in their keys or shapes.")
    return successors


def numbers(tree: Tree, name: str, steps: int | None = None) -> Tree:
    tree = map_leaves(np.asarray, tree)
    for path, leaf in named_leaves(tree, name):
        if leaf.dtype.kind not in "biuf" or leaf.ndim == 0:
            raise InputError(
                f"{path} must hold numbers for each step, not {leaf.dtype} of shape {leaf.shape}."
            )
        if steps is not None and len(leaf) != steps:
            raise InputError(f"{path} has {len(leaf)} rows, where there are {steps} steps.")
    return tree


def column(values: Any, name: str, steps: int) -> np.ndarray:
    array = numbers(np.asarray(values), name, steps)
    if array.size != steps:
        raise InputError(f"{name} must hold one value for each step, and has the shape {array.shape}.")
    return array.reshape(steps)


def flags(values: Any, name: str, steps: int) -> np.ndarray:
    if values is None:
        return np.zeros(steps, bool)
    array = column(values, name, steps)
    if not (valid := (array == 0) | (array == 1)).all():
        raise InputError(
            f"The flag {name} must be 0 or 1, and is {array[~valid][0]} in row {valid.argmin()}."
        )
    return array.astype(bool)


def _episode_ends(ended: np.ndarray, stated: Any) -> np.ndarray:
    """An episode ends at a flag, where the file says so, and at the last row."""
    ends = np.union1d(np.flatnonzero(ended) + 1, [len(ended)])
    if stated is None:
        return ends
    stated = np.asarray(stated)
    if stated.dtype.kind not in "iu" or ((stated < 1) | (stated > len(ended))).any():
        raise InputError(f"episode_ends must hold whole numbers from 1 to {len(ended)}.")
    return np.union1d(ends, stated.astype(np.int64))


def outcomes(marks: Any, ends: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """An episode's last step decides, as in an evaluation, since a crash may pass through the goal.

    A mark is an event, and any step counts, if no episode ends with it, or if it is mostly cleared at once.
    """
    marks = numbers(np.asarray(marks), "success").ravel()
    if len(marks) not in (len(ends), ends[-1]):
        raise InputError(f"success has {len(marks)} marks, for {len(ends)} episodes of {ends[-1]} steps.")
    if not ((marks == 0) | (marks == 1) | np.isnan(marks)).all():
        raise InputError("success must be 0 or 1, true or false.")
    if len(marks) == ends[-1]:
        last, starts = marks[ends - 1], np.append(0, ends[:-1])
        at_any_step = np.fmax.reduceat(marks, starts)
        lasts = np.delete(marks[:-1] * marks[1:] == 1, ends[:-1] - 1).any()
        is_pulse = not lasts and np.nansum(at_any_step) > 2 * np.nansum(last)
        is_event = ~(last == 1).any() | (is_pulse & ~terminated[ends - 1])
        marks = np.where(np.isnan(last) | is_event, at_any_step, last)
    return marks.astype(float)


def layout(tree: Tree) -> set[str]:
    """The names of its arrays, each with the shape of one row."""
    return {f"{path.lstrip('/')} {leaf.shape[1:]}" for path, leaf in named_leaves(tree, "")}


def _hashed(arrays: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.astype("<f4").tobytes() for array in arrays)).hexdigest()

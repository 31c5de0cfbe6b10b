"""The rows of the demos that a run learns from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from irl.config import default
from irl.core.batch import Batch
from irl.core.motion import Motion
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.destination import Place
from irl.demos.families import family_tasks
from irl.demos.relations import Relations
from irl.demos.transitions import Layout, Transitions
from irl.errors import InputError

NUMBERS_AT_ONCE = 2**22  # as floats, images take four times their memory
# Packed rows are quicker to sample, and take about twice the memory of a log with no next observations.
MOST_PACKED_BYTES = 2**27
# Fewer whole episodes than this say more about their own luck than about a clone, and are missed in training.
LEAST_HELD_OUT_EPISODES = 3
HELD_OUT_STRETCHES = 20  # which take their place


class ExpertData(NamedTuple):
    table: Table  # packed transitions, whose rewards are zero unless the method learns from them
    end_rate: float  # absorbing rows for each of them
    episodes: np.ndarray | None = None  # each row's. Those of one task are numbered one after another.
    ends: Tensor | None = None  # [episodes that terminate, action_repeat, obs], the last that were acted on
    end_share: float = 0.0  # of the episodes, in the task where it is largest
    weights: np.ndarray | None = None  # how often each fold's rows are drawn. One of 0 is held out.
    chunk: int = 1  # actions in a row
    motion: Motion | None = None  # of clips, whose rows hold its windows as their observations
    # The same with the rows that have an action and no next observation, if there are any.
    with_lone_rows: "ExpertData | None" = None
    held_rows: np.ndarray | None = None  # held out, though their episodes are not
    noise: np.ndarray | None = None  # marks the observed columns that networks ignore
    mistakes: np.ndarray | None = None  # packed transitions of a policy, just before it was taken over
    destination: Sequence[Place] = ()  # where they end, for a method that heads there
    relations: Relations | None = None  # only as a run begins, since its networks then hold them

    @property
    def cloned(self) -> "ExpertData":
        """Every row that has an action. Not all of them are transitions."""
        return self.with_lone_rows or self

    @property
    def folds(self) -> np.ndarray:
        """Groups of rows that can be held out: the episodes, or without several, stretches of rows."""
        if self.episodes is not None and np.ptp(self.episodes):
            return self.episodes
        return np.arange(len(self.table)) * default.LONE_EPISODE_PARTS // len(self.table)

    @property
    def rows(self) -> Tensor:
        return torch.from_numpy(self.table[np.arange(len(self.table))])

    def batch(self, rows: np.ndarray, spaces: Spaces) -> Batch:
        return Batch.unpack(torch.from_numpy(self.table[rows]), spaces, self.chunk)

    def observations(self, spaces: Spaces) -> Iterator[Tensor]:
        """In pieces of a bounded size."""
        return (self.batch(some, spaces).obs for some in pieces_of(self.table))

    def holding_out(self, share: float, seed: int, tasks: int) -> Self:
        """With a share of what is cloned held out, evenly from every file and task."""
        if self.with_lone_rows:
            return self._replace(with_lone_rows=self.with_lone_rows.holding_out(share, seed, tasks))
        assert self.episodes is not None
        spare = np.setdiff1d(self.episodes, self.episodes[:tasks])  # each task keeps its first
        count = min(math.ceil(share * (len(spare) + tasks)), len(spare))
        if count < LEAST_HELD_OUT_EPISODES:
            return self._replace(held_rows=_stretches(self.episodes, share, seed, tasks))
        spaced = (np.arange(count) + stream(seed, "validation").random()) * len(spare) / count
        weights = np.ones(self.episodes.max() + 1) if self.weights is None else self.weights.copy()
        weights[spare[spaced.astype(int)]] = 0
        return self._replace(weights=weights)

    def weighted_groups(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's group, and how often each group's rows are drawn. None where all count alike."""
        if self.held_rows is None:
            return None if self.weights is None else (self.folds, self.weights)
        groups = self.folds.copy()
        weights = np.ones(groups.max() + 1) if self.weights is None else self.weights
        groups[self.held_rows] = len(weights)
        return groups, np.append(weights, 0)

    def held_out(self, most: int) -> np.ndarray:
        """An even sample of the rows that are held out. Empty where none are."""
        if not (weighted := self.weighted_groups()):
            return np.empty(0, int)
        groups, weights = weighted
        rows = np.flatnonzero((weights == 0)[groups])
        if len(rows) <= most:
            return rows
        return np.sort(stream(0, "validation").choice(rows, most, replace=False))


def expert_data(
    demos: Demos,
    spaces: Spaces,
    subsample: int,
    seed: int,
    frames: int = 1,
    action_repeat: int = 1,
    weights: np.ndarray | None = None,
    skipped: np.ndarray | None = None,
    lone: bool = False,
    proposals: np.ndarray | None = None,
    **more: Any,
) -> ExpertData:
    """As the learner sees the env. `weights` are the episodes', and the other keywords are `Layout`'s.

    `skipped` marks rows to leave out, as a policy's steps between takeovers are. With `lone`, those that
    have no next observation stay in.
    """
    if demos.intervened is not None:
        if not demos.intervened.any():
            raise InputError(
                "Only the steps that are marked as intervened are imitated, and none is. To imitate the "
                "policy's own steps, pass --read.intervened none."
            )
        skipped = ~demos.intervened if skipped is None else skipped | ~demos.intervened
        demos = replace(demos, terminated=demos.terminated & demos.intervened)
    layout = Layout(frames, action_repeat, **more)
    table = Transitions(demos, spaces, layout, subsampled_rows(demos, subsample, seed, lone), proposals)
    kept = table.starts
    if not lone:
        pieces = (kept[some] for some in pieces_of(table))
        kept = np.concatenate([kept[:0], *(rows[table.is_whole(rows)] for rows in pieces)])
    if skipped is not None:
        kept = kept[~skipped[kept]]
    if not lone and not demos.has_successor.any():
        raise InputError(
            "No transition is left, since no step has a next observation. --method bc needs none."
        )
    if len(kept) == 0:
        raise InputError(f"No transition is left of {demos.steps} steps with --subsample {subsample}.")

    last = demos.episode_ends - 1
    tasks = family_tasks(demos, spaces)
    counts = np.diff(kept.searchsorted(last.astype(kept.dtype), "right"), prepend=0)
    used = np.flatnonzero(counts)
    episodes = tasks[used].argsort(kind="stable").argsort().astype(np.int32).repeat(counts[used])
    if spaces.task:
        order = _in_turns(tasks.repeat(counts), spaces.tasks)
        kept, episodes = kept[order], episodes[order]
    table.starts = kept
    # Every absorbing row survives subsampling, with the weight 1/K that it would have on average.
    terminations = np.bincount(tasks, demos.terminated[last])
    end_rates = action_repeat * terminations / subsample / np.bincount(tasks, counts)
    return ExpertData(
        _packed_if_small(table),
        float(end_rates.mean()),
        episodes,
        *_endings(demos, spaces, tasks, action_repeat),
        weights=None if weights is None or not np.ptp(weights[used]) else weights[used],
        chunk=layout.chunk,
    )


def subsampled_rows(demos: Demos, every: int, seed: int, lone: bool = False) -> np.ndarray:
    """Every K-th row of each episode, from a random offset. Only with `lone` may a row lack a successor."""
    rng, kept = stream(seed, "subsample"), np.zeros(demos.steps, bool)
    for start, end in zip(demos.episode_ends - demos.lengths, demos.episode_ends, strict=True):
        kept[start + rng.integers(every) : end : every] = True
    return np.arange(demos.steps, dtype=np.int32)[kept & (demos.has_successor | lone)]


def to_batch(demos: Demos, rows: np.ndarray, spaces: Spaces) -> Batch:
    """Actions and rewards that the demos lack are zero."""
    no_actions = np.zeros((len(rows), spaces.action_size))
    fields = (
        spaces.encode_obs(take(demos.observations, rows)),
        no_actions if demos.actions is None else spaces.encode_action(take(demos.actions, rows)),
        spaces.encode_obs(take(demos.next_observations, rows)),
        np.zeros(len(rows)) if demos.rewards is None else demos.rewards[rows],
        demos.terminated[rows],
        demos.truncated[rows],
    )
    return Batch(*(torch.from_numpy(field.astype(np.float32)) for field in fields))


def _endings(
    demos: Demos, spaces: Spaces, task_of_episode: np.ndarray, action_repeat: int
) -> tuple[Tensor | None, float]:
    last = demos.episode_ends - 1
    if not (terminated := demos.terminated[last]).any():
        return None, 0.0
    shares = np.bincount(task_of_episode, terminated) / np.bincount(task_of_episode)
    # A held action can begin at any of the last steps.
    rows = last[:, None] - np.minimum(np.arange(action_repeat), demos.lengths[:, None] - 1)
    return to_batch(demos, rows[terminated], spaces).obs, float(shares.max())


def _stretches(episodes: np.ndarray, share: float, seed: int, tasks: int) -> np.ndarray:
    """Short runs of rows from all over the demos. Each episode keeps the rows that begin and end it."""
    inner = tasks + np.flatnonzero(episodes[: -2 * tasks] == episodes[2 * tasks :])
    length = max(int(share * len(inner) / HELD_OUT_STRETCHES), 1)
    stretches = inner[: len(inner) // length * length].reshape(-1, length)
    count = int(share * len(stretches))
    # One from each part, and not at a fixed spacing, which could be the same moment of every episode.
    edges = np.linspace(0, len(stretches), count + 1).astype(int)
    return stretches[stream(seed, "validation").integers(edges[:-1], edges[1:])].ravel()


def _in_turns(task_of_row: np.ndarray, tasks: int) -> np.ndarray:
    """An order in which the tasks take turns. Those with fewer rows repeat theirs."""
    rows = [np.flatnonzero(task_of_row == task) for task in range(tasks)]
    if missing := [task for task in range(tasks) if len(rows[task]) == 0]:
        raise InputError(f"The demos hold no transition of task {missing[0]}, and each task needs some.")
    return np.stack([np.resize(own, max(map(len, rows))) for own in rows], axis=1).ravel()


def _packed_if_small(transitions: Transitions) -> Table:
    if Table.size_in_bytes(len(transitions), transitions.pixels) > MOST_PACKED_BYTES:
        return transitions
    table = Table(len(transitions), transitions.pixels)
    for some in pieces_of(table):
        table[some] = transitions[some]
    return table


def pieces_of(table: Table) -> Iterator[np.ndarray]:
    count = min(math.ceil(len(table) * len(table.pixels) / NUMBERS_AT_ONCE), len(table))
    for piece in range(count):
        yield np.arange(len(table) * piece // count, len(table) * (piece + 1) // count)

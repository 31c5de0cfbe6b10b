"""The rows of the demos that a run learns from."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import Batch, pixel_columns
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.families import task_of_rows
from irl.errors import InputError

NUMBERS_AT_ONCE = 2**24  # as floats, images take four times their memory


class ExpertData(NamedTuple):
    table: Table  # packed transitions, with their rewards set to zero
    end_rate: float  # absorbing rows for each of them
    episodes: np.ndarray | None = None  # each row's. Those of one task are numbered one after another.
    ends: Tensor | None = None  # [episodes that terminate, action_repeat, obs], the last that were acted on
    end_share: float = 0.0  # of the episodes, in the task where it is largest

    @property
    def folds(self) -> np.ndarray:
        """Groups of rows that can be held out: the episodes, or without several, ten stretches of rows."""
        if self.episodes is not None and np.ptp(self.episodes):
            return self.episodes
        return np.arange(len(self.table)) * 10 // len(self.table)

    @property
    def rows(self) -> Tensor:
        return torch.from_numpy(self.table[np.arange(len(self.table))])

    def observations(self, spaces: Spaces) -> Iterator[Tensor]:
        """In pieces of a bounded size."""
        for some in _pieces(self.table):
            yield Batch.unpack(torch.from_numpy(self.table[some]), spaces).obs


def expert_data(
    demos: Demos, spaces: Spaces, subsample: int, seed: int, frames: int = 1, action_repeat: int = 1
) -> ExpertData:
    """As the learner sees the env: a transition spans `action_repeat` steps, and has the first's action."""
    kept = subsampled_rows(demos, subsample, seed)
    episode = demos.episode_ends.searchsorted(kept, side="right")
    first, last = (demos.episode_ends - demos.lengths)[episode], demos.episode_ends[episode] - 1
    reached = np.minimum(kept + action_repeat - 1, last)
    kept, first, reached = (rows[demos.has_successor[reached]] for rows in (kept, first, reached))
    if len(kept) == 0:
        raise InputError(f"No transition is left of {demos.steps} steps with --subsample {subsample}.")
    tasks = task_of_rows(demos, spaces)
    order = _in_turns(tasks[kept], spaces.tasks)
    # Every absorbing row survives subsampling, with the weight 1/K that it would have on average.
    end_rates = action_repeat * np.bincount(tasks, demos.terminated) / subsample / np.bincount(tasks[kept])
    kept, first, reached = kept[order], first[order], reached[order]

    table = Table(len(kept), pixel_columns(spaces, frames))
    for some in _pieces(table):
        earlier = [np.maximum(kept[some] - age * action_repeat, first[some]) for age in range(frames)[::-1]]
        steps, end = (
            [to_batch(demos, rows, spaces) for rows in earlier],
            to_batch(demos, reached[some], spaces),
        )
        seen = [step.obs for step in steps]
        batch = end._replace(
            obs=torch.cat(seen, dim=-1),
            action=steps[-1].action,
            next_obs=torch.cat([*seen[1:], end.next_obs], dim=-1),
            reward=torch.zeros(len(some)),
        )
        table[some] = batch.pack().numpy()
    episodes = np.unique(tasks[kept] * demos.steps + first, return_inverse=True)[1]
    return ExpertData(
        table, float(end_rates.mean()), episodes, *_endings(demos, spaces, tasks, action_repeat)
    )


def subsampled_rows(demos: Demos, every: int, seed: int) -> np.ndarray:
    """Every K-th row of each episode, from a random offset, leaving out rows with no successor."""
    rng = stream(seed, "subsample")
    spans = zip(demos.episode_ends - demos.lengths, demos.episode_ends, strict=True)
    rows = np.concatenate([np.arange(start + rng.integers(every), end, every) for start, end in spans])
    return rows[demos.has_successor[rows]]


def to_batch(demos: Demos, rows: np.ndarray, spaces: Spaces) -> Batch:
    """Actions and rewards that the demos lack are zero."""
    no_actions = np.zeros((len(rows), spaces.action_size))
    fields = (
        spaces.encode_obs(take(demos.observations, rows)),
        no_actions if demos.actions is None else spaces.encode_action(demos.actions[rows]),
        spaces.encode_obs(take(demos.next_observations, rows)),
        np.zeros(len(rows)) if demos.rewards is None else demos.rewards[rows],
        demos.terminated[rows],
        demos.truncated[rows],
    )
    return Batch(*(torch.from_numpy(field.astype(np.float32)) for field in fields))


def _endings(
    demos: Demos, spaces: Spaces, task_of_row: np.ndarray, action_repeat: int
) -> tuple[Tensor | None, float]:
    last = demos.episode_ends - 1
    if not (terminated := demos.terminated[last]).any():
        return None, 0.0
    shares = np.bincount(task_of_row[last], terminated) / np.bincount(task_of_row[last])
    # A held action can begin at any of the last steps.
    rows = last[:, None] - np.minimum(np.arange(action_repeat), demos.lengths[:, None] - 1)
    return to_batch(demos, rows[terminated], spaces).obs, float(shares.max())


def _in_turns(task_of_row: np.ndarray, tasks: int) -> np.ndarray:
    """An order in which the tasks take turns. Those with fewer rows repeat theirs."""
    rows = [np.flatnonzero(task_of_row == task) for task in range(tasks)]
    if missing := [task for task in range(tasks) if len(rows[task]) == 0]:
        raise InputError(f"The demos hold no transition of task {missing[0]}, and each task needs some.")
    return np.stack([np.resize(own, max(map(len, rows))) for own in rows], axis=1).ravel()


def _pieces(table: Table) -> list[np.ndarray]:
    count = min(math.ceil(len(table) * len(table.pixels) / NUMBERS_AT_ONCE), len(table))
    return np.array_split(np.arange(len(table)), count)

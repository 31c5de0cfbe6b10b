"""The rows of the demos that a run learns from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import Batch
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.errors import InputError


class ExpertData(NamedTuple):
    rows: Tensor  # packed transitions, with their rewards set to zero
    end_rate: float  # absorbing rows for each of them


def expert_data(demos: Demos, spaces: Spaces, subsample: int, seed: int) -> ExpertData:
    kept = subsampled_rows(demos, subsample, seed)
    if len(kept) == 0:
        raise InputError(f"No transition is left of {demos.steps} steps with --subsample {subsample}.")
    batch = to_batch(demos, kept, spaces)._replace(reward=torch.zeros(len(kept)))
    # Every absorbing row survives subsampling, with the weight 1/K that it would have on average.
    return ExpertData(batch.pack(), float(demos.terminated.sum() / subsample / len(kept)))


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

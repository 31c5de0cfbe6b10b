"""Sets of points, which have no actions, order or episodes."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from irl.config.reading import ReadConfig
from irl.core.batch import Batch
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.demos.assemble.fields import from_tensor
from irl.demos.dataset import Demos
from irl.demos.loading import DemoSource, read_array, read_demos
from irl.demos.read.text import BareTable
from irl.demos.source import ActionDoubt, EpisodeDoubt, size_limit
from irl.demos.stated import require_no_doubts
from irl.errors import InputError
from irl.io.untrusted import first_bytes, reading

# Curves in the square of irl/PointMass-v0, as complex numbers, for a share t of their length.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ring": lambda t: 0.6 * np.exp(2j * np.pi * t),
    "spiral": lambda t: 0.8 * np.sqrt(t) * np.exp(4j * np.pi * np.sqrt(t)),
}
SHAPE_POINTS, SHAPE_NOISE = 4000, 0.03
NEVER = 2**31
NUMBERED_PAIR = re.compile(rb"(\xef\xbb\xbf)?0[,;\t ]1\r?\n")


def names_shape(source: object) -> bool:
    """A file or folder of the same name is reached as ./ring."""
    return isinstance(source, str) and source in SHAPES


def read_points(source: DemoSource | np.ndarray, read: ReadConfig, episodes: int | None = None) -> Demos:
    """A table with a row for each point, the name of a shape, or any demos, whose observations are taken."""
    if names_shape(source):
        return Demos.from_arrays(_shape(str(source)))
    source = from_tensor(source)
    if isinstance(source, Sequence | np.ndarray) and not isinstance(source, str):
        with suppress(ValueError, TypeError):  # a list of episodes is read below
            if (table := np.asarray(source, float)).ndim in (1, 2) and table.size:
                return Demos.from_arrays(table)
    if isinstance(source, np.ndarray):
        raise InputError(f"Points are a table of numbers, and this array has the shape {source.shape}.")
    if not (isinstance(source, Demos) or read.horizon or read.split_at_jumps):
        read = replace(read, horizon=NEVER)  # points need no marks between episodes
    try:
        points = read_demos(source, read, episodes)
        require_no_doubts(points, harmless=(ActionDoubt, EpisodeDoubt))
        return points.first(episodes)
    except BareTable:
        if not isinstance(source, str | os.PathLike) or not (path := Path(source)).is_file():
            raise
    with reading(path, "points"):
        table, _ = read_array(path, read, size_limit(read))
        if NUMBERED_PAIR.match(first_bytes(path)) and np.any(table % 1):
            raise InputError(
                "Its first line may be the point (0, 1), or pandas' numbers for the columns. Write 0.0 and "
                "1.0 for a point, or x and y for a header."
            )
        return Demos.from_arrays(table)


def as_table(points: Demos) -> np.ndarray:
    """[points, columns]."""
    if not isinstance(points.observations, np.ndarray):
        raise InputError(
            "The points have several parts. Join those that you need: --read.observations NAME..."
        )
    table = points.observations.reshape(points.steps, -1)
    if not (finite := np.isfinite(table)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(f"Point {row} holds {table[row, column]} in column {column}. Mend or remove it.")
    return table


def as_rows(
    points: Demos, spaces: Spaces, columns: Sequence[int], subsample: int = 1, seed: int = 0, frames: int = 1
) -> Tensor:
    """Packed, as a run keeps demos. The points are whole observations, or just `columns`."""
    try:
        encoded = spaces.encode_obs(points.observations).reshape(points.steps, -1)
        table = as_table(Demos.from_arrays(encoded + spaces.offset))
    except (InputError, ValueError):
        table = as_table(points)
    table = table[stream(seed, "subsample").integers(min(subsample, len(table))) :: subsample]
    obs = torch.zeros(len(table), spaces.obs_size)
    if table.shape[1] == spaces.obs_size:
        obs[:] = torch.from_numpy(table - spaces.offset)
    elif table.shape[1] == len(columns) and max(columns) < spaces.obs_size:
        obs[:, list(columns)] = torch.from_numpy(table - spaces.offset[list(columns)]).float()
    else:
        raise InputError(
            f"The points have {table.shape[1]} columns, and the observation has {spaces.obs_size}, "
            "numbered from 0. Name the one that each stands for, as in: --discriminator.columns 0 1"
        )
    return stationary(obs.repeat(1, frames), spaces).pack()


def stationary(obs: Tensor, spaces: Spaces) -> Batch:
    """Points as transitions that stay where they are."""
    unused = torch.zeros(len(obs))
    return Batch(obs, torch.zeros(len(obs), spaces.action_size), obs, unused, unused, unused)


def _shape(name: str) -> np.ndarray:
    curve = SHAPES[name](np.linspace(0, 1, SHAPE_POINTS))
    noise = stream(0, name).normal(0, SHAPE_NOISE, (SHAPE_POINTS, 2))
    return np.column_stack([curve.real, curve.imag]) + noise

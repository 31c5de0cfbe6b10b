"""A ring of packed transitions."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from irl.core.protocols import State

TRUNCATED = -1  # the column, as `Batch.pack` orders them


class Replay:
    """Keeps the newest rows. It lives in CPU memory, and pages are touched only as they fill."""

    def __init__(self, capacity: int, row_size: int) -> None:
        self._rows = np.empty((capacity, row_size), np.float32)
        self.added = 0

    @classmethod
    def holding(cls, rows: Tensor) -> Self:
        replay = cls(*rows.shape)
        replay.add(rows.numpy())
        return replay

    def __len__(self) -> int:
        return min(self.added, len(self._rows))

    def add(self, rows: np.ndarray) -> None:
        self._rows[np.arange(self.added, self.added + len(rows)) % len(self._rows)] = rows
        self.added += len(rows)

    def sample(self, count: int, rng: np.random.Generator, last: int | None = None) -> Tensor:
        """Uniform with replacement, so that a few rows fill any batch. `last` keeps to the newest rows."""
        return torch.from_numpy(self._rows.take(self._draw(count, rng, 1, last) % len(self._rows), axis=0))

    def sample_windows(
        self,
        shape: tuple[int, int],
        rng: np.random.Generator,
        recency: float,
        steps: int,
        n_envs: int,
        last: int | None = None,
    ) -> Tensor:
        """[batches, steps, batch size, row]: each sampled row, and those that its env added next.

        An env's newest row is marked truncated, since what follows it is not known yet.
        """
        starts = self._draw(shape, rng, recency, last)[:, None]
        positions = starts + n_envs * np.arange(steps)[:, None]
        rows = self._rows.take(np.minimum(positions, self.added - 1) % len(self._rows), axis=0)
        rows[positions >= self.added - n_envs, TRUNCATED] = 1
        return torch.from_numpy(rows)

    def latest(self, count: int) -> Tensor:
        """Up to `count` of the newest rows, oldest first."""
        positions = np.arange(self.added - min(count, len(self)), self.added)
        return torch.from_numpy(self._rows.take(positions % len(self._rows), axis=0))

    def state(self) -> State:
        return {"rows": self._rows[: len(self)], "added": self.added}

    def restore(self, state: State) -> None:
        """The capacity may have grown since, if the ring had not yet wrapped."""
        self.added = state["added"]
        self._rows[: len(self)] = state["rows"]

    def _draw(
        self, shape: int | tuple[int, ...], rng: np.random.Generator, recency: float, last: int | None
    ) -> np.ndarray:
        """Positions, counted from the first row ever added. A row's age is u^recency of the oldest's."""
        span = min(len(self), last or len(self))
        if recency == 1:
            return self.added - span + rng.integers(span, size=shape)
        return self.added - 1 - (span * rng.random(shape) ** recency).astype(np.int64)

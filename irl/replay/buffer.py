"""A ring of packed transitions."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from irl.core.protocols import State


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

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Uniform with replacement, so that a few rows fill any batch."""
        return torch.from_numpy(self._rows.take(rng.integers(len(self), size=count), axis=0))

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

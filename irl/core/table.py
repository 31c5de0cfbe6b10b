"""Rows of float32, of which the pixels are stored as bytes."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from irl.core.protocols import State


class Table:
    """Indexed by arrays of row numbers. Its pages are touched only as they fill."""

    def __init__(self, length: int, pixels: np.ndarray) -> None:
        """`pixels` marks the columns that hold whole numbers from 0 to 255."""
        self.pixels = pixels
        self.numbers = self._empty((length, int((~pixels).sum())), "float32")
        self._bytes = self._empty((length, int(pixels.sum())), "uint8")
        # Stretches of like columns, since copying slices is many times faster than indexing by a mask.
        edges = [0, *(np.flatnonzero(pixels[1:] != pixels[:-1]) + 1), len(pixels)]
        self._stretches = []
        for start, stop in pairwise(edges):
            place = (pixels[:start] == pixels[start]).sum()
            store = self._bytes if pixels[start] else self.numbers
            self._stretches.append((slice(start, stop), store[:, place : place + stop - start]))

    @classmethod
    def holding(cls, rows: np.ndarray, pixels: np.ndarray | None = None) -> Self:
        table = cls(len(rows), np.zeros(rows.shape[1], bool) if pixels is None else pixels)
        table[np.arange(len(rows))] = rows
        return table

    @staticmethod
    def size_in_bytes(length: int, pixels: np.ndarray) -> int:
        return length * int(np.where(pixels, 1, 4).sum())

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> np.ndarray:
        if len(self._stretches) == 1:
            return self.numbers.take(index, axis=0)
        rows = np.empty((*np.shape(index), len(self.pixels)), np.float32)
        for columns, store in self._stretches:
            rows[..., columns] = store[index]
        return rows

    def gather(self, index: Any) -> Any:
        """A copy of the rows, in whichever kind of array holds them."""
        return self[index]

    def tail(self, index: np.ndarray, columns: int) -> np.ndarray:
        """The last columns of these rows, which must not be pixels."""
        return self.numbers[index, -columns:]

    def __setitem__(self, index: Any, rows: Any) -> None:
        rows = rows if isinstance(rows, np.ndarray) else rows.numpy(force=True)
        for columns, store in self._stretches:
            store[index, :] = rows[..., columns]

    def state(self, length: int | None = None) -> State:
        """The first `length` rows; by default all."""
        state = {"rows": self.numbers[:length]}
        if self.pixels.any():
            state["pixels"] = self._bytes[:length]
        return state

    def restore(self, state: State) -> None:
        length = len(state["rows"])
        self.numbers[:length] = state["rows"]
        if self.pixels.any():
            self._bytes[:length] = state["pixels"]

    def _empty(self, shape: tuple[int, int], dtype: str) -> Any:
        return np.empty(shape, dtype)

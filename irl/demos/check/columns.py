"""Observations and actions as float64 columns in their own units, alike for a log and for an env."""

from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, flatdim

from irl.core.parts import Part, flatten
from irl.core.spaces import Spaces
from irl.core.trees import Tree, take

MOST_VALUES = 1000  # a larger array is a map, whose columns mean little one by one
THUMBNAIL = 32  # pixels on a side
LAGS = np.arange(-3, 4)


class Steps(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    actions: np.ndarray
    nearby: np.ndarray  # (steps, LAGS, columns): the actions of the rows around each, within its episode

    @property
    def moves(self) -> np.ndarray:
        return self.after - self.before

    def at(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in self))


class Columns:
    """Measurements come first, then choices as one-hot, then each image's brightness and where it lies."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        small = [part for part in spaces.parts if not part.image and flatdim(part.space) <= MOST_VALUES]
        self._measured = [part for part in small if isinstance(part.space, Box)]
        self._chosen = [part for part in small if not isinstance(part.space, Box)]
        self.names = [name for part in self._measured for name in column_names(part)]
        self.is_finite = not (self._measured or spaces.images)  # whether an observation is only choices

    @property
    def bounds(self) -> np.ndarray:
        """The lows and the highs of the measurements."""
        boxes: list[Any] = [part.space for part in self._measured]
        return np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes])

    def observations(self, tree: Tree, rows: np.ndarray) -> np.ndarray:
        blocks = [part.of(tree)[rows].reshape(len(rows), -1) for part in self._measured]
        blocks += [flatten(part.space, part.of(tree)[rows], "observation") for part in self._chosen]
        blocks += [_moments(thumbnails(part, tree, rows)) for part in self.spaces.images]
        return np.hstack([np.zeros((len(rows), 0)), *blocks], dtype=np.float64)

    def actions(self, tree: Tree, rows: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the rows, and those nearby. Choices are one-hot, and numbers are not clipped."""
        if tree is None:
            return np.zeros((len(rows), 0)), np.zeros((len(rows), len(LAGS), 0))
        episodes = ends.searchsorted(rows, side="right")
        around = (rows + LAGS[:, None]).clip(np.append(0, ends)[episodes], ends[episodes] - 1).T
        flat = self.spaces.coding.flat(take(tree, around.ravel())) if len(rows) else np.zeros(0)
        nearby = flat.reshape(*around.shape, self.spaces.action_size).astype(np.float64)
        return nearby[:, len(LAGS) // 2], nearby


def column_names(part: Part) -> list[str]:
    path = "/".join(map(str, part.path))
    return [f"{path}[{column}]" if path else str(column) for column in range(flatdim(part.space))]


def thumbnails(part: Part, tree: Tree, rows: np.ndarray) -> np.ndarray:
    """As (rows, height, width, channels). They are read one by one, since whole frames may be large."""
    assert part.image is not None
    frames, (_, height, width, _) = part.of(tree), part.image
    down, across = _evenly(height)[:, None], _evenly(width)
    small = np.stack([frames[row].reshape(part.image)[:, down, across] for row in rows])
    return np.moveaxis(small, 1, 3).reshape(len(rows), len(down), len(across), -1).astype(np.float32)


def _evenly(size: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, THUMBNAIL)).round().astype(int)


def _moments(pictures: np.ndarray) -> np.ndarray:
    """They move in step with a thing that crosses the picture."""
    _, height, width, _ = pictures.shape
    down, across = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    weights = np.stack([np.ones_like(down), down, across]) / down.size
    return np.einsum("nhwc,khw->nkc", pictures, weights).reshape(len(pictures), -1)

"""Finds the steps in which a demonstrator stood still, and then set off with nothing in sight having changed.

They ask for two actions in one state, and outnumber the one that moves on, so a clone would wait there for
ever. A wait that ends on a visible cue is no pause, and nor is rest where the episode ends up.
"""

from collections.abc import Callable

import numpy as np

from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.expert import NUMBERS_AT_ONCE

STILL = 0.05  # of a column's briskest steps
JITTER = 8  # times its roughness where it is calmest, which covers a sensor's noise
DRIFT = 3  # how many times further a still column may stray over many steps than in one
MOST_CHANGE = 0.1  # of its range. More is never standing still, however rough the column is.
WINDOW, MOST_WINDOWS = 10, 1000  # from which these are measured
# A shorter stretch may be a turning point, and counts only if the observation is exactly the same.
LEAST_STEPS, LEAST_AT_START = 10, 5
GLITCH = 2  # steps, out and back, by which one odd row interrupts a stretch
SETTING_OFF = 50  # steps within which the observation has to answer the new action


def pauses(demos: Demos, spaces: Spaces, noise: np.ndarray, memory: int = 0) -> np.ndarray:
    """Marks their rows. `noise` marks observed columns to overlook.

    A policy that sees `memory` steps back can time a wait of that length, so those steps stay.
    """
    marked = np.zeros(demos.steps, bool)
    if demos.lengths.max() < 3:
        return marked
    acted = _Columns(demos, lambda rows: spaces.encode_action(take(demos.actions, rows)))
    seen = _Columns(demos, lambda rows: spaces.encode_obs(take(demos.observations, rows)), spaces.pixels)
    seen.step[noise] = seen.drift[noise] = np.inf

    first, last = _still_stretches(demos, seen, acted)
    episode = demos.episode_ends.searchsorted(last, side="right")
    start, end = (demos.episode_ends - demos.lengths)[episode], demos.episode_ends[episode] - 1

    is_steady = ~seen.apart((first + last) // 2, last)  # a level that creeps towards a threshold is a cue
    is_left = (first == start) | seen.apart(last, end)  # or it is a set point, from which the state strayed
    is_long = last - first + 1 >= np.where(first == start, LEAST_AT_START, LEAST_STEPS)
    paused = is_steady & is_left & (is_long | ~seen.differ(first, last, np.where(noise, np.inf, 0)))
    paused &= last < end  # or it is rest, from which nobody sets off
    paused[paused] = _sets_off_unprompted(last[paused], end[paused], seen, acted)
    first = np.where(first == start, first, first + memory)
    for begins, ends in zip(first[paused], last[paused], strict=True):
        marked[begins : ends + 1] = True
    return marked


class _Columns:
    """Those of the observation or the action, with how much each may change and yet count as still."""

    def __init__(
        self, demos: Demos, read: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray | None = None
    ) -> None:
        self.read = read
        self.at_once = NUMBERS_AT_ONCE // read(np.arange(1)).size + 1
        length = min(WINDOW, demos.lengths.max())
        windows = read(_windows(demos, length, min(MOST_WINDOWS, self.at_once // length + 1)))
        brisk = np.quantile(np.abs(np.diff(windows, axis=1)), 0.99, axis=(0, 1))
        roughness = np.sqrt(np.square(np.diff(windows, 2, axis=1), dtype=float).mean(1))
        step = np.maximum(STILL * brisk, JITTER * np.quantile(roughness, 0.05, axis=0))
        extent = np.ptp(windows, axis=(0, 1))
        if pixels is not None and pixels.any():  # they share one scale, or a plain background would flicker
            extent[pixels] = extent[pixels].max()
        self.drift = np.minimum(DRIFT * step, MOST_CHANGE * extent)
        self.step = np.minimum(step, self.drift)

    def changes(self, rows: np.ndarray) -> np.ndarray:
        """Whether the next row differs from each of these."""
        return self.differ(rows, rows + 1, self.step)

    def apart(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.differ(rows, others, self.drift)

    def differ(self, rows: np.ndarray, others: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        differ = np.zeros(len(rows), bool)
        for first in range(0, len(rows), self.at_once):
            some = slice(first, first + self.at_once)
            differ[some] = (np.abs(self.read(rows[some]) - self.read(others[some])) > tolerance).any(1)
        return differ


def _windows(demos: Demos, length: int, most: int) -> np.ndarray:
    """[windows, length] rows, each window from one episode."""
    counts = np.maximum(demos.lengths - length + 1, 0)
    ends = counts.cumsum()
    numbers = stream(0, "pauses").choice(ends[-1], min(most, ends[-1]), replace=False)
    episode = ends.searchsorted(numbers, side="right")
    starts = (demos.episode_ends - demos.lengths)[episode] + numbers - (ends - counts)[episode]
    return starts[:, None] + np.arange(length)


def _still_stretches(demos: Demos, seen: _Columns, acted: _Columns) -> tuple[np.ndarray, np.ndarray]:
    """The first and last rows of those with one observation and one action."""
    rows = np.delete(np.arange(demos.steps, dtype=np.int32), demos.episode_ends - 1)
    rows = rows[~acted.changes(rows)]
    rows = rows[~seen.changes(rows)]
    gaps, episode = np.diff(rows) - 1, demos.episode_ends.searchsorted(rows, side="right")
    breaks = (gaps > GLITCH) | (np.diff(episode) > 0)
    short = np.flatnonzero((gaps > 0) & ~breaks)
    before, after = rows[short] + 1, rows[short + 1]
    breaks[short] = seen.differ(before, after, seen.step) | acted.differ(before, after, acted.step)
    edges = np.flatnonzero(breaks)
    return np.append(rows[:1], rows[edges + 1]), np.append(rows[edges], rows[-1:]) + 1


def _sets_off_unprompted(rest: np.ndarray, end: np.ndarray, seen: _Columns, acted: _Columns) -> np.ndarray:
    """Whether the action changes first after each row of `rest`, and the observation then follows."""
    sets_off = np.zeros(len(rest), bool)
    waiting = np.flatnonzero(~seen.changes(rest))
    for later in range(2, SETTING_OFF):
        reached = np.minimum(rest[waiting] + later, end[waiting])
        has_left = seen.apart(rest[waiting], reached)
        left = waiting[has_left]
        sets_off[left] = acted.differ(rest[left], reached[has_left] - 1, acted.step)
        waiting = waiting[~has_left]
    return sets_off

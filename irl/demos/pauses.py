"""Finds the steps in which a demonstrator stood still, and then set off with nothing in sight having changed.

They ask for two actions in one state, and outnumber the one that moves on, so a clone would wait there for
ever. A wait that ends on a visible cue is no pause, nor is one in which the demonstrator does something, nor
rest where the episode ends up. In doubt, the steps are kept.
"""

from collections.abc import Callable

import numpy as np

from irl.config import default
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import named_leaves, take
from irl.demos.dataset import Demos
from irl.demos.expert import NUMBERS_AT_ONCE

MOST_WINDOWS = 1000


def pauses(demos: Demos, spaces: Spaces, noise: np.ndarray, memory: int = 0) -> np.ndarray:
    """Marks their rows. `noise` marks observed columns to overlook.

    A policy that sees `memory` steps back can time a wait of that length, so those steps stay.
    """
    marked = np.zeros(demos.steps, bool)
    if demos.lengths.max() <= default.LEAST_PAUSE:
        return marked
    acted = _Columns(demos, lambda rows: _raw_actions(demos, rows))
    seen = _Columns(demos, lambda rows: spaces.encode_obs(take(demos.observations, rows)), spaces.pixels)
    seen.step[noise] = seen.drift[noise] = seen.negligible[noise] = np.inf
    # A random walk has calm spells, and a discrete state repeats, by chance.
    shows_motion = seen.is_clear & (spaces.measured | spaces.pixels)

    first, last = _still_stretches(demos, seen, acted)
    episode = demos.episode_ends.searchsorted(last, side="right")
    start, end = (demos.episode_ends - demos.lengths)[episode], demos.episode_ends[episode] - 1

    is_steady = ~seen.apart((first + last) // 2, last)  # a level that creeps towards a threshold is a cue
    is_left = (first == start) | seen.apart(last, end)  # or it is a set point, from which the state strayed
    is_exact = ~seen.differ(first, last, np.where(noise, np.inf, 0))
    least = np.where((first == start) | is_exact, default.LEAST_PAUSE, default.LEAST_ON_THE_WAY)
    is_long = last - first + 1 >= least
    waits = is_steady & is_left & is_long & (last < end)
    if not waits.any():
        return marked
    first, last, start, end = first[waits], last[waits], start[waits], end[waits]

    moving = _setting_off(last, end, seen, np.where(shows_motion, seen.drift, np.inf))
    is_target = _targets(demos, seen, acted, spaces.measured)
    paused = acted.apart(last, moving)
    paused &= _is_idle(np.maximum(first - 1, start), last, moving, acted, is_target)
    first = np.where(first == start, first, first + memory)
    for begins, ends in zip(first[paused], last[paused], strict=True):
        marked[begins : ends + 1] = True
    if seen.glide_through(marked):
        marked[:] = False
    return marked


def _raw_actions(demos: Demos, rows: np.ndarray) -> np.ndarray:
    """In the log's own units, where zero does nothing."""
    leaves = [leaf for _, leaf in named_leaves(take(demos.actions, rows), "action")]
    return np.concatenate([leaf.reshape(*rows.shape, -1) for leaf in leaves], axis=-1, dtype=float)


class _Columns:
    """Those of the observation or the action, with how much each may change and yet count as still."""

    def __init__(
        self, demos: Demos, read: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray | None = None
    ) -> None:
        self.read = read
        self.at_once = NUMBERS_AT_ONCE // read(np.arange(1)).size + 1
        length = min(default.MOTION_WINDOW, demos.lengths.max())
        windows = read(_windows(demos, length, min(MOST_WINDOWS, self.at_once // length + 1)))
        steps, travels = np.abs(np.diff(windows, axis=1)), np.ptp(windows, axis=1)
        roughness = np.sqrt(np.square(np.diff(windows, 2, axis=1), dtype=float).mean(1))
        jitter = default.JITTER * np.quantile(roughness, 0.05, axis=0)
        self.is_clear = np.quantile(travels, 0.99, axis=0) > default.CLEAR_TRAVEL * jitter
        wanders = np.abs(windows[:, -1] - windows[:, 0]).mean(0) > default.WANDERS * steps.mean((0, 1))
        jitter[wanders & ~self.is_clear] = 0  # its roughness is its motion
        self.negligible = default.PAUSE_STEP * np.quantile(steps, 0.99, axis=(0, 1))
        step = np.maximum(self.negligible, jitter)
        self.extent = np.ptp(windows, axis=(0, 1))
        if pixels is not None and pixels.any():  # they share one scale, or a plain background would flicker
            self.extent[pixels] = self.extent[pixels].max()
        self.drift = np.minimum(default.PAUSE_DRIFT * step, default.MOST_DRIFT * self.extent)
        self.step = np.minimum(step, self.drift)

    def glide_through(self, marked: np.ndarray) -> bool:
        """Whether what passed for noise in the marked rows may be slow motion, which keeps its direction."""
        rows = np.flatnonzero(marked[:-2] & marked[1:-1] & marked[2:])
        if not len(rows):
            return False
        triples = self.read(rows[:: len(rows) // self.at_once + 1, None] + np.arange(3))
        speed, turn = (np.median(np.abs(np.diff(triples, order, axis=1)), (0, 1)) for order in (1, 2))
        if len(rows) < default.LEAST_NOISY_ROWS:
            return bool((speed > 0)[np.isfinite(self.step)].any())
        return bool((speed > np.maximum(turn / default.ZIGZAG, self.negligible)).any())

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
    breaks = (gaps > default.GLITCH) | (np.diff(episode) > 0)
    short = np.flatnonzero((gaps > 0) & ~breaks)
    before, after = rows[short] + 1, rows[short + 1]
    breaks[short] = seen.differ(before, after, seen.step) | acted.differ(before, after, acted.step)
    edges = np.flatnonzero(breaks)
    return np.append(rows[:1], rows[edges + 1]), np.append(rows[edges], rows[-1:]) + 1


def _setting_off(rest: np.ndarray, end: np.ndarray, seen: _Columns, reach: np.ndarray) -> np.ndarray:
    """The row whose action takes the observation beyond `reach` of each row of `rest`.

    It is that row of `rest` itself if none does, or if the observation changes first, which makes it a cue.
    """
    moving = rest.copy()
    waiting = np.flatnonzero(~seen.changes(rest))
    for later in range(2, default.SETTING_OFF):
        reached = np.minimum(rest[waiting] + later, end[waiting])
        has_left = seen.differ(rest[waiting], reached, reach)
        moving[waiting[has_left]] = reached[has_left] - 1
        waiting = waiting[~has_left]
    return moving


def _targets(demos: Demos, seen: _Columns, acted: _Columns, measured: np.ndarray) -> np.ndarray:
    """The action's columns that name where an observed one is to go, and so rest at any value."""
    rows = stream(0, "pauses").integers(demos.steps, size=min(MOST_WINDOWS, seen.at_once))
    actions, positions = _directions(acted.read(rows)), _directions(seen.read(rows)[:, measured])
    return (actions.T @ positions > default.FOLLOWS).any(1)


def _directions(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0, dtype=float)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny)


def _is_idle(
    before: np.ndarray, rest: np.ndarray, moving: np.ndarray, acted: _Columns, is_target: np.ndarray
) -> np.ndarray:
    """Whether no part of the action at `rest` does what the rows around it do not, such as open a valve."""
    action = acted.read(rest)
    since, until = np.abs(action - acted.read(before)), np.abs(action - acted.read(moving))
    is_zero = np.abs(action) <= acted.drift
    is_held = np.maximum(since, until) <= acted.drift  # as a gripper is
    stays_put = is_target & (until < acted.extent / 2)  # a switch may be observed too, but it jumps
    return (is_zero | is_held | stays_put).all(1)

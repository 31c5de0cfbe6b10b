"""Finds the observed columns that are angles, and moves each one's seam away from where the demos dwell.

An angle shows itself by jumping a full turn between two small steps. Across that seam, near states look far
apart, and a heading's difference from its goal is off by a turn.
"""

from collections.abc import Iterator

import numpy as np

from irl.config import default
from irl.core.seams import TURNS, Seam, recut

ROUNDING = 1e-3  # of a turn
LONGEST_STEP = 1 / 8  # of a turn. A column that moves faster cannot be told from one that jumps about.


def find_seams(now: np.ndarray, following: np.ndarray, paths: np.ndarray, among: np.ndarray) -> list[Seam]:
    """`now` and `following` hold single steps, and `paths` is [episodes, steps, columns]."""
    if not len(now):
        return []
    seams: list[Seam] = []
    for turn in TURNS:
        fits = among & (np.ptp(now, axis=0) < (1 + ROUNDING) * turn)
        for column in np.flatnonzero(fits).tolist():
            is_reference = any(seam.reference == column for seam in seams)
            if is_reference or not _wraps(following[:, column] - now[:, column], turn):
                continue
            others = set(np.flatnonzero(fits).tolist()) - {column, *(seam.column for seam in seams)}
            candidates = (_seam(paths, column, turn, other) for other in _goals(paths, column, turn, others))
            seam = next(candidates, _seam(paths, column, turn, None))
            if _narrows(seam, paths):
                seams.append(seam)
    return seams[: default.MOST_ANGLES]


def _wraps(moves: np.ndarray, turn: float) -> bool:
    jumps = np.abs(moves) > turn / 2
    if not jumps.any():
        return False
    steps = np.where(jumps, np.abs(turn - np.abs(moves)), np.abs(moves))
    across, usual = np.median(steps[jumps]), np.quantile(steps, 0.99)
    return bool(across > 0 and max(across, usual) < LONGEST_STEP * turn)  # a switch may jump exactly a turn


def _goals(paths: np.ndarray, column: int, turn: float, others: set[int]) -> Iterator[int]:
    """The columns that decide where the angle ends, the stillest first."""
    endings = paths[:, -1]
    limit = default.ANGLE_TIE * _scatter(endings[:, column], turn)
    for other in sorted(others, key=lambda own: np.median(paths[..., own].std(1))):
        if _scatter(endings[:, column] - endings[:, other], turn) < limit:
            yield other


def _seam(paths: np.ndarray, column: int, turn: float, reference: int | None) -> Seam:
    seam = Seam(column, turn, reference, centre=0.0)
    direction = _mean_direction(paths @ seam.gauge(paths.shape[-1]), turn)
    return seam._replace(centre=float(np.angle(direction) / (2 * np.pi) * turn))


def _narrows(seam: Seam, paths: np.ndarray) -> bool:
    """Not so for a wheel, or for an angle whose own seam already lies opposite the demos."""
    gauge = seam.gauge(paths.shape[-1])
    return bool((recut(paths, [seam]) @ gauge).std() < default.NARROWING * (paths @ gauge).std())


def _mean_direction(angles: np.ndarray, turn: float) -> complex:
    return complex(np.exp(2j * np.pi * angles / turn).mean())


def _scatter(angles: np.ndarray, turn: float) -> float:
    """The angular deviation, in radians."""
    return float(np.sqrt(2 * max(1 - abs(_mean_direction(angles, turn)), 0)))

"""Finds the observed columns that are angles, and a better place for each one's seam.

An angle shows itself by jumping a full turn in the middle of a smooth move. Across that seam, near states
look far apart, and a heading's difference from its goal is off by a turn.
"""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from irl.config import default
from irl.core.seams import TURNS, Seam, recut

SPARE_SPAN = 1e-3  # of a turn, by which rounding may widen an angle's range
LONGEST_STEP = 1 / 8  # of a turn. A column that moves faster cannot be told from one that jumps about.
LIKE_STEP = 2  # a crossing is at most this many times as long as a step beside it
STAGES = 10  # moments at which a tie is looked for
LEAST_SCATTER = 0.01  # radians, so that two columns at rest are not tied


def find_seams(
    now: np.ndarray, following: np.ndarray, paths: np.ndarray, among: np.ndarray, error: Callable[..., float]
) -> list[Seam]:
    """`now` and `following` hold successive steps, and `paths` is [episodes, steps, columns].

    An angle is measured from its goal, or else from where the demos dwell. Held-out episodes, on which some
    seams have an `error`, can overrule either.
    """

    def better(usual: list[Seam], other: list[Seam]) -> list[Seam]:
        return other if error(other) < default.SEAM_GAIN * error(usual) else usual

    seams: list[Seam] = []
    for column, turn, others in angle_columns(now, following, among):
        if any(seam.reference == column for seam in seams):  # a goal has to stay as it is
            continue
        goals = _goals(paths, column, turn, others - {seam.column for seam in seams})
        candidates = (_seam(paths, column, turn, reference) for reference in (*goals[:1], None))
        if trials := [[*seams, seam] for seam in candidates if _narrows(seam, paths)]:
            seams = reduce(better, trials)[: default.MOST_ANGLES]
    return seams and better(seams, [])


def angle_columns(
    now: np.ndarray, following: np.ndarray, among: np.ndarray
) -> Iterator[tuple[int, float, set[int]]]:
    """Each with its turn, and the other columns that lie within one."""
    for turn in TURNS if len(now) else ():
        within = np.flatnonzero(among & (np.ptp(now, axis=0) < (1 + SPARE_SPAN) * turn)).tolist()
        for column in within:
            if _wraps(following[:, column] - now[:, column], turn):
                yield column, turn, set(within) - {column}


def _wraps(moves: np.ndarray, turn: float) -> bool:
    """A switch, or a goal that changes sides, may jump about a turn too, but it does so from rest."""
    crossings = np.flatnonzero(np.abs(moves) > turn / 2)
    if not len(crossings):
        return False
    steps = np.abs(moves - turn * (moves / turn).round())
    padded = np.pad(steps, 1)
    beside = np.maximum(padded[crossings], padded[crossings + 2])
    goes_on = np.mean(steps[crossings] < LIKE_STEP * beside) > 0.5
    return bool(goes_on and np.quantile(steps, 0.99) < LONGEST_STEP * turn)


def _goals(paths: np.ndarray, column: int, turn: float, others: set[int]) -> list[int]:
    """The columns to which the angle is tied at some stage, the closest tie first."""
    moments = paths[:, np.linspace(0, paths.shape[1] - 1, STAGES).astype(int)]
    own, looseness = _scatter(moments[..., column], turn), {}
    for other in sorted(others):
        gaps = moments[..., column] - moments[..., other]
        is_near = _directions(gaps, turn).real > np.cos(2 * np.pi * LONGEST_STEP)
        if not (is_near.all() and _wraps(np.diff(paths[..., other]).ravel(), turn)):  # or it is a copy
            limit = np.where(is_near.all(0), default.TIE, default.UNLIKELY_TIE)
            looseness[other] = (_scatter(gaps, turn) / own / limit).min()
    return sorted((other for other in looseness if looseness[other] < 1), key=looseness.__getitem__)


def _seam(paths: np.ndarray, column: int, turn: float, reference: int | None) -> Seam:
    """It lies opposite where the demos dwell."""
    seam = Seam(column, turn, reference, centre=0.0)
    direction = _directions(paths @ seam.gauge(paths.shape[-1]), turn).mean()
    return seam._replace(centre=float(np.angle(direction) / (2 * np.pi) * turn))


def _narrows(seam: Seam, paths: np.ndarray) -> bool:
    """Not so for a wheel, or for an angle whose own seam already lies opposite the demos."""
    gauge = seam.gauge(paths.shape[-1])
    return bool((recut(paths, [seam]) @ gauge).std() < default.SEAM_GAIN * (paths @ gauge).std())


def _directions(angles: np.ndarray, turn: float) -> np.ndarray:
    return np.exp(2j * np.pi * angles / turn)


def _scatter(angles: np.ndarray, turn: float) -> np.ndarray:
    """The angular deviation over the episodes, in radians."""
    return np.sqrt(2 * (1 - np.abs(_directions(angles, turn).mean(0))) + LEAST_SCATTER**2)

"""Finds the observed columns that are tied together, such as the x of a hand, an object and a goal.

Two columns are tied if, at some stage of the demos, both vary and their difference hardly does. A place is a
column that each reset draws anew, and that then stays put for a while.
"""

import math
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from irl.config import default

# A repeat's gap to its source points the way that the source came, and is no more than so many steps long.
LAG_COSINE, MOST_LAG = 0.5, 1.5


class Group(NamedTuple):
    """Columns that measure along one axis."""

    units: dict[int, float]  # for each column, the factor that brings it to the group's unit
    movable: bool  # whether the demos end where a reset put one of them, and not in a fixed place

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(sorted(self.units), 2))


def tied_groups(paths: np.ndarray, among: list[int]) -> list[Group]:
    """`paths` is [episodes, steps, columns]. There are no groups unless one of them holds a place."""
    places = set(among) & set(np.flatnonzero(_is_place(paths)).tolist())
    if not places:
        return []
    looseness, factors = _ties(paths)
    group_of = {column: {column: 1.0} for column in among}
    goals = places - set(np.flatnonzero(_moves(paths)).tolist())

    def limit(a: int, b: int) -> float:
        smaller, larger = sorted((group_of[a].keys(), group_of[b].keys()), key=len)
        # A goal matters only through what goes to it, so less is asked of a group that still lacks one.
        if len(smaller) == 1 < len(larger) and goals & smaller and not goals & larger:
            return default.GOAL_TIE_FACTOR
        # Two moving columns often go together by chance, so more is asked of them.
        return 1.0 if places & {a, b} else default.MOVING_TIE_SHARE

    for a, b in sorted(combinations(among, 2), key=lambda pair: looseness[pair]):
        if looseness[a, b] < limit(a, b) and group_of[a] is not group_of[b]:
            to_unit_of_a = group_of[a][a] * factors[a, b] / group_of[b][b]
            joined = group_of[a] | {column: to_unit_of_a * unit for column, unit in group_of[b].items()}
            group_of |= dict.fromkeys(joined, joined)
    groups = [units for column, units in group_of.items() if len(units) > 1 and column == min(units)]
    if not any(places & units.keys() for units in groups):
        return []
    return [Group(units, _is_movable(paths, units, places)) for units in groups]


def repeats(paths: np.ndarray, following: np.ndarray) -> dict[int, int]:
    """The columns that copy another, at once or up to about a step late, each with that other."""
    before, now = (values.reshape(-1, values.shape[-1]) for values in (paths, following))
    found: dict[int, int] = {}
    for column, values in enumerate(now.T):
        gaps, steps_back = values[:, None] - now, before - now
        gap, step = np.linalg.norm(gaps, axis=0), np.linalg.norm(steps_back, axis=0)
        lags = ((gaps * steps_back).sum(0) > LAG_COSINE * gap * step) & (gap < MOST_LAG * step)
        is_copy = (gap == 0) & (np.arange(len(gap)) < column)
        fits = (lags & (gaps.std(0) < default.TIE * values.std())) | is_copy
        fits[_repeats_of(column, found)] = False  # or each of two noisy readings would stand for the other
        if fits.any():
            found[column] = int(np.where(fits, gap, np.inf).argmin())
    return found


def usual_episodes(endings: np.ndarray) -> np.ndarray:
    """Those that end most alike, since a few demos may have failed, and ended anywhere."""
    count = max(math.ceil(default.USUAL_SHARE * len(endings)), default.LEAST_USUAL)
    return np.abs(endings - np.median(endings)).argsort()[:count]


def _repeats_of(column: int, sources: dict[int, int]) -> list[int]:
    direct = [late for late, source in sources.items() if source == column]
    return direct + [later for late in direct for later in _repeats_of(late, sources)]


def _stage_length(paths: np.ndarray) -> int:
    return max(round(default.STAGE_SHARE * paths.shape[1]), 2)


def _is_place(paths: np.ndarray) -> np.ndarray:
    opening = paths[:, : max(_stage_length(paths) // 2, 3)]
    starts, wobble = opening.mean(1), opening.std(1)  # [episodes, columns]
    spread = starts.std(0)
    limit = default.STILL * spread
    stays = np.median(wobble, axis=0) < limit
    # A contact force stays put too, but only at zero, so it has to differ in the episodes in which it stays.
    differs = np.ma.masked_array(starts, wobble >= limit).std(0).filled(0) > limit
    return stays & differs & (spread > default.NEGLIGIBLE_SPREAD * paths.std((0, 1)))


def _ties(paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair: how loose its best tie is, where 1 is the limit, and the ratio of its units there."""
    overall, length = paths.std((0, 1)), _stage_length(paths)
    best, factors = np.full((len(overall), len(overall)), np.inf), np.ones((len(overall), len(overall)))
    for start in range(0, paths.shape[1] - length + 1, max(length // 4, 1)):
        rows = paths[:, start : start + length].reshape(-1, len(overall))
        varying = np.flatnonzero(rows.std(0) > default.NEGLIGIBLE_SPREAD * overall)
        if len(varying) > 1:
            pairs = np.ix_(varying, varying)
            looseness, factor = _ties_in_stage(rows[:, varying], overall[varying])
            factors[pairs] = np.where(looseness < best[pairs], factor, factors[pairs])
            best[pairs] = np.minimum(looseness, best[pairs])
    return best, factors


def _ties_in_stage(rows: np.ndarray, overall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column a, along the first axis, with each column b times a power of ten."""
    mean, std = rows.mean(0), rows.std(0)
    factor = 10 ** np.log10(std[:, None] / std).round()
    a, b = std[:, None], factor * std
    difference = np.sqrt((a**2 + b**2 - 2 * a * b * np.corrcoef(rows.T)).clip(0))
    # Things that touch have like coordinates. A tie across a gap, or across units, is likelier to be chance.
    meet = np.abs(mean[:, None] - factor * mean) < 2 * np.maximum(overall[:, None], factor * overall)
    limit = np.where(meet & (factor == 1), default.TIE, default.UNLIKELY_TIE)
    looseness = difference / np.minimum(a, b) / limit
    return np.where(meet | (factor == 1), looseness, np.inf), factor


def _moves(paths: np.ndarray) -> np.ndarray:
    return np.median(paths.std(1), axis=0) > default.NEGLIGIBLE_SPREAD * paths.std((0, 1))


def _is_movable(paths: np.ndarray, units: dict[int, float], places: set[int]) -> bool:
    moves = _moves(paths)
    for mover, place in product(units, places & units.keys()):
        ends, drawn = units[mover] * paths[:, -1, mover], units[place] * paths[:, 0, place]
        usual = usual_episodes(ends - drawn)
        if moves[mover] and (ends - drawn)[usual].std() < default.TIE * drawn[usual].std():
            return True
    return False

"""The terms that a reward may use: each column, and the differences that the demos hold steady."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.distill.bags import Bags
from irl.rewards.additive import Term

TRACKING = 0.9  # the correlation at which one column follows another
SAME_UNITS = 0.2  # a ratio this near 1 is taken as 1, since lag and few goals bias it
LEAST_GOALS = 4  # fewer can lie on a line by chance
CIRCLE_ROWS, ROUNDING = 64, 0.01  # in which two columns' squares have to sum to 1, and how nearly
SETTLED, SLIGHT = 0.7, 0.05  # the length of an angle's mean direction, and a part of it that counts as none


def candidates(arrived: Batch, seen: Bags, names: Sequence[str], spaces: Spaces) -> list[Term]:
    """Of the named columns, those that the behaviour `seen` can change, and that copy no other."""
    idle = set(_copies(seen.obs.numpy())) | set(np.flatnonzero(seen.changes == 0).tolist())
    followed = dict(_followers(arrived, seen.changes))
    if spaces.goals:
        achieved, desired = (range(spaces.obs_size)[part.columns] for part in spaces.goals)
        followed |= {column: (goal, 1.0) for column, goal in zip(achieved, desired, strict=False)}
    every = [Term(name, column) for column, name in enumerate(names)]
    every += [difference(names, column, *reference) for column, reference in followed.items()]
    for column, other, ratio in _circles(seen.obs, arrived.obs):
        every = [term for term in every if term.columns not in ([column], [other])]
        every.append(difference(names, column, other, ratio) if ratio else Term(names[column], column))
    return [term for term in every if term.column not in idle]


def _copies(obs: np.ndarray) -> Iterator[int]:
    """The columns that equal an earlier one."""
    firsts: dict[bytes, int] = {}
    for column, values in enumerate(obs.T):
        digest = hashlib.sha256(values + 0.0).digest()  # the sum has no negative zeros
        if firsts.setdefault(digest, column) != column:
            yield column


def _circles(seen: Tensor, arrived: Tensor) -> Iterator[tuple[int, int, float]]:
    """The cosine and sine of an angle that the demos settle at, and the ratio that points there.

    With a curve for each, the opposite point would be a second summit, as hanging is beside upright.
    """
    squares = seen[:: 1 + len(seen) // CIRCLE_ROWS].double().numpy() ** 2
    varied = np.flatnonzero((np.abs(squares - 0.5) < 0.25).any(0) & (squares.max(0) < 1 + ROUNDING))
    heading = arrived.mean(0).numpy()
    for column in varied.tolist():
        for other in varied[np.abs(squares[:, [column]] + squares[:, varied] - 1).max(0) < ROUNDING].tolist():
            along, across = float(heading[column]), float(heading[other])
            if abs(along) > abs(across) and math.hypot(along, across) > SETTLED:
                yield column, other, -across / along if abs(across) > SLIGHT else 0.0


def _followers(arrived: Batch, moving: np.ndarray) -> Iterator[tuple[int, tuple[int, float]]]:
    """The columns that have caught up with a goal where the demos have `arrived`, each with it and a ratio.

    `moving` is the number of steps in which each column changes. A goal that never does may be in other
    units. A moving one may not, since the joints of a gait move in proportion too.
    """
    late = arrived.obs.double().numpy()
    goals = np.array([len(np.unique(column)) for column in late.T])
    late -= late.mean(0)
    covariance = late.T @ late
    variance = covariance.diagonal() + 1e-30
    correlations, ratios = covariance / np.sqrt(variance * variance[:, None]), covariance / variance
    same_units = np.abs(ratios - 1) < SAME_UNITS
    # [column, reference]. Of two columns, the one that moves less is the goal.
    steadier = (rank := moving.argsort().argsort()) < rank[:, None]
    possible = steadier & (same_units | (moving == 0) & (goals >= LEAST_GOALS))
    tracking = np.where(possible, np.abs(correlations), 0)
    for column, reference in enumerate(tracking.argmax(1).tolist()):
        if tracking[column, reference] > TRACKING:
            ratio = 1.0 if same_units[column, reference] else float(ratios[column, reference])
            yield column, (reference, ratio)


def difference(names: Sequence[str], column: int, reference: int, ratio: float) -> Term:
    factor = "" if ratio == 1 else f"{abs(ratio):.3g} "
    name = f"{names[column]} {'-' if ratio > 0 else '+'} {factor}{names[reference]}"
    return Term(name, column, reference, ratio)

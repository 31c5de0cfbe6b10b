"""Actions that spell one rotation in two ways, whose mean is a quite different rotation.

A log shows them by jumping between the spellings while the rotation itself hardly moves.
"""

import dataclasses
import logging
import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from irl.core.actions import Angle
from irl.core.seams import TURNS
from irl.core.trees import map_leaves, named_leaves
from irl.demos.dataset import Demos

log = logging.getLogger(__name__)

RESPELLED = "respelled"  # in the provenance of demos: the size of the largest number that was changed
ROUNDING = 1e-3  # of a log's numbers, as a share of their size
SATURATED_SHARE = 0.02  # of rows at the very same extreme, which then is a limit and no seam
MOST_COLUMNS = 64  # of one array, among which quaternions and rotation vectors are looked for
ALIKE = 0.9  # the cosine between successive rotations of a trajectory


def wrapped_angles(actions: np.ndarray) -> list[Angle]:
    """The columns of flat actions that cross the seam of a full turn, each with a better seam."""
    spans = np.ptp(actions, axis=0)
    candidates = [(column, turn) for turn in TURNS for column in np.flatnonzero(abs(spans / turn - 1) < 0.1)]
    found = (_angle(int(column), actions[:, column].astype(float), turn) for column, turn in candidates)
    return [angle for angle in found if angle]


def _angle(column: int, values: np.ndarray, turn: float) -> Angle | None:
    least, most = values.min(), values.max()
    first = -turn / 2 if least < -turn / 4 else 0.0
    if least < first - ROUNDING * turn or most > first + (1 + ROUNDING) * turn:
        return None
    if min(np.mean(values == least), np.mean(values == most)) > SATURATED_SHARE:
        return None
    moves = np.diff(values)
    jumps = abs(moves) > turn / 2
    if not jumps.any() or jumps.all():
        return None
    # An angle comes as near to the seam as its own steps are long, and crosses it by steps like its others.
    step = np.quantile(abs(moves[~jumps]), 0.9)
    if step > turn / 16 or np.median(turn - abs(moves[jumps])) > 3 * step + ROUNDING * turn:
        return None

    ordered = np.sort(values)
    gaps = np.diff(ordered)
    seam = ordered[gaps.argmax()] + gaps.max() / 2
    recut = seam + (values - seam) % turn
    if np.sum(abs(np.diff(recut)) > turn / 2) >= jumps.sum():
        return None
    return Angle(column, first, turn, centre=float(seam + turn / 2))


def in_one_spelling(demos: Demos) -> Demos:
    """With each quaternion and rotation vector of the actions on one side. An env takes either."""
    if demos.actions is None:
        return demos
    actions = map_leaves(_respelled, demos.actions)
    pairs = zip(named_leaves(actions, ""), named_leaves(demos.actions, ""), strict=True)
    sizes = [float(abs(new[new != old]).max()) for (_, new), (_, old) in pairs if new is not old]
    if not sizes:
        return demos
    return dataclasses.replace(demos, actions=actions, provenance=demos.provenance | {RESPELLED: max(sizes)})


def _respelled(actions: np.ndarray) -> np.ndarray:
    if actions.ndim != 2 or actions.dtype.kind != "f" or actions.shape[1] > MOST_COLUMNS:
        return actions
    # Beside a column that is nearly zero, two windows can pass. The right one smooths the log more.
    taken = np.zeros(actions.shape[1], bool)
    for _, columns, respelled in sorted(_candidates(actions), key=itemgetter(0)):
        if not taken[columns].any():
            log.info(
                "Action columns %d to %d are a rotation, and get one sign.", columns.start, columns.stop - 1
            )
            actions = actions.copy()
            actions[:, columns], taken[columns] = respelled, True
    return actions


def _candidates(actions: np.ndarray) -> Iterator[tuple[float, slice, np.ndarray]]:
    """Each window of columns that may be a rotation: how much rougher it gets, and its new values."""
    for width, other_spelling in ((4, _other_quaternion), (3, _other_rotation_vector)):
        for start in range(actions.shape[1] - width + 1):
            values = actions[:, start : start + width]
            other = other_spelling(values)
            if other is not None and _flips(values):
                respelled = np.where(_far_side(values), other, values)
                before = np.square(np.diff(values, axis=0)).sum(0) + 1e-12
                after = np.square(np.diff(respelled, axis=0)).sum(0) + 1e-12
                yield float(np.log(after / before).sum()), slice(start, start + width), respelled


def _other_quaternion(values: np.ndarray) -> np.ndarray | None:
    if abs(np.linalg.norm(values[0]) - 1) > ROUNDING:
        return None
    squares = np.square(values)
    error, lesser = abs(squares.sum(1) - 1).max(), (squares.sum(1) - squares.max(1)).max()
    # A gripper's 1 or -1 beside three small moves has nearly that length too, but only without them.
    return -values if error < min(2 * ROUNDING, lesser / 10) else None


def _other_rotation_vector(values: np.ndarray) -> np.ndarray | None:
    if np.linalg.norm(values[0]) < math.pi / 2:
        return None
    angle = np.linalg.norm(values, axis=1, keepdims=True)
    reaches_half_turn = angle.min() > math.pi / 2 and abs(angle.max() / math.pi - 1) < ROUNDING
    # One column that reaches it alone is an angle, whose neighbours may be anything.
    is_alone = abs(values).max() > 0.99 * math.pi
    return values * (1 - 2 * math.pi / angle) if reaches_half_turn and not is_alone else None


def _flips(values: np.ndarray) -> bool:
    """Whether successive rows point the same way or the opposite way, and some the opposite."""
    directions = values / np.linalg.norm(values, axis=1, keepdims=True)
    cosines = (directions[1:] * directions[:-1]).sum(1)
    return bool((cosines < -ALIKE).any() and np.mean(abs(cosines) > ALIKE) > 0.9)


def _far_side(values: np.ndarray) -> np.ndarray:
    """The rows that point against the main axis of all, taken the way that most of them point."""
    axis = np.linalg.eigh(values.T.astype(float) @ values)[1][:, -1]
    against = values @ axis < 0
    return (~against if against.mean() > 0.5 else against)[:, None]

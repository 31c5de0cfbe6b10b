"""Resets that show only as jumps in the observations."""

import numpy as np

from irl.core.trees import Tree, named_leaves, take
from irl.demos.rotations import TURNS

# A reset must move the observation this many times further than any ordinary step does.
JUMP_RATIO = 2.0
SWITCHING = 0.1  # a column that changes in a smaller share of steps holds a gripper's state or a set point
NEARLY = 0.15


def move_sizes(before: Tree, after: Tree) -> np.ndarray:
    """For each row, its largest change in a column, as a multiple of that column's usual change."""
    return _moves(_table(before), _table(after)).max(axis=1, initial=0)


def resets(observations: Tree, starts: np.ndarray, expected: bool = False) -> tuple[np.ndarray, int]:
    """The rows besides the known `starts` that a reset leads to, and how many jumps were collisions.

    A switch or a rotation's other spelling is no reset, unless some are `expected` and nothing else jumps.
    """
    table = _table(observations)
    moves = _moves(table[:-1], table[1:])
    found, collisions = _resets(table, _unexplained(table, moves.copy()), starts)
    if expected and not len(found):
        return _resets(table, moves, starts)
    return found, collisions


def _unexplained(table: np.ndarray, moves: np.ndarray) -> np.ndarray:
    moves[:, (moves > 0).mean(axis=0) < SWITCHING] = 0
    rows = np.flatnonzero(moves.max(axis=1, initial=0) >= JUMP_RATIO)
    before, after = table[rows], table[rows + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        change = np.abs(after - before)
        is_turn = np.any([np.abs(change / turn - 1) < NEARLY for turn in TURNS], axis=0)
        is_mirrored = np.abs(after + before) < NEARLY * change
    is_quaternion = (is_mirrored & (moves[rows] >= JUMP_RATIO)).sum(axis=1, keepdims=True) > 1
    moves[rows] *= ~(is_turn | (is_mirrored & is_quaternion))
    return moves


def _resets(table: np.ndarray, moves: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, int]:
    landings = np.setdiff1d(_above_widest_gap(moves.max(axis=1, initial=0)) + 1, starts)
    hit = _collisions(table, starts, landings, moves[landings - 1] >= JUMP_RATIO)
    return landings[~hit], int(hit.sum())


def resets_follow(observations: Tree, rows: np.ndarray) -> bool:
    """Whether an ordinary step tends to lead to these rows, and a jump away from them."""
    sizes = move_sizes(take(observations, np.s_[:-1]), take(observations, np.s_[1:]))
    return bool(np.median(sizes[rows]) >= JUMP_RATIO * max(np.median(sizes[rows - 1]), 1))


def _table(tree: Tree) -> np.ndarray:
    leaves = [leaf.reshape(len(leaf), -1) for _, leaf in named_leaves(tree, "")]
    return np.concatenate(leaves, axis=1, dtype=np.result_type(np.float32, *leaves))


def _moves(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        change = np.nan_to_num(np.abs(after - before), copy=False, posinf=0)
        rounding = 1e-6 * (np.nanmax(np.abs(before), initial=0).clip(max=1) or 1)
        change /= np.quantile(change[:: len(change) // 100_000 + 1], 0.9, axis=0) + rounding
    return change


def _above_widest_gap(sizes: np.ndarray) -> np.ndarray:
    """The rows above the widest gap among the largest moves, if that gap is a clear one."""
    largest = np.sort(sizes)[::-1][: len(sizes) // 4 + 2].clip(min=1)
    gaps = largest[:-1] / largest[1:]
    if not (gaps >= JUMP_RATIO).any():
        return np.empty(0, np.int64)
    return np.flatnonzero(sizes >= largest[np.nanargmax(gaps)])


def _collisions(table: np.ndarray, starts: np.ndarray, landings: np.ndarray, leapt: np.ndarray) -> np.ndarray:
    """A reset takes every column to where episodes start. A collision leaves some column far from there."""
    hit = np.zeros(len(landings), bool)
    for column, moved in zip(table.T, leapt.T, strict=True):
        if not moved.all() and len(seen := column[np.append(starts, landings[moved])]) > 1:
            # The fewer starts were seen, the further others may lie from them.
            margin = max(8 * np.ptp(seen) / (len(seen) - 1), column.std())
            hit |= (column[landings] < seen.min() - margin) | (column[landings] > seen.max() + margin)
    return hit

"""Tells arrays of (steps, envs, ...), as vector envs give them, from arrays of (episodes, steps, ...)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves
from irl.demos.assemble.boundaries import ASIDES, HELD, LABELS, MARKS, PER_STEP
from irl.demos.assemble.fields import Fields
from irl.demos.dataset import layout, numbers
from irl.demos.source import SIZE_CURE, EpisodeDoubt, LazyArray, load, rows_of, shape_of
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

SAMPLED_ROWS, SMOOTHNESS_ROWS = 32, 1000
SMOOTH = 0.5  # the roughness below which an axis is likely to be time


def as_stack(items: list[Fields]) -> Fields | None:
    """Items whose arrays have the same shapes as one stack, which is built only as far as it is read."""

    def shapes(item: Fields) -> list[Any]:
        return [(path, getattr(leaf, "shape", None)) for path, leaf in named_leaves(item, "")]

    def stacked(*leaves: Any) -> LazyArray:
        shape = (len(leaves), *leaves[0].shape)
        return LazyArray(shape, leaves[0].dtype, lambda rows: np.stack([leaf[()] for leaf in leaves[rows]]))

    first = shapes(items[0])
    if any(shape is None for _, shape in first) or any(shapes(item) != first for item in items):
        return None
    return map_leaves(stacked, *items) if shape_of(items[0].get("observations", ())) > (1,) else None


def steps_come_first(fields: Fields, read: ReadConfig, notes: list[str]) -> bool:
    """Whether a stack is (steps, envs, ...). Marks decide, and smoothness only raises the question."""
    shape = shape_of(fields["observations"])
    if read.first_axis or len(shape) < 2 or min(shape[:2]) < 2:
        return read.first_axis == "steps" and len(shape) > 1
    limit = SizeLimit(read.max_gb, SIZE_CURE)
    observed = numbers(load(fields["observations"], limit, SAMPLED_ROWS), "observations")
    first, second = (_roughness(observed, axis) for axis in (0, 1))
    marked = _marked_time_axis(fields, observed, limit)
    if marked == 1:
        return False
    if marked == 0 and second > first / 2:
        notes.append(f"Its marks run along the first axis, so {shape[:2]} is taken as (steps, envs).")
        return True
    question = (
        f"It is unclear whether the axes {shape[:2]} are (episodes, steps) or (steps, envs). "
        "Say so with --read.first-axis episodes or --read.first-axis steps."
    )
    if first < min(SMOOTH, second / 2):
        raise InputError(f"The observations move smoothly along the first axis only. {question}")
    if marked == 0:
        raise InputError(f"Its marks run along the first axis, and its motion along the second. {question}")
    if shape[0] > 2 * shape[1] and second > SMOOTH:
        notes.append(EpisodeDoubt(question))
    return False


def is_smooth(observations: Tree) -> bool:
    """Whether some column moves from row to row by much less than its spread, as a trajectory's do."""
    leaves = (leaf[:SMOOTHNESS_ROWS].astype(float) for _, leaf in named_leaves(observations, ""))
    return any(
        (np.abs(np.diff(rows, axis=0)).sum(0) < SMOOTH * len(rows) * rows.std(0)).any() for rows in leaves
    )


def _marked_time_axis(fields: Fields, observed: Tree, limit: SizeLimit) -> int | None:
    """The axis that the first mark to fit just one of the two runs along."""
    shape = shape_of(fields["observations"])[:2]
    grids = {role: tree for role, tree in fields.items() if len(shape_of(tree)) > 1 and role != "lengths"}
    steps = next((shape_of(grids[role])[:2] for role in ("actions", "rewards") if role in grids), shape)

    def marks() -> Iterator[list[Any]]:
        yield [shape[axis] == steps[axis] + 1 for axis in (0, 1)]  # the final observations
        if "lengths" in fields:
            yield [rows_of(fields["lengths"]) == shape[1 - axis] for axis in (0, 1)]
        if "next_observations" in grids and shape_of(grids["next_observations"])[:2] == shape:
            after = load(grids["next_observations"], limit, SAMPLED_ROWS)
            if layout(after := numbers(after, "next_observations")) == layout(observed):
                yield [_leads_on(_grid(observed), _grid(after), axis) for axis in (0, 1)]
        own = {role: _grid(load(grids[role], limit)) for role in grids.keys() & {"step", *MARKS}}
        own = {role: grid for role, grid in own.items() if grid.shape == (*steps, 1)}
        if (count := own.pop("step", None)) is not None:
            yield [(np.diff(count, axis=axis) == 1).mean() > 0.5 for axis in (0, 1)]
        if own:  # a time limit ends every episode at the same step
            ended = np.any(list(own.values()), axis=0)
            yield [ended.all(axis=1 - axis)[1:].any() for axis in (0, 1)]

    return next((fits.index(True) for fits in marks() if fits[0] != fits[1]), None)


def _grid(tree: Tree) -> np.ndarray:
    """The first array, with three axes. Labels that are not numbers give no columns."""
    _, leaf = next(named_leaves(tree, ""))
    numeric = leaf.dtype.kind in "biuf"
    return leaf.reshape(*leaf.shape[:2], -1).astype(np.float32) if numeric else np.empty((*leaf.shape[:2], 0))


def _leads_on(before: np.ndarray, after: np.ndarray, axis: int) -> bool:
    before, after = before.swapaxes(0, axis), after.swapaxes(0, axis)
    return bool((after[:-1] == before[1:]).all(axis=2).mean() > 0.5)


def _roughness(observed: Tree, axis: int) -> float:
    """The distance to a neighbour over that to a far row: about 1 across episodes, and less along time."""
    grid = np.nan_to_num(_grid(observed)[:, :SAMPLED_ROWS].swapaxes(0, axis), posinf=0, neginf=0).astype(
        float
    )
    grid /= grid.std(axis=(0, 1)) + 1e-30
    near, far = (np.abs(grid[lag:] - grid[:-lag]).mean() for lag in (1, (len(grid) + 1) // 2))
    return near / far if far and len(grid) > 5 else 1.0


def transposed(fields: Fields, read: ReadConfig) -> Fields:
    """From (steps, envs, ...) to (envs, steps, ...)."""
    kept = {role: fields[role] for role in (*PER_STEP, *LABELS, *ASIDES, *HELD, "lengths") if role in fields}
    loaded = load(kept, SizeLimit(read.max_gb, SIZE_CURE))
    steps = {role: tree for role, tree in loaded.items() if role != "lengths" and len(shape_of(tree)) > 1}
    if "success" in loaded and "success" not in steps:  # it is not known which axis they run along
        del loaded["success"]
    return loaded | map_leaves(lambda leaf: leaf.swapaxes(0, 1), steps)

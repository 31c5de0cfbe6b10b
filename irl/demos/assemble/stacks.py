"""Arrays of (episodes, steps, ...), padded or not, and of (steps, envs, ...), as vector envs give them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.demos.assemble.boundaries import ASIDES, HELD, LABELS, MARKS, PER_STEP, step_count
from irl.demos.assemble.fields import Fields, as_tree, having
from irl.demos.assemble.inputs import over_steps
from irl.demos.dataset import layout, numbers
from irl.demos.source import EpisodeDoubt, LazyArray, load, rows_of, shape_of, size_limit
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

_PADDING_NOTE = "No lengths are given, so rows of zeros or NaN at an episode's end are taken as padding."
SAMPLED_ROWS, SMOOTHNESS_ROWS = 32, 1000
SMOOTH = 0.5  # the roughness below which an axis is likely to be time


def is_stacked(fields: Fields, read: ReadConfig) -> bool:
    shape = shape_of(fields.get("observations", []))
    if ragged := _ragged(fields.get("observations")):
        return isinstance(fields.get("actions"), list) or np.ndim(ragged[0][0]) > 1
    if read.first_axis and len(shape) > 1:
        return True
    if len(shape) < 3:
        return False
    if "lengths" in fields:
        return shape_of(fields["lengths"])[:1] in (shape[:1], shape[1:2])
    # Matrix observations have three axes too. Then nothing else follows the second, least of all a flag.
    other = next((shape_of(fields[role]) for role in ("rewards", *MARKS, "actions") if role in fields), ())
    if not other:  # states alone, where only a horizon can tell
        return read.horizon is not None and shape[1] - read.horizon in (0, 1)
    return len(other) > 1 and other[1] > 1 and shape[1] - other[1] in (0, 1)


def unstacked(fields: Fields, limit: SizeLimit, at_most: int | None, notes: list[str]) -> Iterator[Fields]:
    count = rows_of(fields["observations"]) or 0
    stacks = {role: tree for role, tree in fields.items() if role in (*PER_STEP, "lengths")}
    for role, tree in stacks.items():
        if rows_of(tree) != count:
            raise InputError(f"{role} has {rows_of(tree)} episodes, and observations has {count}.")
    optional = having(fields, *LABELS, *ASIDES, *HELD)
    stacks |= {role: tree for role, tree in optional.items() if rows_of(tree) == count}
    even = {role: tree for role, tree in stacks.items() if not _ragged(tree)}
    stacks |= load(even, limit.fresh(), at_most)
    for index in range(min(count, at_most or count)):
        episode = {role: as_tree(take(tree, index), limit) for role, tree in stacks.items()}
        for role in episode.keys() & HELD:
            episode[role] = map_leaves(partial(over_steps, steps=step_count(episode)), episode[role])
        if "lengths" in episode:
            episode = _cut(episode, episode.pop("lengths").item())
        elif "observations" in even and (length := _filled_steps(episode)) < step_count(episode):
            notes += {_PADDING_NOTE}.difference(notes)
            episode = _cut(episode, length)
        yield episode


def _ragged(tree: Tree) -> list[list[Any]]:
    """Its lists of arrays that differ in length."""
    return [leaf for _, leaf in named_leaves(tree, "") if isinstance(leaf, list)]


def _filled_steps(episode: Fields) -> int:
    """Up to the last step whose observation or action holds anything."""
    steps = step_count(episode)
    arrays = numbers(having(episode, "observations", "actions"), "")
    rows = (np.nan_to_num(leaf[len(leaf) - steps :]) for _, leaf in named_leaves(arrays, ""))
    return max(np.nonzero(values)[0].max(initial=-1) for values in rows) + 1


def _cut(episode: Fields, length: Any) -> Fields:
    padded = step_count(episode)
    if not 0 <= length <= padded or length % 1:
        raise InputError(f"An episode's length is given as {length}, and it has {padded} rows.")

    def cut(tree: Tree) -> Tree:
        rows = rows_of(tree)
        return tree if rows is None else take(tree, slice(int(length) + rows - padded))

    return {role: cut(tree) for role, tree in episode.items()}


def with_axes_in_order(parts: Iterator[Fields], read: ReadConfig, notes: list[str]) -> Iterator[Fields]:
    """A list may have an item for each step of a vector env, in place of one for each episode."""
    items = list(parts)
    if (stack := _as_stack(items)) and steps_come_first(stack, read, notes):
        return unstacked(transposed(stack, read), size_limit(read), None, notes)
    return iter(items)


def _as_stack(items: list[Fields]) -> Fields | None:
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
    limit = size_limit(read)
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
    if leaf.dtype.kind not in "biuf":
        return np.empty((*leaf.shape[:2], 0))
    return leaf.reshape(*leaf.shape[:2], -1).astype(np.float32)


def _leads_on(before: np.ndarray, after: np.ndarray, axis: int) -> bool:
    before, after = before.swapaxes(0, axis), after.swapaxes(0, axis)
    return bool((after[:-1] == before[1:]).all(axis=2).mean() > 0.5)


def _roughness(observed: Tree, axis: int) -> float:
    """The distance to a neighbour over that to a far row: about 1 across episodes, and less along time."""
    sample = _grid(observed)[:, :SAMPLED_ROWS].swapaxes(0, axis)
    grid = np.nan_to_num(sample, posinf=0, neginf=0).astype(float)
    grid /= grid.std(axis=(0, 1)) + 1e-30
    near, far = (np.abs(grid[lag:] - grid[:-lag]).mean() for lag in (1, (len(grid) + 1) // 2))
    return near / far if far and len(grid) > 5 else 1.0


def transposed(fields: Fields, read: ReadConfig) -> Fields:
    """From (steps, envs, ...) to (envs, steps, ...)."""
    kept = having(fields, *PER_STEP, *LABELS, *ASIDES, *HELD, "lengths")
    loaded = load(kept, size_limit(read))
    steps = {role: tree for role, tree in loaded.items() if role != "lengths" and len(shape_of(tree)) > 1}
    if "success" in loaded and "success" not in steps:  # it is not known which axis they run along
        del loaded["success"]
    return loaded | map_leaves(lambda leaf: leaf.swapaxes(0, 1), steps)

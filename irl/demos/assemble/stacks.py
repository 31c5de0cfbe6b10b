"""Arrays whose first axis counts episodes, padded to one length or not."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.demos.assemble.boundaries import ASIDES, HELD, LABELS, MARKS, PER_STEP, step_count
from irl.demos.assemble.fields import Fields, as_tree
from irl.demos.assemble.inputs import over_steps
from irl.demos.dataset import numbers
from irl.demos.source import load, rows_of, shape_of
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

_PADDING_NOTE = "No lengths are given, so rows of zeros or NaN at an episode's end are taken as padding."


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
    stacks |= {
        role: fields[role]
        for role in (*LABELS, *ASIDES, *HELD)
        if role in fields and rows_of(fields[role]) == count
    }
    even = {role: tree for role, tree in stacks.items() if not _ragged(tree)}
    stacks |= load(even, limit.fresh(), at_most)
    for index in range(min(count, at_most or count)):
        episode = {role: as_tree(take(tree, index), limit, None) for role, tree in stacks.items()}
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
    arrays = numbers({role: episode[role] for role in ("observations", "actions") if role in episode}, "")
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

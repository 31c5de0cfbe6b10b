"""Recordings that are to be joined must mean the same by a column, a step and a task's number."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from irl.core.trees import Tree
from irl.core.wrappers import WRAPPERS
from irl.demos.assemble.leftovers import CONSTANT
from irl.demos.assemble.names import squashed, unit_of
from irl.demos.dataset import Demos, joined
from irl.demos.source import listed
from irl.demos.stated import with_unread
from irl.demos.successors import Successors
from irl.demos.tasks import split_tasks, with_tasks
from irl.errors import InputError

SAME_RATE = 1.1  # the largest ratio of two rates that count as one

_ANYWAY = "If they may be pooled as they are, pass --read.pool-anyway."


def joined_as_stated(parts: list[Demos], names: Sequence[object], anyway: bool) -> Demos:
    """With the columns of all in one order, and the tasks of all numbered together."""
    tasks = list(dict.fromkeys(task for part in parts for task in part.tasks))
    unnamed = [name for name, part in zip(names, parts, strict=True) if not part.tasks]
    if len(tasks) > 1 and unnamed:
        raise InputError(
            f"The others are of several tasks, and {unnamed[0]} names none. Name its task, or take all as "
            "one with --read.without '*task*'."
        )
    if not anyway:
        _require_same_wrappers(parts, names)
    plain, numbers = zip(*map(split_tasks, parts), strict=True)
    orders: dict[str, tuple[object, list[str]]] = {}
    ordered = [_in_order(part, name, orders, anyway) for part, name in zip(plain, names, strict=True)]
    demos = replace(
        joined(ordered, names),
        fps=_common_rate(parts, names, anyway),
        columns={path: columns for path, (_, columns) in orders.items()},
    )
    if differing := _differing_constants(parts):
        demos = with_unread(demos, [*dict.fromkeys([*demos.unread, *differing])])
    if len(tasks) < 2:
        return replace(demos, tasks=tuple(tasks))
    places = [np.take([*map(tasks.index, part.tasks)], own) for part, own in zip(parts, numbers, strict=True)]
    return with_tasks(demos, tasks, np.concatenate(places))


def _differing_constants(parts: list[Demos]) -> list[str]:
    """The unused goals, tasks and outcomes that have one value in each recording, but not in all."""
    seen: dict[str, set[str]] = {}
    for part in parts:
        for name, digest in part.provenance.get(CONSTANT, {}).items():
            seen.setdefault(name, set()).add(digest)
    return [name for name, digests in seen.items() if len(digests) > 1]


def _require_same_wrappers(parts: list[Demos], names: Sequence[object]) -> None:
    known = [
        (name, part.env_kwargs.get(WRAPPERS, []))
        for name, part in zip(names, parts, strict=True)
        if part.env_id
    ]
    for name, wrappers in known:
        if wrappers != known[0][1]:
            raise InputError(
                f"{name} and {known[0][0]} were recorded through different wrappers, so their values may "
                f"mean different things. {_ANYWAY}"
            )


def _common_rate(parts: list[Demos], names: Sequence[object], anyway: bool) -> float | None:
    rates = sorted((part.fps, str(name)) for part, name in zip(parts, names, strict=True) if part.fps)
    if not rates:
        return None
    (slowest, slow), (fastest, fast) = rates[0], rates[-1]
    if fastest <= SAME_RATE * slowest:
        return rates[len(rates) // 2][0]
    if anyway:
        return None
    raise InputError(
        f"{slow} has {slowest:g} steps a second, and {fast} has {fastest:g}, so an action lasts longer in "
        f"one than in the other. Resample one. {_ANYWAY}"
    )


def _in_order(demos: Demos, name: object, orders: dict[str, tuple[object, list[str]]], anyway: bool) -> Demos:
    """`orders` has, for each array, the first recording that names its columns, and those names."""
    for path, ours in demos.columns.items():
        first, theirs = orders.setdefault(path, (name, ours))
        if ours == theirs or len(ours) != len(theirs):  # joining names the latter
            continue
        order = _permutation(ours, theirs)
        if order is None and not (anyway or _only_count(ours) or _only_count(theirs)):
            raise InputError(
                f"In the {path}, {name} has the columns {listed(ours)}, and {first} has {listed(theirs)}. "
                f"Give them the same names and units. {_ANYWAY}"
            )
        if order is not None and order != sorted(order):
            demos = _reordered(demos, path, order)
            note = f"The columns of the {path} in {name} are put in the order of {first}: {listed(theirs)}."
            demos = replace(demos, assumptions=(*demos.assumptions, note))
    return demos


def _permutation(ours: list[str], theirs: list[str]) -> list[int] | None:
    """Where each of theirs is among ours. None unless they are the same columns, in the same units."""
    places = {squashed(name): place for place, name in enumerate(ours)}
    if sorted(places) != sorted(map(squashed, theirs)):
        return None
    order = [places[squashed(name)] for name in theirs]
    units = ({unit_of(ours[place]), unit_of(name)} - {""} for place, name in zip(order, theirs, strict=True))
    return order if all(len(pair) < 2 for pair in units) else None


def _only_count(names: list[str]) -> bool:
    """obs_0, obs_1 and so on say nothing but their order."""
    stems = {re.sub(r"\d+", "", name) for name in names}
    numbers = [int(number) for name in names for number in re.findall(r"\d{1,9}", name)]
    counts = numbers in ([*range(len(names))], [*range(1, len(names) + 1)])
    return counts and len(stems) == 1 and not unit_of(names[0])


def _reordered(demos: Demos, path: str, order: list[int]) -> Demos:
    role, _, part = path.partition("/")

    def columns(array: Any) -> Any:
        if isinstance(array, Successors):
            return Successors(array.rows[:, order], array.breaks, array.after_breaks[:, order])
        return array[:, order]

    def changed(tree: Tree) -> Tree:
        return tree | {part: columns(tree[part])} if part else columns(tree)

    arrays = ("observations", "next_observations") if role == "observations" else (role,)
    return replace(demos, **{name: changed(getattr(demos, name)) for name in arrays})

"""The step that every reader's records go through: map the names, find the episodes, validate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import map_leaves
from irl.core.untrusted import SizeLimit
from irl.demos.boundaries import MARKS, PER_STEP, marked_ends, rows_by_role, stated_ends, step_count
from irl.demos.dataset import Demos, flags, layout, numbers
from irl.demos.episodes import split_episodes
from irl.demos.fields import Fields, key_paths, select
from irl.demos.names import find_keys, unused
from irl.demos.source import SIZE_CURE, Source, listed, load, rows_of, shape_of, within
from irl.demos.stacks import is_stacked, unstacked
from irl.errors import InputError

# Episodes whose sizes are added up before any of them is read. Each holds handles on its file.
OPEN_EPISODES = 200
KEEP_IMAGES = "To keep them, pass --read.images."


def assemble(source: Source, read: ReadConfig, episodes: int | None = None) -> Demos:
    """The demos, or at most their first `episodes`, of which little more is read."""
    records = iter(source.records)
    if (first := next(records, None)) is None:
        raise InputError("It holds no episodes.")
    patterns = (*read.observations, *read.next_observations, *read.actions)
    keys = find_keys(list(key_paths(first, patterns)), read, flat=source.format == "flat")
    ignored = unused(key_paths(first, ()), keys)
    limit, notes = SizeLimit(read.max_gb, SIZE_CURE), list(source.assumptions)
    # A robot's log often holds cameras that the task does not need. A native file holds what was observed.
    images: set[str] | None = None if read.images or source.format == "native" else set()

    def selected() -> Iterator[Fields]:
        for index, record in enumerate(chain([first], records)):
            with within(f"episode {index}"):
                fields = select(record, keys, limit, images)
            yield fields

    if source.episodic:
        fields = _end_to_end(selected(), limit, episodes)
    elif is_stacked(fields := select(first, keys, limit, images), read.horizon):
        fields = _split_at_lone_flags(_end_to_end(unstacked(fields, limit, episodes, notes), limit, episodes))
    else:
        fields = _first_episodes(fields, read, limit, episodes) if episodes else load(fields, limit)
    demos = split_episodes(fields, source, read, notes)

    if images:
        notes.append(f"Images are left out of the observations: {listed(sorted(images))}. {KEEP_IMAGES}")
    if demos.actions is None and ignored and not read.actions:
        notes.append(f"If one of {listed(ignored)} is the action, name it with --read.actions.")
    details: dict[str, Any] = {"provenance": {"keys": keys, "ignored": ignored}} | source.details
    demos = replace(demos, format=source.format, assumptions=tuple(notes), **details)
    return demos.at_most(episodes)


def _end_to_end(episodes: Iterable[Fields], limit: SizeLimit, at_most: int | None) -> Fields:
    """Episodes with T or T+1 observations as one table, in which `final` marks each extra observation."""
    # An episode with no steps is from a recorder that was stopped right after a reset.
    kept = ({role: fields[role] for role in PER_STEP if role in fields} for fields in episodes)
    wanted = islice(filter(step_count, kept), at_most)
    parts: list[Fields] = []
    while batch := tuple(islice(wanted, OPEN_EPISODES)):
        for fields in load(batch, limit):
            with within(f"episode {len(parts)}"):
                parts.append(_episode(fields))
                if (ours := layout(parts[-1])) != (firsts := layout(parts[0])):
                    raise InputError(
                        f"It holds {listed(ours - firsts)}, and the first {listed(firsts - ours)}."
                    )
    if not parts:
        raise InputError("There are no steps in its episodes.")
    ends = np.cumsum([step_count(part) for part in parts])
    return map_leaves(lambda *leaves: np.concatenate(leaves), *parts) | {"ends": ends}


def _episode(fields: Fields) -> Fields:
    if "observations" not in fields:
        raise InputError("It has no observations.")
    rows = rows_of(numbers(fields["observations"], "observations")) or 0
    steps = step_count(fields)
    if rows not in (steps, steps + 1):
        raise InputError(f"There are {rows} observations for {steps} steps; expected {steps} or {steps + 1}.")
    checked = {"final": np.arange(rows) == steps}
    for role, tree in fields.items():
        if shape_of(tree) == ():  # one flag for the whole episode
            tree = np.where(np.arange(steps) == steps - 1, tree, np.zeros_like(tree))
        checked[role] = numbers(tree, role, rows if role == "observations" else steps)
    return checked


def _split_at_lone_flags(fields: Fields) -> Fields:
    """A row of a stack may be one env's whole rollout. A flag that stays on marks success, not a reset."""
    steps = step_count(fields)
    ended = np.any([flags(fields.get(role), role, steps) for role in MARKS], axis=0)
    lone = ended & ~np.roll(ended, -1) & ~np.append(False, ended[:-1])
    return fields | {"ends": np.union1d(fields["ends"], np.flatnonzero(lone) + 1)}


def _first_episodes(fields: Fields, read: ReadConfig, limit: SizeLimit, episodes: int) -> Fields:
    """Their rows, found from ever longer beginnings of the marks. All rows, where the marks cannot tell."""
    total = rows_of(fields.get("observations", [])) or 0
    per_row = rows_by_role(fields)
    spans = load({role: tree for role, tree in fields.items() if role not in per_row}, limit)
    marks = {role: fields[role] for role in (*MARKS, "starts", "step", "episode") if role in fields}
    # A jump is judged against all the others, and rows with episode ids may come in any order.
    usable = not read.split_at_jumps and all(rows_of(tree) == total for tree in per_row.values())
    if usable and "episode" in marks:
        ids = np.ravel(load(marks["episode"], limit))
        usable = bool((ids[1:] >= ids[:-1]).all())
    rows = min(1024, total)
    while usable and rows:
        start = load(marks, SizeLimit(read.max_gb, SIZE_CURE), rows) | spans
        if len(ends := marked_ends(start, rows, total, read.horizon)[:episodes]) == episodes:
            stated = {} if stated_ends(start, rows, total) is None else {"ends": ends}
            return load(per_row, limit, int(ends[-1])) | stated
        usable, rows = rows < total, min(4 * rows, total)
    return load(per_row, limit) | spans

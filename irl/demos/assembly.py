"""The step that every reader's records go through: map the names, find the episodes, validate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from irl.config.schema import ReadConfig
from irl.core.trees import Tree, map_leaves, take
from irl.core.untrusted import SizeLimit
from irl.demos.boundaries import MARKS, PER_STEP, marked_ends, rows_by_role, stated_ends, step_count
from irl.demos.dataset import Demos, layout, numbers
from irl.demos.episodes import split_episodes
from irl.demos.fields import Fields, as_tree, key_paths, select
from irl.demos.names import find_keys, unused
from irl.demos.source import SIZE_CURE, Source, listed, load, rows_of, shape_of
from irl.errors import InputError


def assemble(source: Source, read: ReadConfig, episodes: int | None = None) -> Demos:
    """The demos, or at most their first `episodes`, of which little more is read."""
    records = iter(source.records)
    if (first := next(records, None)) is None:
        raise InputError("It holds no episodes.")
    keys = find_keys(list(key_paths(first, nested=bool(read.observations or read.actions))), read)
    ignored = unused(key_paths(first, nested=False), keys)
    limit, notes = SizeLimit(read.max_gb, SIZE_CURE), list(source.assumptions)
    images: set[str] = set()
    tables = (select(record, keys, limit, images) for record in chain([first], records))

    if source.episodic:
        fields = _end_to_end(tables, limit, episodes)
    elif _is_stacked(fields := next(tables)):
        fields = _end_to_end(_unstacked(fields, limit, episodes), limit, episodes)
    else:
        fields = _first_episodes(fields, read, limit, episodes) if episodes else load(fields, limit)
    demos = split_episodes(fields, source, read, notes)

    if images:
        notes.append(f"Images are left out of the observations: {listed(sorted(images))}.")
    if demos.actions is None and ignored and not read.actions:
        notes.append(f"If one of {listed(ignored)} is the action, name it with --read.actions.")
    details: dict[str, Any] = {"provenance": {"keys": keys, "ignored": ignored}} | source.details
    demos = replace(demos, format=source.format, assumptions=tuple(notes), **details)
    return demos.at_most(episodes)


def _end_to_end(episodes: Iterable[Fields], limit: SizeLimit, at_most: int | None) -> Fields:
    """Episodes with T or T+1 observations as one table, in which `final` marks each extra observation."""
    parts: list[Fields] = []
    try:
        for fields in episodes:
            if step_count(fields) == 0:  # a recorder that was stopped right after a reset
                continue
            part = _episode(load({role: fields[role] for role in PER_STEP if role in fields}, limit))
            if parts and (ours := layout(part)) != (firsts := layout(parts[0])):
                raise InputError(f"It holds {listed(ours - firsts)}, and the first {listed(firsts - ours)}.")
            parts.append(part)
            if len(parts) == at_most:
                break
    except InputError as error:
        raise InputError(f"In episode {len(parts)}: {error}") from error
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


def _is_stacked(fields: Fields) -> bool:
    """Whether the first axis counts episodes, padded to one length or not."""
    observations, shape = fields.get("observations"), shape_of(fields.get("observations", []))
    if isinstance(observations, list):
        return isinstance(fields.get("actions"), list) or np.ndim(observations[0]) > 1
    if len(shape) < 3:
        return False
    if "lengths" in fields:
        return shape_of(fields["lengths"])[:1] == shape[:1]
    # Matrix observations have three axes too. Then nothing else follows the second, least of all a flag.
    other = next((shape_of(fields[role]) for role in ("rewards", *MARKS, "actions") if role in fields), ())
    return len(other) > 1 and other[1] > 1 and shape[1] - other[1] in (0, 1)


def _unstacked(fields: Fields, limit: SizeLimit, episodes: int | None) -> Iterator[Fields]:
    count = rows_of(fields["observations"]) or 0
    stacks = {role: tree for role, tree in fields.items() if role in (*PER_STEP, "lengths")}
    for role, tree in stacks.items():
        if rows_of(tree) != count:
            raise InputError(f"{role} has {rows_of(tree)} episodes, and observations has {count}.")
    on_disk = {role: tree for role, tree in stacks.items() if not isinstance(tree, list)}
    stacks |= load(on_disk, SizeLimit(limit.gigabytes, limit.cure), episodes)
    for index in range(min(count, episodes or count)):
        episode = {role: as_tree(take(tree, index), limit, set()) for role, tree in stacks.items()}
        yield _unpadded(episode, episode.pop("lengths").item()) if "lengths" in episode else episode


def _unpadded(episode: Fields, length: Any) -> Fields:
    padded = step_count(episode)
    if not 0 <= length <= padded or length % 1:
        raise InputError(f"Its length is given as {length}, and it has {padded} rows.")

    def cut(tree: Tree) -> Tree:
        rows = rows_of(tree)
        return tree if rows is None else take(tree, slice(int(length) + rows - padded))

    return {role: cut(tree) for role, tree in episode.items()}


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

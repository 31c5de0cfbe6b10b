"""The step that every reader's records go through: map the names, find the episodes, validate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.demos.assemble.boundaries import MARKS, marked_ends, rows_by_role, stated_ends
from irl.demos.assemble.clocks import clock_keys, stated_rate, with_dates_as_seconds
from irl.demos.assemble.episodes import split_episodes
from irl.demos.assemble.fields import Fields, having, key_paths, select
from irl.demos.assemble.inputs import input_keys, matches, usable, with_parts
from irl.demos.assemble.leftovers import Leftovers, doubts_on_actions
from irl.demos.assemble.marks import info_keys, is_usual_info, own_marks, unread_marks, with_infos_opened
from irl.demos.assemble.names import Keys, find_keys, unused
from irl.demos.assemble.numbered import by_number
from irl.demos.assemble.parts import end_to_end
from irl.demos.assemble.stacks import is_stacked, steps_come_first, transposed, unstacked, with_axes_in_order
from irl.demos.assemble.statements import with_statements
from irl.demos.assemble.tables import with_rest_apart
from irl.demos.dataset import Demos
from irl.demos.source import EPISODE_FORMATS, Record, Source, load, rows_of, size_limit, within
from irl.demos.stated import with_notes
from irl.demos.tasks import with_present_tasks
from irl.errors import InputError
from irl.io.untrusted import SizeLimit


def assemble(source: Source, read: ReadConfig, episodes: int | None = None) -> Demos:
    """The demos, or at most their first `episodes`, of which little more is read."""
    source = by_number(source, read)
    records = iter(source.records)
    if (first := next(records, None)) is None:
        raise InputError("It holds no episodes.")
    keys, unread = _keys(first, source, read)
    ignored = unused(key_paths(first, ()), keys)
    notes = list(source.assumptions)
    leftovers = Leftovers(keys, read, source.episodic)
    fields = _as_table(source, leftovers.watching(chain([first], records)), keys, read, episodes, notes)
    demos, fields = split_episodes(fields, source, read, notes)
    notes += doubts_on_actions(first, ignored, keys, read, least_size=1 if source.episodic else demos.steps)
    unread += unread_marks(demos, fields, keys, source)
    details: dict[str, Any] = {"provenance": {"keys": keys, "ignored": ignored}} | source.details
    details["unread"] = (*demos.unread, *details.get("unread", ()), *unread)
    details["fps"] = details.get("fps") or stated_rate(first)
    demos = with_notes(replace(demos, format=source.format, **details), notes)
    return with_present_tasks(with_statements(demos, fields, keys, source, read, leftovers).at_most(episodes))


def further_keys(names: Sequence[str], keys: Keys, read: ReadConfig) -> tuple[Keys, Keys]:
    """Beside the `keys` of the usual roles: those of further marks, and those of further inputs."""
    free = [name for name in unused(names, keys) if not matches(name, read.without)]
    return clock_keys(free) | info_keys(free, keys, read), input_keys(names, keys, read)


def _keys(first: Record, source: Source, read: ReadConfig) -> tuple[Keys, list[str]]:
    """By role, and the names of the inputs that cannot be read."""
    patterns = (*read.observations, *read.next_observations, *read.actions, *filter(None, [read.success]))
    keys = find_keys(list(key_paths(first, patterns)), read, first if source.format == "flat" else None)
    # Time-outs and successes in infos are looked for in each record, since most steps lack them.
    names = [name for name in with_infos_opened(first) if name in first or not is_usual_info(name)]
    marks, inputs = further_keys(names, keys, read)
    unread: list[str] = []
    if inputs:
        looked_at = inputs | {"observations": keys["observations"]}
        fields = select(first, looked_at, size_limit(read))
        inputs, unread = usable(inputs, fields, source.episodic)
    return keys | marks | inputs, unread


def _as_table(
    source: Source,
    records: Iterator[Record],
    keys: Keys,
    read: ReadConfig,
    episodes: int | None,
    notes: list[str],
) -> Fields:
    """The arrays by role, read, with the episodes end to end."""
    limit = size_limit(read)
    # These formats hold exactly what an env gave as its observation.
    images = read.images or source.format in ("native", "minari")

    def fields_of(record: Record) -> Fields:
        fields = select(record, keys, limit, images) | own_marks(record, keys, read)
        return with_parts(with_dates_as_seconds(fields), keys, read)

    def selected() -> Iterator[Fields]:
        for index, record in enumerate(records):
            with within(f"episode {index}"):
                fields = fields_of(record)
            yield fields

    if source.episodic:
        whole = source.format in EPISODE_FORMATS
        listed_in_memory = not whole and source.format != "hdf5"
        parts = with_axes_in_order(selected(), read, notes) if listed_in_memory else selected()
        return end_to_end(parts, limit, episodes, whole)
    if is_stacked(fields := fields_of(next(records)), read):
        if steps_come_first(fields, read, notes):
            fields = transposed(fields, read)
        return end_to_end(unstacked(fields, limit, episodes, notes), limit, episodes)
    fields = with_rest_apart(fields)
    if episodes and "apart" not in fields:
        return _first_episodes(fields, read, limit, episodes)
    return load(fields, limit)


def _first_episodes(fields: Fields, read: ReadConfig, limit: SizeLimit, episodes: int) -> Fields:
    """Their rows, found from ever longer beginnings of the marks. All rows, where the marks cannot tell."""
    total = rows_of(fields.get("observations", [])) or 0
    per_row = rows_by_role(fields)
    spans = load({role: tree for role, tree in fields.items() if role not in per_row}, limit)
    marks = having(fields, *MARKS, "timed_out", "starts", "step", "episode")
    # A jump is judged against all the others, and rows with episode ids may come in any order.
    usable = not read.split_at_jumps and all(rows_of(tree) == total for tree in per_row.values())
    if usable and "episode" in marks:
        ids = np.ravel(load(marks["episode"], limit))
        usable = bool((ids[1:] >= ids[:-1]).all())
    rows = min(1024, total)
    while usable and rows:
        start = load(marks, size_limit(read), rows) | spans
        if len(ends := marked_ends(start, rows, total, read.horizon)[:episodes]) == episodes:
            stated = {} if stated_ends(start, rows, total) is None else {"ends": ends}
            return load(per_row, limit, int(ends[-1])) | stated
        usable, rows = rows < total, min(4 * rows, total)
    return load(per_row, limit) | spans

"""Numbers in place of names: the columns of a bare array, and keys that end in an episode's number."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from irl.config.reading import ReadConfig
from irl.demos.assemble.boundaries import MARKS
from irl.demos.assemble.fields import as_tree
from irl.demos.assemble.names import asked_names, role_of
from irl.demos.source import LazyRecord, Record, Source, load, natural_order, size_limit
from irl.errors import InputError

_COLUMNS_NOTE = (
    "The array has no names, so all of it is taken as observations. To pick from its last axis, give numbers "
    "from 0, as in: --read.observations 0 1 --read.actions 2"
)
_EPISODES_NOTE = (
    "The numbers of its keys are taken to count episodes. If they count parts of a step, name those with "
    "--read.observations and --read.actions."
)


def by_number(source: Source, read: ReadConfig) -> Source:
    """The source, with the names or episodes that its numbers stand for."""
    if source.packed is not None:
        return _columns(source, read)
    if source.episodic or source.format in ("csv", "native"):
        return source
    (record,) = source.records
    return _episodes(source, record, read)


def _columns(source: Source, read: ReadConfig) -> Source:
    packed = source.packed
    picked = {name for names in asked_names(read).values() for name in names if name.isdecimal()}
    if len(packed.shape) < 2 or (not picked and (source.format == "points" or asked_names(read))):
        return source
    if not picked:
        return replace(source, assumptions=(*source.assumptions, _COLUMNS_NOTE))
    whole = load(packed, size_limit(read))
    names = [str(number) for number in range(whole.shape[-1])]
    if beyond := picked.difference(names):
        raise InputError(f"It has no column {min(beyond)}. Its last axis runs from 0 to {len(names) - 1}.")
    record = {name: whole[..., [int(name)]] for name in names if name in picked}
    if not read.observations:
        record["observations"] = whole[..., [name not in picked for name in names]]
    return Source("table" if source.format == "points" else source.format, [record])


def _episodes(source: Source, record: Record, read: ReadConfig) -> Source:
    """As d3rlpy saves them: observations_N, or observations_N_PART for a tuple, beside rewards_N."""
    episodes: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted((key for key in record if isinstance(key, str)), key=natural_order):
        if match := re.fullmatch(r"(\D+)_(\d{1,9})(_\d+)?", key):
            episodes[int(match[2])][match[1]].append(key)
    shared = {role_of(key) for key in map(str, record) if not key[-1:].isdecimal()} - {None}
    if "observations" in shared:
        return source
    if is_dump := "num_episodes" in record and "columns" in record:
        limit = size_limit(read)
        if len(episodes) != (count := load(as_tree(record["num_episodes"], limit), limit)):
            raise InputError(f"It holds {len(episodes)} of its {count} episodes. Copy or save it again.")
    elif read.observations or not episodes:
        return source
    elif all(_is_episode(record, own, bool(shared)) for own in episodes.values()):
        source = replace(source, assumptions=(*source.assumptions, _EPISODES_NOTE))
    else:
        return source

    def episode(keys: dict[str, list[str]]) -> Record:
        def fetch(name: str) -> Any:
            parts = tuple(record[key] for key in keys[name])
            return parts[0] if len(parts) == 1 else parts

        return LazyRecord(keys, fetch)

    records = (episode(episodes[number]) for number in sorted(episodes))
    return replace(source, format="d3rlpy" if is_dump else source.format, records=records, episodic=True)


def _is_episode(record: Record, keys: dict[str, list[str]], shared: bool) -> bool:
    """Numbered columns have one value for each step, and numbered parts have `shared` rewards or flags."""
    roles = {role_of(name): found[0] for name, found in keys.items()}
    own = ("rewards", *MARKS) if shared else ("actions", "rewards", *MARKS)
    if "observations" not in roles or roles.keys().isdisjoint(own):
        return False
    return len(getattr(record[roles["observations"]], "shape", ())) > 1

"""Marks of success, and those of time-outs in infos. Odd ones never keep a file from being read."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.protocols import SUCCESS_KEYS
from irl.demos.assemble.fields import Fields, is_dict_per_step, marks_of_success
from irl.demos.assemble.inputs import matches
from irl.demos.assemble.names import Keys, marks_failure, role_of, squashed
from irl.demos.dataset import Demos, outcomes
from irl.demos.source import LazyArray, Record, Source, load, size_limit
from irl.errors import InputError

_GROUPS = ("infos", "info")
_KEYS = {"timed_out": ("TimeLimit.truncated",), "success": SUCCESS_KEYS}
_UNMARKED = {"timed_out": 0.0, "success": np.nan}


def info_keys(free: Sequence[str], keys: Keys, read: ReadConfig) -> Keys:
    """Of marks under other names than the usual, such as a table's column info.is_success."""
    found: Keys = {}
    for role in _wanted(keys, read):
        pattern = f"infos?({'|'.join(map(squashed, _KEYS[role]))})"
        found[role] = [name for name in free if re.fullmatch(pattern, squashed(name))][:1]
    if found.get("success") == []:
        found["success"] = [name for name in free if marks_failure(name)][:1]
    # dm_env ends an episode for good with a discount of zero.
    found["discount"] = [name for name in free if name == "discount"]
    return {role: own for role, own in found.items() if own}


def with_infos_opened(record: Record) -> list[str]:
    """Its keys, with paths such as infos/goal in place of its infos."""
    names = [name for name in record if isinstance(name, str)]
    for group in (group for group in _GROUPS if group in record):
        with suppress(Exception):  # infos may hold anything
            infos = record[group]
            inner = {**infos[0], **infos[-1]} if is_dict_per_step(infos) else infos
            if isinstance(inner, Mapping):
                names.remove(group)
                names += [f"{group}/{key}" for key in inner]
    return names


def is_usual_info(path: str) -> bool:
    return any(path.partition("/")[2] in own for own in _KEYS.values())


def own_marks(record: Record, keys: Keys, read: ReadConfig) -> Fields:
    """Those for which the first record has no key, since they are often written only where they are set."""
    wanted = _wanted(keys, read)
    marks: Fields = {}
    if "success" in wanted:
        marks |= _outcome(record, read)
    group = next((name for name in _GROUPS if name in record), None)
    if group is None or matches(group, read.without):
        return marks
    for role in wanted:
        with suppress(Exception):  # infos may hold anything
            marks |= _in_infos(record[group], role)
    return marks


def _outcome(record: Record, read: ReadConfig) -> Fields:
    limit = size_limit(read)
    for name in (name for name in with_infos_opened(record) if not matches(name, read.without)):
        if role_of(name) == "success":
            return marks_of_success(record, name, limit)
        if marks_failure(name) and (found := marks_of_success(record, name, limit)):
            return {"success": np.array(1.0 - np.nan_to_num(load(found["success"], limit)).max(initial=0))}
    return {}


def _wanted(keys: Keys, read: ReadConfig) -> list[str]:
    """The marks for which the file has no key of its own."""
    has_own = {
        "timed_out": "truncated" in keys or "timed_out" in keys or read.truncated,
        "success": "success" in keys or read.success,
    }
    return [role for role in _KEYS if not has_own[role]]


def _in_infos(infos: Any, role: str) -> Fields:
    """Infos are a group of arrays, or a dict for each step."""
    for key in _KEYS[role]:
        if isinstance(infos, Mapping) and key in infos:
            marks = infos[key]
            return {role: marks if isinstance(marks, LazyArray) else np.asarray(marks, float)}
        if is_dict_per_step(infos) and any(key in info for info in infos):
            return {role: np.array([info.get(key, _UNMARKED[role]) for info in infos], float)}
    return {}


def with_success(demos: Demos, fields: Fields, format: str, read: ReadConfig, notes: list[str]) -> Demos:
    if (marks := fields.get("success", fields.get("apart", {}).get("success"))) is None:
        return demos
    try:
        success = outcomes(marks, demos.episode_ends, demos.terminated)
    except InputError as error:
        if read.success:
            raise
        notes.append(f"Its marks of success are left out: {error}")
        # Some may well mark failures, which must not be imitated.
        return demos if np.all(marks == 1) else replace(demos, unread=("success",))
    if np.isnan(success).all():
        return demos
    if format in ("csv", "dataframe"):  # where a mark is often written only if it is set
        success = np.nan_to_num(success)
    return replace(demos, success=success)


def unread_marks(demos: Demos, fields: Fields, keys: Keys, source: Source) -> list[str]:
    """The key of marks that were lost on the way, or of which the absence may mean a failure."""
    names = keys.get("success", ["success"])
    if demos.success is None:
        is_lost = "success" in keys and "success" not in fields | fields.get("apart", {})
        return names if is_lost else []
    only_where_set = np.isnan(demos.success).any() and not (demos.success == 0).any()
    return names if only_where_set and source.episodic and not marks_failure(names[0]) else []

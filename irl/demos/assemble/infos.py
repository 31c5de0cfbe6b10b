"""The marks that lie in each step's `info`, or under other names than the usual: time-outs and outcomes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.protocols import SUCCESS_KEYS
from irl.demos.assemble.fields import Fields, is_dict_per_step, marks_of_success
from irl.demos.assemble.inputs import matches
from irl.demos.assemble.names import Keys, marks_failure, role_of, squashed, unused
from irl.demos.source import SIZE_CURE, LazyArray, Record, load
from irl.io.untrusted import SizeLimit

_GROUPS = {"infos", "info"}
_KEYS = {"timed_out": ("TimeLimit.truncated",), "success": SUCCESS_KEYS}
_UNMARKED = {"timed_out": 0.0, "success": np.nan}


def info_keys(names: Sequence[str], keys: Keys, read: ReadConfig) -> Keys:
    """Of marks under other names than the usual, such as a table's column info.is_success."""
    free = [name for name in unused(names, keys) if not matches(name, read.without)]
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
    for group in _GROUPS.intersection(names):
        with suppress(Exception):  # they may hold anything, and never keep a file from being read
            infos = record[group]
            inner = {**infos[0], **infos[-1]} if is_dict_per_step(infos) else infos
            if isinstance(inner, Mapping):
                names.remove(group)
                names += [f"{group}/{key}" for key in inner]
    return names


def is_usual_info(path: str) -> bool:
    return any(path.partition("/")[2] in own for own in _KEYS.values())


def own_outcome(record: Record, keys: Keys, read: ReadConfig) -> Fields:
    """An episode's mark under a name that the first episode lacks, since it is written only where set."""
    if "success" in keys or read.success:
        return {}
    limit = SizeLimit(read.max_gb, SIZE_CURE)
    for name in (name for name in with_infos_opened(record) if not matches(name, read.without)):
        if role_of(name) == "success":
            return marks_of_success(record, name, limit)
        if marks_failure(name) and (found := marks_of_success(record, name, limit)):
            return {"success": np.array(1.0 - np.nan_to_num(load(found["success"], limit)).max(initial=0))}
    return {}


def marks_in_infos(record: Record, keys: Keys, read: ReadConfig) -> Fields:
    """Infos are a group of arrays, or a dict for each step."""
    name = next((name for name in ("infos", "info") if name in record), None)
    marks: Fields = {}
    if name is None or matches(name, read.without):
        return marks
    for role in _wanted(keys, read):
        with suppress(Exception):  # they may hold anything, and never keep a file from being read
            if (found := _marks(record[name], role)) is not None:
                marks[role] = found
    return marks


def _wanted(keys: Keys, read: ReadConfig) -> list[str]:
    """The marks for which the file has no key of its own."""
    has_own = {
        "timed_out": "truncated" in keys or "timed_out" in keys or read.truncated,
        "success": "success" in keys or read.success,
    }
    return [role for role in _KEYS if not has_own[role]]


def _marks(infos: Any, role: str) -> np.ndarray | LazyArray | None:
    by_step = is_dict_per_step(infos)
    for key in _KEYS[role]:
        if isinstance(infos, Mapping) and key in infos:
            marks = infos[key]
            return marks if isinstance(marks, LazyArray) else np.asarray(marks, float)
        if by_step and any(key in info for info in infos):
            return np.array([info.get(key, _UNMARKED[role]) for info in infos], float)
    return None

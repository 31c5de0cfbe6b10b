"""A file's own marks of success. They are only a help, so odd ones never keep a file from being read."""

from dataclasses import replace

import numpy as np

from irl.config.reading import ReadConfig
from irl.demos.assemble.fields import Fields
from irl.demos.assemble.names import Keys, marks_failure
from irl.demos.dataset import Demos, outcomes
from irl.demos.source import Source
from irl.errors import InputError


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
    # In a table, a mark is often written only where it is set.
    return replace(demos, success=np.nan_to_num(success) if format in ("csv", "dataframe") else success)


def unread_marks(demos: Demos, fields: Fields, keys: Keys, source: Source) -> list[str]:
    """The key of marks that were lost on the way, or of which the absence may mean a failure."""
    names = keys.get("success", ["success"])
    if demos.success is None:
        is_lost = "success" in keys and "success" not in fields | fields.get("apart", {})
        return names if is_lost else []
    only_where_set = np.isnan(demos.success).any() and not (demos.success == 0).any()
    return names if only_where_set and source.episodic and not marks_failure(names[0]) else []

"""A file's own marks of success. They are only a help, so odd ones never keep a file from being read."""

from dataclasses import replace

import numpy as np

from irl.config.reading import ReadConfig
from irl.demos.assemble.fields import Fields
from irl.demos.dataset import Demos, outcomes
from irl.errors import InputError


def with_success(demos: Demos, fields: Fields, format: str, read: ReadConfig, notes: list[str]) -> Demos:
    if (marks := fields.get("success", fields.get("apart", {}).get("success"))) is None:
        return demos
    try:
        success = outcomes(marks, demos.episode_ends)
    except InputError as error:
        if read.success:
            raise
        notes.append(f"Its marks of success are left out: {error}")
        # With one for each episode or step, some may well mark failures, which must not be imitated.
        is_marks = np.size(marks) in (demos.episodes, demos.steps)
        return replace(demos, unread=("success",)) if is_marks else demos
    if np.isnan(success).all():
        return demos
    # In a table, a mark is often written only where it is set.
    return replace(demos, success=np.nan_to_num(success) if format in ("csv", "dataframe") else success)

"""Mends what logs with a row for each step get up to: rows out of order, and rows that are not steps."""

import numpy as np

from irl.core.trees import take
from irl.demos.boundaries import MARKS, rows_by_role, stated_ends, step_numbers
from irl.demos.dataset import flags
from irl.demos.fields import Fields
from irl.demos.source import rows_of
from irl.errors import InputError


def in_order(fields: Fields, notes: list[str]) -> Fields:
    """Envs that run side by side interleave their rows, and spreadsheets sort them."""
    ids = np.reshape(fields["episode"], -1)
    per_row = rows_by_role(fields)
    if any(rows_of(tree) != len(ids) for tree in per_row.values()):
        return fields
    if ids.dtype.kind == "f" and np.isnan(ids).any():
        raise InputError(f"Row {np.isnan(ids).argmax()} names no episode. Fill the column in.")
    steps, same = step_numbers(fields, len(ids)), ids[1:] == ids[:-1]
    together = len(np.unique(ids[np.append(True, ~same)])) == (~same).sum() + 1
    rises = np.ones(1) if steps is None else np.diff(steps)[same]
    # A value that often repeats is a coarse clock. One that seldom does is a row that was copied.
    if together and (rises >= 0).all() and not 0 < (rises == 0).sum() < len(rises) / 4:
        return fields
    if steps is None:
        raise InputError(
            "An episode's id comes back after another's, so its rows are interleaved or the id was reused. "
            "Add a step column, or pass --read.episode none to go by the end flags."
        )
    order = np.lexsort((steps, ids))
    ids, steps = ids[order], steps[order]
    if (twice := (ids[1:] == ids[:-1]) & (steps[1:] == steps[:-1])).any():
        raise InputError(
            f"Episode {ids[twice.argmax()]} has step {steps[twice.argmax()]:g} twice. Remove a row that is "
            "repeated, or if ids were reused, pass --read.episode none."
        )
    notes.append("The rows were out of order, and are sorted by episode and step.")
    return fields | take(per_row, order)


def without_final_rows(fields: Fields) -> Fields:
    """A last row with no action and no reward is the episode's final observation, and not a step."""
    rows = rows_of(fields["observations"]) or 0
    given = [fields[role] for role in ("actions", "rewards") if role in fields]
    per_row = rows_by_role(fields)
    if rows < 2 or not given or any(rows_of(tree) != rows for tree in per_row.values()):
        return fields
    blank = np.all([np.isnan(array.reshape(rows, -1)).all(axis=1) for array in given], axis=0)
    if not blank.any():
        return fields
    marks = {role: flags(fields[role], role, rows) for role in MARKS if role in fields}
    if (ends := stated_ends(fields, rows, rows)) is None:
        flagged = np.any([np.arange(rows) == rows - 1, *marks.values()], axis=0)
        last = flagged | np.append(False, flagged[:-1])
    else:
        last = np.isin(np.arange(rows), ends - 1)
    final = blank & last & np.append(False, ~blank[:-1])
    # A flag on the final observation belongs to the step that led there.
    marks = {role: flag | np.roll(flag & final, -1) for role, flag in marks.items()}
    steps = take(per_row | marks, ~final) | {"observations": fields["observations"], "final": final}
    return steps if ends is None else steps | {"ends": ends - np.cumsum(final)[ends - 1]}

"""Mends what logs with a row for each step get up to: rows out of order, and rows that are not steps."""

import numpy as np

from irl.core.trees import map_leaves, take
from irl.demos.assemble import boundaries
from irl.demos.assemble.boundaries import ASIDES, HELD, MARKS, rows_by_role
from irl.demos.assemble.fields import Fields, having
from irl.demos.assemble.jumps import resets_follow
from irl.demos.dataset import flags, numbers
from irl.demos.source import rows_of
from irl.errors import InputError

_TEXT_LIKE = ("csv", "json", "dataframe")
_FILLER_NOTE = (
    "Each episode's first action is a filler, so a row's action and reward are taken as what led to it."
)


def with_rest_apart(fields: Fields) -> Fields:
    """In a table, what does not have a value for each row is set `apart`, and goes with the episodes."""
    rows = rows_of(fields.get("observations", []))
    steps = rows_of(fields["actions"]) if "actions" in fields else rows
    apart = {role: fields[role] for role in HELD if role in fields and rows_of(fields[role]) != rows}
    if "success" in fields and rows_of(fields["success"]) != steps:
        apart["success"] = fields["success"]
    odd = {role for role in ASIDES if role in fields and not boundaries.is_column(fields[role], steps)}
    kept = {role: tree for role, tree in fields.items() if role not in odd.union(apart)}
    return kept | {"apart": apart} if apart else kept


def in_order(fields: Fields, notes: list[str]) -> Fields:
    """Envs that run side by side interleave their rows, and spreadsheets sort them."""
    ids = np.reshape(fields["episode"], -1)
    per_row = rows_by_role(fields)
    if any(rows_of(tree) != len(ids) for tree in per_row.values()):
        return fields
    if ids.dtype.kind == "f" and np.isnan(ids).any():
        raise InputError(f"Row {np.isnan(ids).argmax()} names no episode. Fill the column in.")
    steps, same = boundaries.step_numbers(fields, len(ids)), ids[1:] == ids[:-1]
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


def without_idle_id(fields: Fields) -> Fields:
    """An id that never changes may never have been advanced, so the other marks decide."""
    ids = np.reshape(fields["episode"], -1)
    if (
        (ids != ids[:1]).any()
        or len(ids) != boundaries.step_count(fields)
        or fields.keys() & {"ends", "lengths"}
    ):
        return fields
    return {role: tree for role, tree in fields.items() if role != "episode"} | {"parts": np.r_[len(ids)]}


def without_final_rows(fields: Fields, format: str, notes: list[str]) -> Fields:
    """Where each episode's final observation has a row of its own, that row is not a step."""
    rows = rows_of(fields["observations"]) or 0
    even = rows > 1 and all(rows_of(tree) == rows for tree in rows_by_role(fields).values())
    if "last" in fields:
        if even and "next_observations" not in fields:
            return _rlds_steps(fields, rows, notes)
        return {"done": fields["last"]} | fields
    if even and (final := _ends_after_fillers(fields, rows)).any():
        notes.append(_FILLER_NOTE)
        if "discount" in fields and fields.keys().isdisjoint(MARKS):
            fields = fields | {"terminated": final & (np.ravel(fields["discount"]) == 0)}
        return _without(_moved_up(fields), final)
    if even and format in _TEXT_LIKE and (final := _blank_last_rows(fields, rows)).any():
        return _without(fields, final)
    if even and "parts" in fields and (final := _autoreset_rows(fields, rows)).any():
        notes.append(
            "The row after each end flag has no reward and leads to a reset, as in Gymnasium's vector envs, "
            "so it is taken as the final observation."
        )
        return _without(fields, final)
    return fields


def _rlds_steps(fields: Fields, rows: int, notes: list[str]) -> Fields:
    final = flags(fields["last"], "is_last", rows)
    first = np.append(True, final[:-1])
    terminated = flags(fields.get("terminated"), "is_terminal", rows)
    fields = fields | {"terminated": terminated, "truncated": final & ~terminated}
    given = {role: numbers(fields[role], role) for role in ("actions", "rewards") if role in fields}
    # Dreamer has the same keys, and leaves each episode's first action empty in place of its last.
    actions = given.get("actions")
    if actions is not None and not np.nan_to_num(actions[first]).any() and actions[final].all():
        notes.append("Each first action is zero, so a row's action and reward are taken as what led to it.")
        fields = _moved_up(fields)
    elif any(np.nan_to_num(array[final]).any() for array in given.values()):
        notes.append(
            "is_last marks each final observation, as in RLDS, so the action and reward on its row are left "
            "out. If those rows are steps, pass --read.done is_last."
        )
    return _without(fields, final)


def _moved_up(fields: Fields) -> Fields:
    """With each action and reward in the row of the observation that it was taken from."""
    given = having(fields, "actions", "rewards", "intervened")
    return fields | map_leaves(lambda array: np.roll(array, -1, axis=0), given)


def _ends_after_fillers(fields: Fields, rows: int) -> np.ndarray:
    """The final observations, where each episode opens with its reset, to which no action has led.

    Its filler is NaN. In dm_env's layout, which has a `discount`, it may be zeros.
    """
    actions, rewards, nowhere = fields.get("actions"), fields.get("rewards"), np.zeros(rows, bool)
    if "next_observations" in fields or not isinstance(actions, np.ndarray) or actions.dtype.kind != "f":
        return nowhere
    actions = actions.reshape(rows, -1)
    if np.nan_to_num(actions[0]).any():
        return nowhere
    ends = np.append(boundaries.marked_ends(fields, rows, rows, None), rows)
    first = np.isin(np.arange(rows), np.append(0, ends[:-1]))
    filled = np.isnan(actions).all(axis=1)
    if isinstance(rewards, np.ndarray) and rewards.size == rows and rewards.dtype.kind == "f":
        unpaid = np.isnan(rewards.ravel()) | ((rewards.ravel() == 0) & ("discount" in fields))
        filled |= first & unpaid & ~actions.any(axis=1)
    if not np.array_equal(filled, first) or (np.diff(ends, prepend=0) < 2).all():
        return nowhere
    return np.roll(first, -1)


def _blank_last_rows(fields: Fields, rows: int) -> np.ndarray:
    """Those that end an episode, and have no action and no reward."""
    given = [fields[role] for role in ("actions", "rewards") if role in fields]
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in given):
        return np.zeros(rows, bool)
    blank = np.all([np.isnan(array.reshape(rows, -1)).all(axis=1) for array in given], axis=0)
    if not given or not blank.any():
        return np.zeros(rows, bool)
    if (ends := boundaries.stated_ends(fields, rows, rows)) is None or "parts" in fields:
        flagged = boundaries.flagged(fields, rows)
        last = flagged | np.append(False, flagged[:-1]) | (np.arange(rows) == rows - 1)
    else:
        last = np.isin(np.arange(rows), ends - 1)
    return blank & last & np.append(False, ~blank[:-1])


def _autoreset_rows(fields: Fields, rows: int) -> np.ndarray:
    after = boundaries.lone_flags(fields, rows)
    inside = np.setdiff1d(after, fields["parts"] - 1)
    unrewarded = "rewards" in fields and not np.any(fields["rewards"][after])
    found = len(inside) and unrewarded and resets_follow(fields["observations"], inside)
    return np.isin(np.arange(rows), after if found else [])


def _without(fields: Fields, final: np.ndarray) -> Fields:
    rows = len(final)
    # A flag on the final observation belongs to the step that led there.
    marks = {role: flags(fields[role], role, rows) for role in (*MARKS, "timed_out") if role in fields}
    marks = {role: flag | np.append((flag & final)[1:], False) for role, flag in marks.items()}
    if np.size(fields.get("success", ())) == rows:
        success = np.ravel(fields["success"]).astype(float)
        leads_to_final = np.append(final[1:], False)
        marks["success"] = np.where(leads_to_final, np.fmax(success, np.roll(success, -1)), success)
    steps = take(rows_by_role(fields) | marks, ~final)
    steps |= {"observations": fields["observations"], "final": final}
    role = "parts" if "parts" in fields else "ends"
    ends = fields["parts"] if "parts" in fields else boundaries.stated_ends(fields, rows, rows)
    steps |= {role: fields[role] for role in fields.keys() & {"apart"}}
    return steps if ends is None else steps | {role: ends - np.cumsum(final)[ends - 1]}

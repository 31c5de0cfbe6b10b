"""Where episodes end, in rows that run end to end."""

import numpy as np

from irl.core.trees import Tree
from irl.demos.assemble.fields import Fields
from irl.demos.dataset import flags
from irl.demos.source import LazyArray, rows_of
from irl.errors import InputError

MARKS = ("terminated", "truncated", "done")
PER_STEP = ("observations", "next_observations", "actions", "rewards", *MARKS, "has_successor", "intervened")
LABELS = ("episode", "step", "starts", "last", "success")  # the other marks that a step may have
HELD = ("goal", "task")  # given for each step, for each episode, or once
ASIDES = ("time", "timed_out", "discount")  # only a help, so they count only with a value for each step


def rows_by_role(fields: Fields) -> Fields:
    """Without the fields that have a value for each episode."""
    return {role: tree for role, tree in fields.items() if role not in ("ends", "lengths", "parts", "apart")}


def is_column(tree: Tree, *rows: int | None) -> bool:
    """Whether it is one array of numbers or times, with a single value in each of so many rows."""
    is_array = isinstance(tree, np.ndarray | LazyArray) and tree.dtype.kind in "biufmM"
    return is_array and rows_of(tree) in rows and tree.shape[1:] in ((), (1,))


def step_count(fields: Fields) -> int:
    """Steps count actions, or what else there is one of for each."""
    roles = ("actions", "rewards", "next_observations", *MARKS, "observations")
    counts = (rows_of(fields[role]) for role in roles if role in fields)
    return next((count for count in counts if count is not None), 0)


def stated_ends(fields: Fields, rows: int, total: int) -> np.ndarray | None:
    """One past each episode's last row, where the file lays its episodes out. It has `total` rows."""
    if "parts" in fields:
        ends = _ends_in_parts(fields, rows)
    elif "ends" in fields or "lengths" in fields:
        role = "ends" if "ends" in fields else "lengths"
        given = np.ravel(fields[role])
        ends = given if role == "ends" else np.cumsum(given)
        if given.dtype.kind not in "iuf" or (ends % 1).any() or ((ends < 0) | (ends > total)).any():
            raise InputError(f"The episodes' {role} must be whole numbers that fit its {total} rows.")
    elif "episode" in fields:
        ids = np.reshape(fields["episode"], -1)
        if len(ids) != rows:
            raise InputError(f"There are {len(ids)} episode ids for {rows} steps.")
        ends = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    elif "starts" in fields and (starts := flags(fields["starts"], "episode_starts", rows)).any():
        ends = np.flatnonzero(starts)
    elif (count := step_numbers(fields, rows)) is not None and (falls := count[1:] < count[:-1]).any():
        ends = np.union1d(np.flatnonzero(falls | (count[1:] == count.min())) + 1, _flagged_ends(fields, rows))
    else:
        return None
    return np.union1d(ends[(ends > 0) & (ends < rows)], [rows]).astype(np.int64)


def _ends_in_parts(fields: Fields, rows: int) -> np.ndarray:
    """A list's item or a stack's row ends an episode, and its own marks may end others inside it."""
    found = [fields["parts"], lone_flags(fields, rows)]
    found.append(np.flatnonzero(flags(fields.get("starts"), "episode_starts", rows)))
    count = step_numbers(fields, rows)
    if count is not None:
        falls = np.flatnonzero(np.diff(count) < 0)
        if len(falls) <= rows / 2:  # or else it counts down
            found.append(falls + 1)
    return np.concatenate(found)


def flagged(fields: Fields, rows: int, roles: tuple[str, ...] = MARKS) -> np.ndarray:
    """For each row, whether any of these flags is set."""
    return np.any([flags(fields.get(role), role, rows) for role in roles], axis=0)


def lone_flags(fields: Fields, rows: int) -> np.ndarray:
    """One past each end flag inside a part. A flag that stays on marks success, and no reset."""
    ended = flagged(fields, rows)
    inside = ~np.isin(np.arange(rows), fields["parts"] - 1)
    stays = ended & np.roll(ended, -1) & inside
    return np.flatnonzero(ended & inside & ~stays & ~np.roll(stays, 1)) + 1


def step_numbers(fields: Fields, rows: int) -> np.ndarray | None:
    """A counter is only a help, so one that is not a number for each row is passed over."""
    given = fields.get("step")
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "iuf" or given.size != rows:
        return None
    return given.astype(float).ravel() if np.isfinite(given).all() else None


def marked_ends(fields: Fields, rows: int, total: int, horizon: int | None) -> np.ndarray:
    """The ends that the marks give, before the last row."""
    ends = stated_ends(fields, rows, total)
    if ends is None:
        ends = _flagged_ends(fields, rows)
    return within_horizon(ends, horizon)[:-1]


def _flagged_ends(fields: Fields, rows: int) -> np.ndarray:
    return np.union1d(np.flatnonzero(flagged(fields, rows, (*MARKS, "timed_out"))) + 1, [rows])


def cut_off(ends: np.ndarray, ended: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """The ends without a flag where the recording stopped, too early for a time limit.

    `tails` are the ends of the parts that it was saved in.
    """
    lengths, has_flag = np.diff(ends, prepend=0), ended[ends - 1]
    short, is_tail = lengths < lengths.max(), np.isin(ends, tails)
    stopped = is_tail & (np.append(False, ~is_tail[:-1]) | (ends == ends[-1]))  # and not a part's only one
    if (has_flag & ~short).sum() > 1:  # the flags mark the time limit too
        stopped[:] = True
    elif not has_flag.any() and (len(ends) < 3 or (short & ~stopped).any()):  # and no limit shows
        stopped[:] = False
    return ends[stopped & short & ~has_flag]


def within_horizon(ends: np.ndarray, horizon: int | None) -> np.ndarray:
    """With a further end wherever an episode reaches the horizon."""
    lengths = np.diff(ends, prepend=0)
    if horizon is None or lengths.max() <= horizon:
        return ends
    spans = zip((ends - lengths)[lengths > horizon], ends[lengths > horizon], strict=True)
    further = [np.arange(start + horizon, end, horizon) for start, end in spans]
    return np.union1d(ends, np.concatenate(further))

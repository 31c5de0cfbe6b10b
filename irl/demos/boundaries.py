"""Where episodes end, in rows that run end to end."""

import numpy as np

from irl.core.trees import Tree, named_leaves
from irl.demos.dataset import flags
from irl.demos.fields import Fields
from irl.demos.source import rows_of
from irl.errors import InputError

MARKS = ("terminated", "truncated", "done")
PER_STEP = ("observations", "next_observations", "actions", "rewards", *MARKS, "has_successor")

# A reset must move the observation this many times further than any ordinary step does.
JUMP_RATIO = 2.0


def rows_by_role(fields: Fields) -> Fields:
    """Without the fields that have a value for each episode."""
    return {role: tree for role, tree in fields.items() if role not in ("ends", "lengths")}


def step_count(fields: Fields) -> int:
    """Steps count actions, or what else there is one of for each."""
    roles = ("actions", "rewards", "next_observations", *MARKS, "observations")
    counts = (rows_of(fields[role]) for role in roles if role in fields)
    return next((count for count in counts if count is not None), 0)


def stated_ends(fields: Fields, rows: int, total: int) -> np.ndarray | None:
    """One past each episode's last row, where the file lays its episodes out. It has `total` rows."""
    if "ends" in fields or "lengths" in fields:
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
    flagged = [np.flatnonzero(flags(fields[role], role, rows)) + 1 for role in MARKS if role in fields]
    return np.unique(np.concatenate([*flagged, [rows]]))


def within_horizon(ends: np.ndarray, horizon: int | None) -> np.ndarray:
    """With a further end wherever an episode reaches the horizon."""
    lengths = np.diff(ends, prepend=0)
    if horizon is None or lengths.max() <= horizon:
        return ends
    spans = zip((ends - lengths)[lengths > horizon], ends[lengths > horizon], strict=True)
    return np.union1d(
        ends, np.concatenate([np.arange(start + horizon, end, horizon) for start, end in spans])
    )


def move_sizes(before: Tree, after: Tree) -> np.ndarray:
    """For each row, its largest change in a column, as a multiple of that column's usual change."""
    sizes = []
    for (_, ours), (_, theirs) in zip(named_leaves(before, ""), named_leaves(after, ""), strict=True):
        change = np.nan_to_num(np.abs(np.subtract(theirs, ours, dtype=np.float32))).reshape(len(ours), -1)
        usual = np.quantile(change[:: len(change) // 100_000 + 1], 0.9, axis=0)
        sizes.append((change / (usual + 1e-6)).max(axis=1, initial=0))
    return np.max(sizes, axis=0)


def jumps(sizes: np.ndarray) -> np.ndarray:
    """The rows above the widest gap among the largest moves, if that gap is a clear one."""
    largest = np.sort(sizes)[::-1][: len(sizes) // 4 + 2].clip(min=1)
    gaps = largest[:-1] / largest[1:]
    if not (gaps >= JUMP_RATIO).any():
        return np.empty(0, np.int64)
    return np.flatnonzero(sizes >= largest[np.nanargmax(gaps)])

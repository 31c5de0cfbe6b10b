"""From rows by role to `Demos`: the episodes, how each ended, and which steps have a successor."""

from dataclasses import replace

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, take
from irl.demos import boundaries, tables
from irl.demos.boundaries import MARKS
from irl.demos.dataset import Demos, differ, flags, numbers, successors_of
from irl.demos.fields import Fields
from irl.demos.source import Source, rows_of
from irl.errors import InputError

_NONE = np.empty(0, np.int64)


def split_episodes(fields: Fields, source: Source, read: ReadConfig, notes: list[str]) -> Demos:
    """What had to be assumed is added to `notes`."""
    if not rows_of(numbers(fields.get("observations", []), "observations")):
        raise InputError("There are no steps: observations is empty.")
    if "episode" in fields:
        fields = tables.in_order(fields, notes)
    if source.format == "csv":
        fields = tables.without_final_rows(fields)

    steps = _steps(fields)
    stated = boundaries.stated_ends(fields, steps, steps)
    terminated, truncated = _end_flags(fields, steps, stated, notes)
    ends = np.union1d(np.flatnonzero(terminated | truncated) + 1, [steps]) if stated is None else stated
    marked = stated is not None or bool((terminated | truncated).any())
    found = _unmarked_ends(fields, steps, read, notes) if stated is None else _NONE
    # A flat file's flags are its word, even if they never fire.
    trusted = source.format == "flat" and not fields.keys().isdisjoint(MARKS)
    if not (marked or len(found) or read.horizon or trusted or source.whole):
        raise _no_boundaries(steps, read)
    ends = boundaries.within_horizon(np.union1d(ends, found), read.horizon)

    unflagged = ends[~(terminated | truncated)[ends - 1]]
    if "truncated" not in fields:
        # The last rows may be a tail that was still running, unless the file has no flags to tell by.
        whole = source.whole or stated is not None or not (marked or trusted or read.horizon)
        truncated[(unflagged if whole else unflagged[unflagged < steps]) - 1] = True
        if fields.keys().isdisjoint(MARKS):
            notes.append(
                "Nothing says how episodes ended, so each is taken as cut off, and none as terminal."
            )

    observations, successors, has_successor = _successors(fields, steps, ends, notes)
    demos = Demos.from_arrays(
        observations,
        actions=fields.get("actions"),
        rewards=fields.get("rewards"),
        next_observations=successors,
        terminated=terminated,
        truncated=truncated,
        episode_ends=ends,
    )
    demos = replace(demos, has_successor=has_successor)
    if "next_observations" in fields and "has_successor" not in fields:
        demos = _without_resets(demos, notes)
    return demos.timed_out_at(read.horizon, notes) if read.horizon else demos


def _steps(fields: Fields) -> int:
    """The observations' rows, unless everything else has fewer, as it does beside final observations."""
    rows, fewer = rows_of(fields["observations"]) or 0, boundaries.step_count(fields)
    others = {rows_of(fields[role]) for role in ("actions", "rewards", *MARKS) if role in fields}
    return fewer if 0 < fewer < rows and rows not in others else rows


def _end_flags(
    fields: Fields, steps: int, ends: np.ndarray | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    def flag(role: str) -> np.ndarray:
        if ends is None or role not in fields or not rows_of(fields[role]) == len(ends) != steps:
            return flags(fields.get(role), role, steps)
        return np.isin(np.arange(steps), ends[flags(fields[role], role, len(ends))] - 1)  # one an episode

    terminated, truncated, done = map(flag, MARKS)
    if "terminated" in fields:
        truncated |= done & ~terminated
    else:
        terminated = done & ~truncated
    if ends is not None:
        early = terminated | truncated
        early[ends - 1] = False
        if early.any():
            notes.append(
                f"{early.sum()} end flags are set before their episode's last step, and are ignored."
            )
            terminated, truncated = terminated & ~early, truncated & ~early
    return terminated, truncated


def _unmarked_ends(fields: Fields, steps: int, read: ReadConfig, notes: list[str]) -> np.ndarray:
    """The ends that only the observations show."""
    observations, successors = fields["observations"], fields.get("next_observations")
    if steps < 2 or rows_of(observations) != steps:
        return _NONE
    earlier, later = (take(numbers(observations, "observations", steps), rows) for rows in np.s_[:-1, 1:])
    if successors is not None and "truncated" not in fields and not read.horizon:
        broken = differ(take(successors_of(observations, successors, steps), np.s_[:-1]), later)
        unflagged = broken & ~np.any([flags(fields.get(role), role, steps)[:-1] for role in MARKS], axis=0)
        # Where most rows break, they were shuffled or thinned out, and a break means nothing.
        if unflagged.any() and broken.mean() < 0.5:
            notes.append(
                f"{unflagged.sum()} steps without an end flag do not lead to the next row, "
                "and are taken as time-outs."
            )
            return np.flatnonzero(unflagged) + 1
    if not read.split_at_jumps:
        return _NONE
    found = boundaries.jumps(boundaries.move_sizes(earlier, later)) + 1
    notes.append(f"Episodes are split at {len(found)} jumps in the observations. Check their lengths.")
    return found


def _no_boundaries(steps: int, read: ReadConfig) -> InputError:
    by_jumps = ", and no jump stands out" if read.split_at_jumps else ""
    return InputError(
        f"The episode boundaries are missing: it has no flags or ids to mark where episodes end{by_jumps}. "
        f"Give their length with --read.horizon N ({steps} for one episode)"
        + ("" if read.split_at_jumps else ", or split where the observations jump with --read.split-at-jumps")
        + ", or name a key with --read.episode or --read.terminated."
    )


def _successors(
    fields: Fields, steps: int, ends: np.ndarray, notes: list[str]
) -> tuple[Tree, Tree, np.ndarray]:
    """Observations, next observations, and where those are real."""
    observed = fields["observations"]
    rows = rows_of(observed) or 0
    numbers(observed, "observations", rows)
    if "final" in fields:
        final = fields["final"]
    elif rows in (steps, steps + len(ends)):
        final = np.zeros(rows, bool)
        final[ends + np.arange(len(ends)) if rows > steps else []] = True
    else:
        raise InputError(
            f"There are {rows} observations for {steps} steps in {len(ends)} episodes; "
            f"expected {steps}, or {steps + len(ends)} with each episode's final one."
        )
    at = np.flatnonzero(~final)
    observations = take(observed, at) if rows > steps else observed
    if "next_observations" in fields:
        real = flags(fields.get("has_successor", np.ones(steps, bool)), "has_successor", steps)
        return observations, fields["next_observations"], real

    real = np.ones(steps, bool)
    real[ends - 1] = np.append(final, False)[at[ends - 1] + 1]
    if (count := boundaries.step_numbers(fields, steps)) is not None and steps > 1:
        gaps = np.append(np.diff(count) > 1, False) & real
        gaps[ends - 1] = False
        if gaps.any() and np.median(np.diff(count)) == 1:
            notes.append(f"Steps are missing after {gaps.sum()} rows, which so have no next observation.")
            real &= ~gaps
    return observations, take(observed, at + real), real


def _without_resets(demos: Demos, notes: list[str]) -> Demos:
    """Some recorders chain their rows across a reset, so one row beside each boundary is no transition."""
    starts = demos.episode_ends[:-1]
    before, after = demos.observations, demos.next_observations
    chained = starts[~differ(take(after, starts - 1), take(before, starts))]
    if len(chained) <= len(starts) / 2:
        return demos
    sizes = boundaries.move_sizes(before, after)
    crossing = max((chained, chained - 1), key=lambda rows: np.median(sizes[rows]))
    if np.median(sizes[crossing]) < boundaries.JUMP_RATIO * max(np.quantile(sizes, 0.75), 1):
        return demos
    which = "first" if crossing is chained else "last"
    notes.append(
        f"The {which} row of {len(crossing)} episodes crosses a reset, so it has no next observation."
    )
    real = demos.has_successor.copy()
    real[crossing] = False
    return replace(demos, has_successor=real)

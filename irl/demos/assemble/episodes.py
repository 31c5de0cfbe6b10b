"""From rows by role to `Demos`: the episodes, how each ended, and which steps have a successor."""

from dataclasses import replace

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.demos.assemble import boundaries, clocks, inputs, jumps, tables
from irl.demos.assemble.boundaries import MARKS
from irl.demos.assemble.fields import Fields
from irl.demos.assemble.marks import with_success
from irl.demos.dataset import Demos, differ, flags, numbers, successors_of
from irl.demos.source import EPISODE_FORMATS, EpisodeDoubt, Source, rows_of, shape_of
from irl.demos.successors import Successors
from irl.errors import InputError

_NONE = np.empty(0, np.int64)
_NO_RESETS = "If those are no resets, pass --read.split-at-jumps false."


class NoBoundaries(InputError):
    """Nothing marks the episodes of steps that have no rewards, and of which cloning needs no more."""


def split_episodes(
    fields: Fields, source: Source, read: ReadConfig, notes: list[str]
) -> tuple[Demos, Fields]:
    """The demos, and the fields with their rows as those have them. What was assumed is added to `notes`."""
    observed = fields.get("observations", [])
    if not rows_of(numbers(observed, "observations", rows_of(observed))):
        raise InputError("There are no steps: observations is empty.")
    if "episode" in fields:
        fields = tables.without_idle_id(tables.in_order(fields, notes))
    fields = tables.without_final_rows(fields, source.format, notes)

    chained, lone = inputs.parts_without_successors(fields)
    demos = _episodes(chained, source, read, notes)
    if lone:
        demos = inputs.with_following_rows(demos, numbers(lone, "observations", demos.steps), held=False)
    return demos, fields


def _episodes(fields: Fields, source: Source, read: ReadConfig, notes: list[str]) -> Demos:
    steps = _steps(fields)
    stated = boundaries.stated_ends(fields, steps, steps)
    terminated, truncated = _end_flags(fields, steps, stated, notes)
    flagged = terminated | truncated
    ends = np.union1d(np.flatnonzero(flagged) + 1, [steps]) if stated is None else stated
    marked = stated is not None or bool(flagged.any())
    laid_out = stated is not None and ("parts" not in fields or "step" in fields)
    # An item or a file is only guessed to be one episode, and terminations alone mark no time-out.
    guessed = source.whole or "parts" in fields or ("terminated" in fields and "done" not in fields)
    found = _observed_ends(fields, ends, read, notes, laid_out=laid_out, guessed=guessed)
    # A flat file's flags are its word, even if they never fire.
    trusted = source.format == "flat" and not fields.keys().isdisjoint(MARKS)
    if not (marked or len(found) or read.horizon or trusted or source.whole):
        if read.pairs:
            return _pairs(fields, notes)
        raise _no_boundaries(fields, steps, read)
    ends = boundaries.within_horizon(np.union1d(ends, found), read.horizon)

    if len(early := np.setdiff1d(np.flatnonzero(flagged), ends - 1)):
        cure = "--read.episode none" if "episode" in fields else "--read.split-at-jumps"
        note = (
            f"{len(early)} end flags are set before their episode's last step, and are ignored. "
            f"If they mark resets, pass {cure}."
        )
        if read.split_at_jumps is None and np.isin(_suspected_resets(fields, steps, ends), early + 1).any():
            note = EpisodeDoubt(f"{note} The observations jump after some. {_NO_RESETS}")
        notes.append(note)
        terminated[early] = truncated[early] = False

    unflagged = ends[~flagged[ends - 1]]
    if "truncated" not in fields:
        # The last rows may be a tail that was still running, unless the file has no flags to tell by.
        whole = source.whole or stated is not None or not (marked or trusted or read.horizon)
        truncated[(unflagged if whole else unflagged[unflagged < steps]) - 1] = True
        if source.format not in EPISODE_FORMATS:
            truncated[boundaries.cut_off(ends, flagged, fields.get("parts", ends[-1:])) - 1] = False
        if fields.keys().isdisjoint(MARKS):
            notes.append(
                "Nothing says how episodes ended, so each is taken as cut off, and none as terminal."
            )

    observations, successors, has_successor = _successors(fields, steps, ends, notes)
    demos = Demos.from_arrays(
        observations,
        actions=fields.get("actions"),
        rewards=fields.get("rewards"),
        next_observations=fields.get("next_observations", observations),
        terminated=terminated,
        truncated=truncated,
        episode_ends=ends,
        intervened=fields.get("intervened"),
    )
    demos = replace(demos, next_observations=successors, has_successor=has_successor)
    demos = with_success(demos, fields, source.format, read, notes)
    if "next_observations" in fields and "has_successor" not in fields:
        demos = _without_resets(demos, notes)
    return demos.timed_out_at(read.horizon, notes) if read.horizon else demos


def _pairs(fields: Fields, notes: list[str]) -> Demos:
    """One stretch of rows, none of which leads to the next. Rewards would give it a return, so they go."""
    notes.append(
        "Nothing marks episodes, so the rows are taken as unrelated pairs, which only cloning can use."
    )
    observations = fields["observations"]
    given = {role: fields.get(role) for role in ("actions", "intervened")}
    demos = Demos.from_arrays(observations, next_observations=observations, **given)
    # Marks of success judge episodes, and rows that they call failed must not be imitated unasked.
    unread = ("success",) if "success" in fields and not np.all(fields["success"] == 1) else ()
    return replace(demos, has_successor=np.zeros(demos.steps, bool), unread=unread)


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
    timed_out = flag("timed_out")  # Gym sets `done` too
    terminated, truncated = terminated & ~timed_out, truncated | timed_out
    if "parts" in fields and len(inner := boundaries.lone_flags(fields, steps)):
        off = " ".join(f"--read.{role} none" for role in MARKS if flag(role)[inner - 1].any())
        notes.append(
            f"{len(inner)} end flags split what is laid out as one episode. If they mark no resets, "
            f"pass {off}."
        )
    return terminated, truncated


def _observed_ends(
    fields: Fields, ends: np.ndarray, read: ReadConfig, notes: list[str], laid_out: bool, guessed: bool
) -> np.ndarray:
    """The further ends that only the observations show.

    Unless a split is asked for, they count only where no ids or counters have `laid_out` the episodes.
    Jumps raise a doubt where the episodes are only `guessed`.
    """
    steps, is_open = int(ends[-1]), not (laid_out or read.horizon)
    found = _broken_chains(fields, steps, ends, notes) if is_open else _NONE
    if read.split_at_jumps:
        return np.union1d(found, _split_at_jumps(fields, steps, np.union1d(ends, found), notes))
    is_unmarked = fields.keys().isdisjoint(("next_observations", "truncated", "starts"))
    is_unsettled = is_open and guessed and is_unmarked and read.split_at_jumps is None
    if is_unsettled and len(suspects := _suspected_resets(fields, steps, ends)):
        doubt = (
            f"The observations jump at {len(suspects)} places inside episodes, first into row {suspects[0]}. "
            f"If those are resets, pass --read.split-at-jumps. {_NO_RESETS}"
        )
        notes.append(EpisodeDoubt(doubt))
    return found


def _observed_at_steps(fields: Fields, steps: int) -> Tree | None:
    """None where final observations lie among them unmarked, or there is no move to judge."""
    observed = fields["observations"]
    if "final" in fields and fields["final"].any():
        observed = take(observed, ~fields["final"])
    return observed if rows_of(observed) == steps > 1 else None


def _broken_chains(fields: Fields, steps: int, ends: np.ndarray, notes: list[str]) -> np.ndarray:
    """The further ends that next observations show, in a file with no flag for time-outs."""
    if "next_observations" not in fields or "truncated" in fields:
        return _NONE
    if (observed := _observed_at_steps(fields, steps)) is None:
        return _NONE
    successors = successors_of(observed, fields["next_observations"], steps)
    broken = differ(take(successors, np.s_[:-1]), take(observed, np.s_[1:]))
    found = np.setdiff1d(np.flatnonzero(broken) + 1, ends)
    # Where most rows break, they were shuffled or thinned out, and a break means nothing.
    if not len(found) or broken.mean() >= 0.5:
        return _NONE
    notes.append(
        f"{len(found)} steps without an end flag do not lead to the next row, and are taken as time-outs."
    )
    return found


def _split_at_jumps(fields: Fields, steps: int, ends: np.ndarray, notes: list[str]) -> np.ndarray:
    if (observed := _observed_at_steps(fields, steps)) is None:
        doubt = (
            "--read.split-at-jumps needs one observation for each step. Drop it, or give --read.horizon N."
        )
        notes.append(EpisodeDoubt(doubt))
        return _NONE
    found, collisions = jumps.resets(observed, np.append(0, ends[:-1]), expected=True)
    others = f" {collisions} more land where no episode starts, as collisions do." if collisions else ""
    notes.append(f"Episodes are split at {len(found)} jumps in the observations.{others} Check the lengths.")
    return found


def _suspected_resets(fields: Fields, steps: int, ends: np.ndarray) -> np.ndarray:
    observed = _observed_at_steps(fields, steps)
    if observed is None or any(leaf.ndim > 2 for _, leaf in named_leaves(observed, "")):
        return _NONE
    return jumps.resets(observed, np.append(0, ends[:-1]))[0]


def _no_boundaries(fields: Fields, steps: int, read: ReadConfig) -> InputError:
    by_jumps = ", and no jump stands out" if read.split_at_jumps else ""
    shape = shape_of(fields["observations"])
    stack = (
        f"If the shape {shape} is (episodes, steps, ...), pass --read.first-axis episodes, or for "
        "(steps, envs, ...) --read.first-axis steps. Otherwise give"
    )
    # Rewards are summed over episodes for the score, and a stack's rows may well be episodes.
    acted = "actions" in fields and len(shape_of(fields["actions"])) < 3
    bare = acted and "rewards" not in fields
    return (NoBoundaries if bare else InputError)(
        f"The episode boundaries are missing: it has no flags or ids to mark where episodes end{by_jumps}. "
        f"{stack if len(shape) > 2 else 'Give'} their length with --read.horizon N ({steps} for one episode)"
        + ("" if read.split_at_jumps else ", or split where the observations jump with --read.split-at-jumps")
        + ", or name a key with --read.episode or --read.terminated."
        + (" Cloning needs no episodes, and can take the rows with --read.pairs." if acted else "")
    )


def _successors(
    fields: Fields, steps: int, ends: np.ndarray, notes: list[str]
) -> tuple[Tree, Tree, np.ndarray]:
    """Observations, next observations, and where those are real."""
    observed = fields["observations"]
    rows = rows_of(observed) or 0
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
    at = np.flatnonzero(~final) if rows > steps else None
    observations = observed if at is None else take(observed, at)
    if "next_observations" in fields:
        real = flags(fields.get("has_successor", np.ones(steps, bool)), "has_successor", steps)
        return observations, fields["next_observations"], real

    real = np.ones(steps, bool)
    real[ends - 1] = False if at is None else np.append(final, False)[at[ends - 1] + 1]
    if (gaps := clocks.gaps(fields, steps, ends) & real).any():
        notes.append(f"Steps are missing after {gaps.sum()} rows, which so have no next observation.")
        real &= ~gaps
    breaks = np.union1d(ends - 1, np.flatnonzero(~real))
    if at is not None:
        breaks = np.union1d(breaks, np.flatnonzero(np.diff(at) > 1))
    after = take(observed, (breaks if at is None else at[breaks]) + real[breaks])
    successors = map_leaves(lambda own, last: Successors(own, breaks, last), observations, after)
    return observations, successors, real


def _without_resets(demos: Demos, notes: list[str]) -> Demos:
    """Some recorders chain their rows across a reset, so one row beside each boundary is no transition."""
    starts = demos.episode_ends[:-1]
    before, after = demos.observations, demos.next_observations
    chained = starts[~differ(take(after, starts - 1), take(before, starts))]
    if len(chained) <= len(starts) / 2:
        return demos
    sizes = jumps.move_sizes(before, after)
    crossing = max((chained, chained - 1), key=lambda rows: np.median(sizes[rows]))
    if np.median(sizes[crossing]) < jumps.JUMP_RATIO * max(np.quantile(sizes, 0.75), 1):
        return demos
    which = "first" if crossing is chained else "last"
    notes.append(
        f"The {which} row of {len(crossing)} episodes crosses a reset, so it has no next observation."
    )
    real = demos.has_successor.copy()
    real[crossing] = False
    return replace(demos, has_successor=real)

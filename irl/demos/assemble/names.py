"""Which key or column of a file plays which role."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from irl.config.reading import ReadConfig
from irl.demos.source import LazyArray, Record, listed, natural_order
from irl.errors import InputError

# Where a file has two names of one role, the earlier wins. Case and punctuation do not count.
ALIASES = {
    "observations": "observations observation obs obses observation.state states state ob s",
    "next_observations": "next_observations next_observation next_obs next_obses next_states next_state "
    "obs_next new_obs new_state next_ob next_s",
    "actions": "actions action acts act acs a",
    "rewards": "rewards reward rews rew next.reward r",
    "terminated": "terminated terminals terminal terminations termination terminateds is_terminal "
    "is_terminated next.terminated",
    "truncated": "truncated timeouts timeout truncations truncation truncateds is_truncated "
    "TimeLimit.truncated next.truncated",
    "done": "dones done next.done episode_terminals",  # either of those two
    "last": "is_last",  # the row of an episode's final observation
    "has_successor": "has_successor",
    "intervened": "intervened is_intervention complementary_info.is_intervention",
    "success": "success is_success next.success successes successful succeeded is_successful "
    "episode_success task_success",
    "episode": "episode episode_id episode_index episode_idx episode_number eps_id ep trajectory "
    "trajectory_id traj traj_id",
    "step": "step frame_index step_index timestep t",
    "starts": "episode_starts episode_start is_first",
    "ends": "episode_ends",
    "lengths": "lengths episode_lengths",
}
VECTORS = ("observations", "next_observations", "actions")
_OTHER_BOUNDARIES = ("done", "episode", "step", "starts", "ends", "lengths")

REMEMBERED_NAMES = 1024  # each is asked about for every role, and again in every pooled file

Keys = dict[str, list[str]]  # for each role that the file has, the keys to join


class OtherNames(InputError):
    """The file does not have the observations that the user named."""


@lru_cache(REMEMBERED_NAMES)
def squashed(name: str) -> str:
    """Without case, punctuation, or a unit in brackets."""
    return re.sub(r"[\W_]+", "", _without_unit(name)).casefold()


def unit_of(name: str) -> str:
    return name.removeprefix(_without_unit(name)).strip(" ()[]").casefold()


def _without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[]\d*[^\d)\]][^)\]]*[)\]]$", "", name)


_ALIASES = {role: [squashed(alias) for alias in aliases.split()] for role, aliases in ALIASES.items()}


def find_keys(names: Sequence[str], read: ReadConfig, flat: Record | None = None) -> Keys:
    """What the user named comes first, then the names that other tools use.

    A `flat` file with D4RL's own names may hold anything else beside them.
    """
    settled = flat if "observations" in names and ("terminals" in names or "timeouts" in names) else None
    keys = {role: _named(role, patterns, names) for role, patterns in asked_names(read).items()}
    if "observations" in keys and "next_observations" not in keys:
        keys["next_observations"] = successor_names(keys["observations"], names)
    taken = {name for found in keys.values() for name in found}
    free = [name for name in names if name not in taken and not _is_nested(name, names)]
    free = [name for name in free if not (settled and _only_looks_like_a_mark(name, settled))]
    keys |= {role: _usual(role, free) for role in ALIASES if role not in keys}
    for role in () if settled else ("observations", "actions"):
        if not keys[role] and not getattr(read, role):
            _refuse_unordered(role, free)
    if not keys["observations"]:
        raise InputError(
            f"Nothing in it is named as observations. It holds: {listed(names)}. "
            "Name them, in the env's order, with --read.observations NAME..."
        )
    return {role: keys[role] for role in ALIASES if keys[role]}


def role_of(name: str) -> str | None:
    """The role that a name suggests, with or without a number at its end."""
    stems = (squashed(name), _numbered(name)[0])
    return next((role for role, aliases in _ALIASES.items() if not set(stems).isdisjoint(aliases)), None)


def marks_failure(name: str) -> bool:
    return bool(re.fullmatch(r"(infos?)?(is|has|episode|task)?fail(ed|s|ures?)?", squashed(name)))


def unused(names: Iterable[str], keys: Keys) -> list[str]:
    used = {part for found in keys.values() for key in found for part in (key, key.partition("/")[0])}
    return [name for name in names if name not in used]


def _only_looks_like_a_mark(name: str, flat: Record) -> bool:
    """Without `timeouts`, another key may be all that marks them, if it has the form of a mark."""
    if (role := role_of(name)) not in _OTHER_BOUNDARIES:
        return False
    if "timeouts" in flat or role == "step" or not isinstance(mark := flat[name], LazyArray):
        return True
    if role in ("ends", "lengths"):
        return mark.dtype.kind not in "iu" or len(mark.shape) != 1
    rows = getattr(flat.get("terminals"), "shape", ())[:1]
    return mark.dtype.kind not in "biuf" or mark.shape not in (rows, (*rows, 1))


def asked_names(read: ReadConfig) -> dict[str, tuple[str, ...]]:
    """The names that the user gave, by role."""
    asked = {role: value for role in ALIASES if (value := getattr(read, role, None))}
    return {role: (value,) if isinstance(value, str) else value for role, value in asked.items()}


def _named(role: str, patterns: tuple[str, ...], names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for pattern in () if patterns == ("none",) else patterns:
        wanted = pattern.casefold()
        matches = (
            [name for name in names if name == pattern]
            or [name for name in names if wanted in (name.casefold(), _without_unit(name).casefold())]
            or [name for name in names if fnmatchcase(name.casefold(), wanted)]
        )
        if not matches:
            raise (OtherNames if role == "observations" and not found else InputError)(
                f"--read.{role.replace('_', '-')} names {pattern!r}, which is not there. "
                f"It holds: {listed(names, 40)}."
            )
        if len(set(matches)) < len(matches):
            raise InputError(f"It holds {matches[0]!r} twice. Rename one.")
        found += sorted((name for name in matches if not _is_nested(name, matches)), key=natural_order)
    return found


def successor_names(observed: list[str], names: Sequence[str]) -> list[str]:
    """`next_x` goes with `x`, and `next_obs/x` with `obs/x`."""
    by_squashed = {squashed(name): name for name in names}
    found = [by_squashed.get(f"next{squashed(name)}", "") for name in observed]
    return found if all(found) else []


def _usual(role: str, names: list[str]) -> list[str]:
    whole, numbered = defaultdict(list), defaultdict(list)
    for name in names:
        whole[squashed(name)].append(name)
        stem, number = _numbered(name)
        numbered[stem].append((number, name))
    for alias in _ALIASES[role]:
        if len(whole[alias]) > 1 and role == "success":  # the demos can do without
            return []
        if len(whole[alias]) > 1:
            raise InputError(f"Each of {listed(whole[alias])} could be the {role}. Rename all but one.")
        if whole[alias]:
            return whole[alias]
        if role in VECTORS and (columns := sorted(numbered[alias])):
            numbers, found = [number for number, _ in columns], [name for _, name in columns]
            if numbers not in ([*range(len(found))], [*range(1, len(found) + 1)]):
                raise InputError(
                    f"The numbers of {listed(found, 40)} skip or repeat. Mend the names, or give the "
                    f"order with --read.{role.replace('_', '-')} NAME..."
                )
            return found
    return []


@lru_cache(REMEMBERED_NAMES)
def _numbered(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\D*)(\d{1,9})[)\]]?", _without_unit(name))
    return (squashed(match[1]), int(match[2])) if match else ("", 0)


def _refuse_unordered(role: str, names: list[str]) -> None:
    """obs_x and obs_y are observations, but a file's order of columns need not be the env's."""
    stems = [alias for alias in _ALIASES[role] if len(alias) > 2]
    alike = [name for name in names if re.split(r"[\W_]+", name.casefold())[0] in stems]
    if alike:
        raise InputError(
            f"{listed(alike)} may be the {role}, but no numbers give their order. Name them in the env's "
            f"order, as in: --read.{role} {shlex.join(alike[:12])}"
            + (" (or --read.actions none)" if role == "actions" else "")
        )


def _is_nested(name: str, names: Sequence[str]) -> bool:
    return "/" in name and name.rpartition("/")[0] in names

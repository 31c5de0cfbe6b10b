"""The inputs that a file keeps beside its observation: goals, tasks, cameras and further sensors.

A policy that lacks one may be unable to do the task, so each becomes a part of the observation or is
reported as unread. Only the user leaves one out.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves, take
from irl.demos.assemble.fields import Fields
from irl.demos.assemble.names import Keys, role_of, squashed, successor_names, unused
from irl.demos.dataset import Demos
from irl.demos.source import LazyArray, natural_order, rows_of, shape_of
from irl.demos.successors import Successors
from irl.tasks.family import OBSERVATION

GOAL = "desired_goal"
PART = "observations/"  # begins the role of a further part of the observation

_AXIS = r"(pos|position|pose|state|obs|observations?|location)?(\d*|x?y?z?)"
# By role, the names without case or punctuation. Where a file has several kinds, the earlier wins.
_NAMES = {
    "goal": (f"desiredgoals?{_AXIS}", f"goals?{_AXIS}", f"infos?(desired)?goals?{_AXIS}"),
    f"{PART}achieved_goal": (f"achievedgoals?{_AXIS}",),
    f"{PART}environment_state": (r"environmentstates?\d*",),
    "task": (
        "taskindex",
        "taskids?|taskidx",
        "tasks?|taskname|taskdescription",
        "(natural)?(language)?instructions?",
        "infos?task(index|id|name)?",
    ),
}
_CAMERA = re.compile(r"(?<![a-z])(images?|imgs?|pixels?|rgb|cameras?|cam|videos?)(?![a-z])", re.IGNORECASE)


def is_left_out(name: str, read: ReadConfig) -> bool:
    """By the user. A part goes by its path, or by its own name."""
    if not read.images and _CAMERA.search(name):
        return True
    return matches(name, read.without)


def matches(name: str, patterns: Sequence[str]) -> bool:
    spellings = (name.casefold(), name.rpartition("/")[2].casefold())
    return any(
        own == pattern.casefold() or fnmatchcase(own, pattern.casefold())
        for own in spellings
        for pattern in patterns
    )


def input_keys(names: Sequence[str], keys: Keys, read: ReadConfig) -> Keys:
    """Among the names that have no role yet. Who names the observation has named all of it."""
    if read.observations:
        return {}
    free = [name for name in unused(names, keys) if role_of(name) is None and not is_left_out(name, read)]
    free = [name for name in free if "/" not in name or name.partition("/")[0] not in names]
    found: Keys = {}
    for role, kinds in _NAMES.items():
        for kind in kinds:
            if own := [name for name in free if re.fullmatch(kind, squashed(name))]:
                found[role] = sorted(own, key=natural_order)
                break
    if "goal" not in found and {"g", "ag"} <= set(free):  # as hindsight replay's first code named them
        found |= {"goal": ["g"], f"{PART}achieved_goal": ["ag"]}
    found |= {PART + name: [name] for name in free if _is_sensor(name)}
    if "next_observations" in keys:
        parts = {role: successor_names(own, names) for role, own in found.items() if role.startswith(PART)}
        found |= {f"next_{role}": own for role, own in parts.items() if own}
    return found


def is_info(name: str) -> bool:
    """Whether the env gave it beside the observation, and not as a part of that."""
    return bool(re.match(r"infos?[\W_]", name, re.IGNORECASE))


def _is_sensor(name: str) -> bool:
    return name.startswith("observation.") or (is_camera(name) and not is_info(name))


def is_camera(name: str) -> bool:
    """By its name, which a camera's pose may have too. LeRobot's keys are inputs whatever they hold."""
    return bool(_CAMERA.search(name)) and not squashed(name).startswith("next") and "observation." not in name


def usable(inputs: Keys, fields: Fields, episodic: bool) -> tuple[Keys, list[str]]:
    """Those that the first record's `fields` show to be readable, and the names of those that are not."""
    kept, unread = {}, []
    for role, names in inputs.items():
        if (tree := fields.get(role)) is None:
            continue
        if role.startswith("next_"):
            if role.removeprefix("next_") in kept:
                kept[role] = names
        elif is_camera(names[0]) and not _holds_pictures(tree):
            continue
        elif role == "task" and _holds_labels(tree):
            kept[role] = names
        elif role == "task":
            is_title = shape_of(tree) == () and not episodic
            unread += [] if is_title else names
        elif _holds_numbers(tree) and (role == "goal" or rows_of(tree) == rows_of(fields["observations"])):
            kept[role] = names
        else:
            unread += names
    return kept, unread


def _arrays(tree: Tree) -> list[np.ndarray | LazyArray]:
    """Of a list of episodes that differ in length, the first."""
    leaves = (leaf for _, leaf in named_leaves(tree, ""))
    return [np.asarray(leaf[0])[None] if isinstance(leaf, list) else leaf for leaf in leaves]


def _holds_numbers(tree: Tree) -> bool:
    return bool(_arrays(tree)) and all(array.dtype.kind in "biuf" for array in _arrays(tree))


def _holds_pictures(tree: Tree) -> bool:
    return any(len(array.shape) >= (3 if array.dtype == np.uint8 else 4) for array in _arrays(tree))


def _holds_labels(tree: Tree) -> bool:
    """HDF5's text of varying length is never read."""
    if isinstance(tree, LazyArray) and tree.dtype.kind == "O":
        return False
    return len(_arrays(tree)) == 1 and _arrays(tree)[0].dtype.kind in "biufSU"


def main_part(keys: Keys) -> str:
    """What the observation is called among other parts: as in LeRobot's files, or as in envs with goals."""
    name = keys["observations"][0]
    return name if name == "observation.state" else OBSERVATION


def with_parts(fields: Fields, keys: Keys, read: ReadConfig) -> Fields:
    """With the further parts inside the observation, and without the parts that the user leaves out."""
    joined = {role: tree for role, tree in fields.items() if "/" not in role}
    for role in joined.keys() & {"observations", "next_observations"}:
        tree = _pruned(joined[role], keys["observations"][0], read.without) or joined[role]
        parts = {own.partition("/")[2]: part for own, part in fields.items() if own.startswith(f"{role}/")}
        if any(own.startswith(PART) for own in keys):
            tree = (tree if isinstance(tree, dict) else {main_part(keys): tree}) | parts
        joined[role] = tree
    return joined


def _pruned(tree: Tree, path: str, patterns: Sequence[str]) -> dict[str, Tree]:
    """Empty where it has no parts, or none would be left."""
    if not isinstance(tree, dict):
        return {}
    kept = {key: part for key, part in tree.items() if not matches(f"{path}/{key}", patterns)}
    return {key: _pruned(part, f"{path}/{key}", patterns) or part for key, part in kept.items()}


def over_steps(value: np.ndarray, steps: int) -> np.ndarray:
    """An episode's goal or task, which is given once, for each step or for each observation."""
    if value.shape[:1] in ((steps,), (steps + 1,)):
        return value[:steps]
    once = value[0] if value.shape[:1] == (1,) else value
    return np.broadcast_to(once, (steps, *np.shape(once)))


def over_episodes(value: np.ndarray, demos: Demos) -> np.ndarray:
    """The same for a whole table, which may also give one for each episode."""
    rows = rows_of(value)
    if rows == demos.steps + demos.episodes:
        return np.delete(value, demos.episode_ends + np.arange(demos.episodes), axis=0)
    if rows == demos.episodes != demos.steps:
        return value.repeat(demos.lengths, axis=0)
    return over_steps(value, demos.steps)


def parts_without_successors(fields: Fields) -> tuple[Fields, Fields]:
    """The fields without the parts that the file's next observations lack, and those parts."""
    observed, following = fields["observations"], fields.get("next_observations")
    if isinstance(observed, dict) and isinstance(following, dict) and following.keys() < observed.keys():
        lone = {key: part for key, part in observed.items() if key not in following}
        return fields | {"observations": {key: observed[key] for key in following}}, lone
    return fields, {}


def with_following_rows(demos: Demos, parts: Fields, held: bool) -> Demos:
    """With parts whose next value is in the next row. Where none follows, one that is `held` stays."""
    breaks = np.union1d(demos.unchained_rows(), demos.episode_ends - 1)
    has_successor = demos.has_successor.copy()
    has_successor[breaks] &= held
    following = map_leaves(Successors, parts, map_leaves(lambda _: breaks, parts), take(parts, breaks))
    return replace(
        demos,
        observations=demos.observations | parts,
        next_observations=demos.next_observations | following,
        has_successor=has_successor,
    )


def task_numbers(
    labels: np.ndarray, demos: Demos, texts: Mapping[str, str]
) -> tuple[list[str], np.ndarray] | None:
    """The tasks' names, and each episode's place among them. None unless each episode has one task.

    `texts` are the names of the tasks that are given by number.
    """
    if labels.size != demos.steps:
        return None
    values, codes = np.unique(labels.ravel(), return_inverse=True)
    spelled = [_task_name(value, texts) for value in values.tolist()]
    names = list(dict.fromkeys(spelled))
    if labels.dtype.kind in "SU":
        names.sort(key=natural_order)
    places = {name: place for place, name in enumerate(names)}
    rows = np.array([places[name] for name in spelled])[codes]
    own = rows[demos.episode_ends - demos.lengths]
    # A log may name the task in an episode's first row only.
    changes = (rows != own.repeat(demos.lengths)) & (rows != places.get("", -1))
    return None if changes.any() else (names, own)


def _task_name(value: bytes | str | float, texts: Mapping[str, str]) -> str:
    """In one spelling, since people type them. Empty where there is none."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif not isinstance(value, str):
        value = "" if np.isnan(value) else f"{value:.15g}"
    return " ".join(unicodedata.normalize("NFKC", texts.get(value, value)).casefold().split()).rstrip(".")

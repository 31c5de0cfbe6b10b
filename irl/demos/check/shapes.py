"""Finds what is wrong with demos before it costs a training run."""

import math
import shlex
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple

from irl.core.actions import NO_BOUND, choice_ranges
from irl.core.parts import Part, nest, parts_of
from irl.core.spaces import Spaces
from irl.core.trees import Tree, named_leaves, take
from irl.demos.dataset import Demos
from irl.demos.source import listed
from irl.demos.successors import Successors
from irl.errors import InputError
from irl.tasks.simplex import Simplex, are_shares


class Misfit(InputError):
    """The demos' observations or actions are not the env's."""


def require_finite(demos: Demos) -> None:
    for name in ("observations", "next_observations", "actions"):
        for path, leaf in named_leaves(getattr(demos, name), name):
            own = leaf.after_breaks if isinstance(leaf, Successors) else leaf
            has_floats = own is not None and own.dtype.kind == "f"
            if has_floats and not np.isfinite([own.min(initial=0), own.max(initial=0)]).all():
                value, place = _first(demos, leaf, ~np.isfinite(leaf))
                raise InputError(
                    f"The demos hold {value} in {path}, at {place}. Mend that episode, or leave it out with "
                    "--select."
                )


def own_warnings(demos: Demos, for_policy: bool = True) -> list[str]:
    """What was assumed of the demos, what is missing from them, and what follows from it for a policy."""
    warnings = list(demos.assumptions)
    if demos.actions is None:
        warnings.append("The demos hold no actions, so learning uses states alone.")
    if for_policy and (demos.rewards is None or not np.isfinite(demos.rewards).all()):
        warnings.append("The demos' rewards are missing or not finite, so there is no score.")
    if not demos.has_successor.any():  # pairs of an observation and an action have no episodes
        return warnings
    if for_policy and (lone := int((~demos.has_successor).sum())):
        use = "and are not learned from" if demos.actions is None else "so only cloning learns from them"
        warnings.append(f"{lone} steps have no next observation, {use}.")
    if unfinished := int((~demos.finished).sum()):
        cure = " If they run on across resets, give --read.horizon N." if unfinished == demos.episodes else ""
        warnings.append(f"{unfinished} of {demos.episodes} episodes stop with neither end flag set.{cure}")
    return warnings + hidden_time_limit(demos)


def hidden_time_limit(demos: Demos) -> list[str]:
    """Many files have one flag for both kinds of end."""
    longest = demos.lengths.max()
    suspects = demos.terminated[demos.episode_ends[demos.lengths == longest] - 1].sum()
    if suspects < 2 or longest == 1 or demos.truncated.any() or demos.format == "native":
        return []
    return [
        f"The {suspects} longest episodes are all marked terminal at step {longest}. If that was a time "
        f"limit, pass --read.horizon {longest}, or an --env that has it."
    ]


def fit_to_env(demos: Demos, spaces: Spaces, time_limit: int, env_name: str) -> tuple[Demos, list[str]]:
    """The demos as the env understands them, with a warning for each thing that was assumed."""
    warnings: list[str] = []
    try:
        demos = match_shapes(demos, spaces, warnings)
    except InputError as error:
        raise Misfit(f"The demos do not fit {env_name}. {error}") from error

    _require_pixels(demos, spaces)
    for part in () if demos.actions is None else spaces.coding.parts:
        if isinstance(part.space, Box):
            warnings += _action_warnings(demos, part.of(demos.actions), part.space, env_name)
    if (
        isinstance(spaces.observation, Box)
        and (outside := _outside(demos.observations, spaces.observation)).any()
    ):
        value, place = _first(demos, demos.observations, outside)
        columns = listed(np.flatnonzero(outside.any(axis=0)))
        warnings.append(
            f"{outside.sum()} observed values lie outside the bounds of {env_name}; the first is {value:g}, "
            f"at {place}. Check the order of the columns, and the scale of these: {columns}."
        )
    demos = demos.timed_out_at(time_limit, warnings)
    if demos.lengths.max() > time_limit and demos.has_successor.any():
        warnings.append(
            f"An episode has {demos.lengths.max()} steps, and {env_name} stops at {time_limit}. "
            "If end flags are missing, the demos' return and the score are wrong: give --read.horizon N."
        )
    return demos, warnings


def match_shapes(demos: Demos, spaces: Spaces, warnings: list[str]) -> Demos:
    observations = _shaped(demos.observations, spaces.observation)
    if isinstance(observations, dict) and isinstance(spaces.observation, Box):
        held = ", ".join(f"{path[1:]} {leaf.shape[1:]}" for path, leaf in named_leaves(observations, ""))
        raise InputError(
            f"The observation has the parts {held}, where the env has one array of shape "
            f"{spaces.observation.shape}. Join those it needs, in order: --read.observations GROUP/PART..., "
            "or leave some out with --read.without NAME..."
        )
    if spaces.encode_obs(take(observations, 0)).ndim != 1:
        raise InputError(
            f"They hold several observations for each step, where the env has {spaces.observation}."
        )
    demos = replace(
        demos,
        observations=observations,
        next_observations=_shaped(demos.next_observations, spaces.observation),
    )
    if demos.actions is None:
        return demos
    parts, actions = list(parts_of(spaces.action)), demos.actions
    if isinstance(spaces.action, Dict | Tuple) and isinstance(actions, np.ndarray):
        actions = _split(actions, spaces.action, demos.columns.get("actions", []), warnings)
    actions = _shaped(actions, spaces.action)
    found, wanted = {path for path, _ in named_leaves(actions, "")}, {_path(part) for part in parts}
    if wanted == {""} != found:
        paths = shlex.join(f"GROUP{path}" for path in sorted(found))
        raise InputError(
            f"The actions have several parts. Join them in the env's order: --read.actions {paths}"
        )
    if found != wanted or isinstance(actions, tuple) != isinstance(spaces.action, Tuple):
        raise InputError(
            f"The action has the parts {listed(sorted(found))}, where the env has {spaces.action}."
        )
    matched = (_matched(demos, part.of(actions), part, warnings) for part in parts)
    return replace(demos, actions=nest(spaces.action, matched))


def _path(part: Part) -> str:
    return "".join(f"/{key}" for key in part.path)


def _split(actions: np.ndarray, space: Dict | Tuple, names: list[str], warnings: list[str]) -> Tree:
    """A table has the parts of an action side by side. Its columns' `names` may say which is which."""
    parts, flat = list(parts_of(space)), actions.reshape(len(actions), -1)
    edges = np.cumsum([math.prod(part.space.shape or ()) for part in parts])
    if flat.shape[1] != edges[-1]:
        raise InputError(f"The action has {flat.shape[1]} columns, where the env's parts have {edges[-1]}.")
    owned = [
        [column for column, name in enumerate(names) if str(part.path[-1]).lower() in name.lower()]
        for part in parts
    ]
    order = [column for columns in owned for column in columns]
    is_named = np.array_equal(np.cumsum([*map(len, owned)]), edges) and len(set(order)) == len(order)
    if isinstance(space, Dict) and is_named:
        flat = flat[:, order]
    elif isinstance(space, Dict) and len(parts) > 1:
        warnings.append(
            f"The action's columns are taken as {listed(_path(part)[1:] for part in parts)}, in that order."
        )
    return nest(space, iter(np.split(flat, edges[:-1], axis=1)))


def _matched(demos: Demos, actions: np.ndarray, part: Part, warnings: list[str]) -> np.ndarray:
    space, name = part.space, f"action{_path(part)}"
    if isinstance(space, Discrete) and _is_one_hot(actions, space):
        actions = actions.argmax(axis=1) + space.start
        warnings.append("The actions are taken as one-hot.")
    if (found := actions.shape[1:]) != (expected := space.shape or ()):
        raise InputError(f"The {name} has the shape {found}, where the env has {expected} for each step.")
    if isinstance(space, Simplex) and not are_shares(actions):
        warnings.append(f"Not every {name} is made of shares that sum to one, as the policy's will be.")
    if isinstance(space, Box):
        return actions
    least, most = choice_ranges(space)
    if (invalid := (actions < least) | (actions > most) | (actions % 1 != 0)).any():
        value, place = _first(demos, actions, invalid)
        column = invalid.argmax() % np.size(least)
        raise InputError(
            f"The {name} at {place} is {value:g}, where the env has the whole numbers "
            f"{np.ravel(least)[column]} to {np.ravel(most)[column]}."
        )
    return actions.astype(space.dtype, copy=False)


def _require_pixels(demos: Demos, spaces: Spaces) -> None:
    """They are kept as bytes, so an image in [0, 1] would turn black."""
    for part in spaces.images:
        image = part.of(demos.observations)
        if image.dtype != np.uint8 and (faulty := image != image.round().clip(0, 255)).any():
            value, place = _first(demos, image, faulty)
            raise InputError(
                f"The image {'/'.join(map(str, ('observations', *part.path)))} holds {value:g}, at {place}. "
                "The env's pixels are whole numbers from 0 to 255, so scale and round them."
            )


def _shaped(tree: Tree, space: Space) -> Tree:
    """Files hold a single value as [T] or [T, 1], a matrix as a row, and a lone array in a group."""
    if isinstance(space, Dict) and len(space) == 1:  # Isaac Lab records its one group without the name
        [(name, group)] = space.items()
        if not isinstance(tree, dict) or (isinstance(group, Dict) and name not in tree):
            tree = {name: tree}
    if isinstance(space, Dict) and isinstance(tree, dict):
        complete = space.keys() <= tree.keys()
        return {key: _shaped(tree[key], part) for key, part in space.items()} if complete else tree
    if isinstance(space, Tuple) and isinstance(tree, tuple) and len(tree) == len(space):
        return tuple(map(_shaped, tree, space.spaces))
    if isinstance(tree, dict) and len(tree) == 1 and space.shape is not None:
        return _shaped(next(iter(tree.values())), space)
    if not isinstance(tree, np.ndarray | Successors) or space.shape is None:
        return tree
    found, wanted = ([size for size in shape if size != 1] for shape in (tree.shape[1:], space.shape))
    return tree.reshape(len(tree), *space.shape) if found in (wanted, [math.prod(wanted)]) else tree


def _is_one_hot(actions: np.ndarray, space: Discrete) -> bool:
    fits = actions.shape[1:] == (space.n,)
    return fits and bool(np.isin(actions, (0, 1)).all() and (actions.sum(axis=1) == 1).all())


def _action_warnings(demos: Demos, actions: np.ndarray, space: Box, env_name: str) -> list[str]:
    if not (outside := _outside(actions, space)).any():
        return []
    value, place = _first(demos, actions, outside)
    return [
        f"{outside.sum()} of {outside.size} action values lie outside the bounds of {env_name} and are "
        f"clipped; the first is {value:g}, at {place}. Check their units."
    ]


def _outside(values: np.ndarray, space: Box) -> np.ndarray:
    """Past the bounds by more than rounding."""
    low, high = space.low.astype(float), space.high.astype(float)
    smallest, largest = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
    width = np.where(
        high / NO_BOUND - low / NO_BOUND < 1, high / 2 - low / 2, largest - smallest
    )  # or it is open
    precision = np.finfo(np.float32 if np.float32 in (values.dtype, space.dtype) else float).eps
    margin = 2e-5 * width + precision * np.maximum(np.abs(smallest), np.abs(largest))
    if (smallest >= low - margin).all() and (largest <= high + margin).all():
        return np.zeros(0, bool)  # a mark for each value of a long log would be large
    return (values < low - margin) | (values > high + margin)


def _first(demos: Demos, values: np.ndarray, faulty: np.ndarray) -> tuple[Any, str]:
    """The first faulty value, and where it is."""
    row, column = divmod(int(faulty.argmax()), faulty.size // demos.steps)
    return values[row].flat[column], f"{demos.locate(row)}, column {column}"

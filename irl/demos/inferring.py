"""Spaces from the demos alone, for a task that has no env."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple, flatdim

from irl.core.actions import LEAST_RANGE
from irl.core.masks import MASK_KEY
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves
from irl.demos.cameras import frames_of
from irl.demos.check.shapes import require_finite
from irl.demos.dataset import Demos
from irl.errors import InputError
from irl.tasks.family import OBSERVATION, TASK, Tasks
from irl.tasks.simplex import Simplex, are_shares

MOST_GUESSED_OPTIONS, MOST_OPTIONS = 32, 4096
MOST_JUDGED_ROWS = 100_000


def inferred_spaces(demos: Demos, action_kind: str | None = None) -> Spaces:
    """Actions are bounded by the least and the greatest that the demos hold."""
    if demos.actions is None:
        raise InputError(
            "The demos hold no actions, so there is nothing to learn without an env. If they are under "
            "another name, give it with --read.actions."
        )
    require_finite(demos)
    states = demos.observations
    observation = observation_space(states)
    if isinstance(observation, Dict) and observation.keys() == {OBSERVATION, TASK}:
        tasks = Tasks(demos.tasks or [str(task) for task in range(int(states[TASK].max()) + 1)])
        observation = Dict({**observation, TASK: tasks})
    elif isinstance(states, np.ndarray) and states.ndim == 1 and states.dtype.kind in "iu":
        observation = _choices(states) if np.ptp(states) < MOST_OPTIONS else observation
    action = _nested(map_leaves(lambda values: _acted(values, action_kind), demos.actions))
    if isinstance(action, Discrete) and isinstance(observation, Dict) and MASK_KEY in observation.spaces:
        options = flatdim(observation[MASK_KEY])  # of which the demos need not have chosen all
        if action.start >= 0 and action.start + action.n <= options:
            action = Discrete(options)
    return Spaces(observation, action, inferred=True)


def observation_space(observations: Tree) -> Space:
    return _nested(map_leaves(_observed, observations))


def takes_shares(space: Space) -> bool:
    """Whether an env's Box may be a simplex."""
    if not (isinstance(space, Box) and len(space.shape) == 1 and space.shape > (1,)):
        return False
    return bool((space.low == 0).all() and (space.high == 1).all())


def _observed(values: np.ndarray) -> Space:
    if (frames := frames_of(values)) is not None:
        return Box(0, 255, frames.shape[1:], np.uint8)
    if values.dtype.kind == "f" and values.ndim == 1:
        return Box(-np.inf, np.inf, (1,))
    return Box(-np.inf, np.inf, values.shape[1:])


def _acted(values: np.ndarray, kind: str | None) -> Space:
    low, high = values.min(0).astype(float), values.max(0).astype(float)
    some = values[:: 1 + len(values) // MOST_JUDGED_ROWS].astype(float)
    shares = values.ndim == 2 and values.shape[1] > 1 and are_shares(some)
    whole = not (some % 1).any()
    if kind == "simplex" and not shares:
        raise InputError("--action-kind simplex needs actions that are at least 0 and sum to 1 in each step.")
    if kind == "discrete" and not (whole and np.max(high - low) < MOST_OPTIONS):
        raise InputError(f"--action-kind discrete needs whole numbers, over a range of under {MOST_OPTIONS}.")
    if kind == "simplex" or (kind is None and shares):
        return Simplex(values.shape[1])
    if kind == "discrete" or (kind is None and whole and np.max(high - low) < MOST_GUESSED_OPTIONS):
        return _choices(values)
    # An action that never changes still needs a range, in which it is the middle.
    margin = np.where(np.float32(low) < np.float32(high), 0, LEAST_RANGE * (1 + np.abs(low)))
    bounds = np.atleast_1d(low - margin, high + margin)
    return Box(*np.array(bounds, np.float32))


def _choices(values: np.ndarray) -> Space:
    low, high = values.min(0).astype(int), values.max(0).astype(int)
    if low.size == 1:
        return Discrete((high - low).item() + 1, start=low.item())
    return MultiDiscrete(high - low + 1, start=low)


def _nested(spaces: Tree) -> Space:
    if isinstance(spaces, dict):
        return Dict({key: _nested(part) for key, part in spaces.items()})
    return Tuple(map(_nested, spaces)) if isinstance(spaces, tuple) else spaces

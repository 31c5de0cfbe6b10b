"""A family of tasks, from the envs that the user lists."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.wrappers import TimeLimit

from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.tasks.family import EACH_TASK, TaskFamily


class Member(Protocol):
    name: str
    spaces: Spaces
    time_limit: int

    def make(self) -> gym.Env: ...


def kwargs_of_tasks(kwargs: dict[str, Any], tasks: int) -> list[dict[str, Any]]:
    shared = {key: value for key, value in kwargs.items() if key != EACH_TASK}
    each = kwargs.get(EACH_TASK, [{}] * tasks)
    if not isinstance(each, list) or len(each) != tasks or not all(isinstance(own, dict) for own in each):
        raise InputError(f"In the kwargs, {EACH_TASK!r} must list an object for each of {tasks} envs.")
    return [shared | own for own in each]


def changed_kwargs(kwargs: dict[str, Any], changes: dict[str, Any] | None) -> dict[str, Any]:
    """A change to a whole family also replaces what its tasks had of their own."""
    changes, each = changes or {}, kwargs.get(EACH_TASK)
    if isinstance(each, list) and all(isinstance(own, dict) for own in each):
        kwargs = kwargs | {EACH_TASK: [{key: own[key] for key in own if key not in changes} for own in each]}
    return kwargs | changes


def family_maker(members: Sequence[Member]) -> Callable[[], gym.Env]:
    for member in members:
        if member.spaces.task:
            raise InputError(f"{member.name} is a family already, and cannot be a task of another.")
        try:
            members[0].spaces.require_same(member.spaces, members[0].name)
        except InputError as error:
            raise InputError(
                f"The tasks of a family must share their spaces. With {member.name}: {error}"
            ) from error
    names = [member.name.rpartition(":")[2] for member in members]
    if len(set(names)) < len(names):
        names = [f"{name}#{number}" for number, name in enumerate(names)]
    makers = {name: member.make for name, member in zip(names, members, strict=True)}
    space = _widest([member.spaces.observation for member in members])
    return partial(_make, makers, space, max(member.time_limit for member in members))


def _make(makers: dict[str, Callable[[], gym.Env]], space: gym.Space, time_limit: int) -> gym.Env:
    return TimeLimit(TaskFamily(makers, space), time_limit)


def _widest(spaces: Sequence[Any]) -> gym.Space:
    """The space that holds all of these, which differ at most in their bounds."""
    first = spaces[0]
    if isinstance(first, Dict):
        return Dict({key: _widest([space[key] for space in spaces]) for key in first})
    if isinstance(first, Tuple):
        return Tuple([_widest(parts) for parts in zip(*spaces, strict=True)])
    if not all(isinstance(space, Box) for space in spaces):
        return first
    low, high = np.min([space.low for space in spaces], 0), np.max([space.high for space in spaces], 0)
    return Box(low, high, dtype=low.dtype)

"""A family of tasks, from the envs that the user lists, or from the ranges of one env's parameters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.wrappers import TimeLimit

from irl.errors import InputError
from irl.tasks.family import EACH_TASK, TaskFamily
from irl.tasks.sampled import SAMPLED, SampledTasks, corner, parse_ranges

if TYPE_CHECKING:
    from irl.envs.factory import EnvFactory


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


def family_maker(members: Sequence["EnvFactory"]) -> Callable[[], gym.Env]:
    for member in members:
        if member.spaces.task:
            raise InputError(f"{member.name} is a family already, and cannot be a task of another.")
        if member.agents:
            raise InputError(f"{member.name} has several agents, and cannot be a task of a family.")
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
    time_limit = max(member.time_limit for member in members)
    return lambda: TimeLimit(TaskFamily(makers, space), time_limit)


def sampled_maker(
    describe: Callable[[dict[str, Any]], "EnvFactory"],
    make: Callable[[dict[str, Any]], Any],
    kwargs: dict[str, Any],
) -> Callable[[], gym.Env]:
    """Both functions take the kwargs of one env. It is tried at the low and the high end of the ranges."""
    ranges = parse_ranges(kwargs[SAMPLED])
    fixed = {key: value for key, value in kwargs.items() if key != SAMPLED}
    if both := sorted(fixed.keys() & ranges.keys()):
        raise InputError(
            f"The kwargs both fix and sample {both[0]!r}. Give its value under {SAMPLED!r} alone."
        )
    low, high = (describe(fixed | corner(ranges, end)) for end in (np.min, np.max))
    if low.vector or low.spaces.task or low.agents:
        raise InputError(
            f"Sampled parameters need one env of one task and one agent, which {low.name} is not."
        )
    if low.spaces.description != high.spaces.description:
        raise InputError(
            f"The sampled parameters change the spaces of {low.name}, which one policy must share."
        )
    space = _widest([low.spaces.observation, high.spaces.observation])

    def make_one(**drawn: float) -> gym.Env:
        return make(fixed | drawn)

    return lambda: TimeLimit(SampledTasks(make_one, ranges, space), max(low.time_limit, high.time_limit))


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

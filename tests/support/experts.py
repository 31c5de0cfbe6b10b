"""Scripted experts for the package's own tasks."""

from irl.tasks.homing import STRIDE, THRUSTERS
from irl.tasks.point_tasks import TASKS, MarkedPoint


def _one_thruster(velocity):
    thrusts = THRUSTERS @ velocity.round(2)  # or at rest, rounding errors would choose the thruster
    return {"thruster": thrusts.argmax(), "power": thrusts.max(keepdims=True)}


def _shares(velocity):
    """What the velocity does not need is split evenly, and so cancels."""
    thrusts = (THRUSTERS @ velocity).clip(0) / 2
    return thrusts + (1 - thrusts.sum()) / len(thrusts)


# For each of Homing's kinds of action, the one that comes nearest to a velocity.
NEAREST_ACTION = {
    "multi-discrete": lambda v: v.round() + 1,
    "multi-binary": lambda v: THRUSTERS @ v > 0.5,
    "dict": _one_thruster,
    "tuple": lambda v: (v[:1], 5 * v[1:] + 5),
    "unbounded": lambda v: 50 * v,
    "simplex": _shares,
}


def homing_pilot(actions):
    return lambda obs: NEAREST_ACTION[actions]((-obs / (2 * STRIDE)).clip(-1, 1))


def point_tasks_expert(obs):
    to_goal, steering = list(TASKS.values())[obs["task"]]
    position, marker = obs["observation"].reshape(2, 2)
    return (steering.T @ (to_goal @ marker - position) / (2 * MarkedPoint.stride)).clip(-1, 1)

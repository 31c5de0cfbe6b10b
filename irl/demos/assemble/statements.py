"""Completes demos with what their file states beside the steps: goals, tasks, a rate, and columns' names."""

import logging
from dataclasses import replace

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import map_leaves, named_leaves
from irl.demos.assemble import clocks, inputs
from irl.demos.assemble.fields import Fields
from irl.demos.assemble.leftovers import CONSTANT, Leftovers, digest_if_constant, is_open
from irl.demos.assemble.names import Keys, marks_failure, role_of
from irl.demos.assemble.relevance import ActionFit
from irl.demos.dataset import Demos
from irl.demos.source import Source
from irl.demos.stated import with_unread
from irl.demos.tasks import is_labelled, split_tasks, with_tasks
from irl.tasks.family import TASK

log = logging.getLogger(__name__)


def with_statements(
    demos: Demos, fields: Fields, keys: Keys, source: Source, read: ReadConfig, leftovers: Leftovers
) -> Demos:
    """`fields` are the rows that the demos were made of."""
    fields = fields | fields.get("apart", {})
    # A file of irl's own has its tasks already, unless the user leaves them out.
    if not is_labelled(demos) and (len(demos.tasks) > 1 or inputs.matches(TASK, read.without)):
        demos = replace(demos, tasks=())
    if demos.success is not None and marks_failure(keys.get("success", [""])[0]):
        demos = replace(demos, success=1 - demos.success)
    if "goal" in keys:
        demos = _with_goal(demos, fields, keys)
    demos = replace(demos, fps=_rate(demos, fields, keys, read), columns=_columns(demos, keys, source))
    if "task" in keys:
        demos = _with_tasks(demos, fields, keys["task"], source)
    varying, constant = leftovers.found(demos)
    unread = [name for name in dict.fromkeys([*demos.unread, *varying]) if is_open(name, read)]
    return with_unread(_with_constants(demos, constant), unread)


def _with_constants(demos: Demos, digests: dict[str, str]) -> Demos:
    """They can be done without, unless a file that is pooled with this one has other values."""
    if not digests:
        return demos
    digests = demos.provenance.get(CONSTANT, {}) | digests
    return replace(demos, provenance=demos.provenance | {CONSTANT: digests})


def _with_goal(demos: Demos, fields: Fields, keys: Keys) -> Demos:
    names = keys["goal"]
    if "goal" not in fields:
        return replace(demos, unread=(*demos.unread, *names))
    goal = map_leaves(lambda leaf: np.array(inputs.over_episodes(leaf, demos)), fields["goal"])
    if inputs.is_info(names[0]):  # there, envs also repeat a goal that a policy does not need to be told
        fit = ActionFit(demos)
        has_own = isinstance(demos.observations, dict) and inputs.GOAL in demos.observations
        if has_own or fit.observes(fit.sample(goal)):
            return demos
        if digest := digest_if_constant(goal):
            return _with_constants(demos, dict.fromkeys(names, digest))
        if demos.actions is not None and not fit.gains_by(fit.sample(goal)):
            log.info(
                "%s is no input, since the env keeps it apart and it hardly predicts the actions.", names[0]
            )
            return demos
    if not isinstance(demos.observations, dict):
        part = inputs.main_part(keys)
        demos = replace(
            demos, observations={part: demos.observations}, next_observations={part: demos.next_observations}
        )
    return inputs.with_following_rows(demos, {inputs.GOAL: goal}, held=True)


def _with_tasks(demos: Demos, fields: Fields, names: list[str], source: Source) -> Demos:
    found = None
    if "task" in fields:
        found = inputs.task_numbers(inputs.over_episodes(fields["task"], demos), demos, source.tasks)
    if found is None:
        return replace(demos, unread=(*demos.unread, *names))
    return demos if found[0] == [""] else with_tasks(demos, *found)


def _rate(demos: Demos, fields: Fields, keys: Keys, read: ReadConfig) -> float | None:
    if any(inputs.matches(name, read.without) for name in (*clocks.RATES, *clocks.PERIODS)):
        return None
    if demos.fps or (elapsed := clocks.ticks(fields, demos.steps)) is None:
        return demos.fps
    no_steps = np.union1d(demos.unchained_rows(), demos.episode_ends[:-1] - 1)
    return clocks.clock_rate(np.delete(elapsed, no_steps), keys.get("time", keys.get("step", [""]))[0])


def _columns(demos: Demos, keys: Keys, source: Source) -> dict[str, list[str]]:
    """The names of each array that has one for every column: those that the file gives, or else its keys."""
    plain = split_tasks(demos)[0]
    arrays = dict(named_leaves(plain.observations, "observations"))
    arrays.update(named_leaves(plain.actions, "actions"))
    paths = {"goal": inputs.PART + inputs.GOAL}
    if "observations" not in arrays:
        paths["observations"] = inputs.PART + inputs.main_part(keys)
    found = dict(demos.columns)
    for role, own in keys.items():
        names = [name for key in own for name in source.columns.get(key) or [key]]
        if len(names) > 1 or role_of(names[0]) is None:
            found[paths.get(role, role)] = names
    shapes = {path: array.shape[1:] or (1,) for path, array in arrays.items() if array is not None}
    return {path: names for path, names in found.items() if shapes.get(path) == (len(names),)}

"""The tasks that a file names for its episodes. Several make a family, whose observation holds the task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from irl.demos.dataset import Demos
from irl.tasks.family import OBSERVATION, TASK


def is_labelled(demos: Demos) -> bool:
    return isinstance(demos.observations, dict) and TASK in demos.observations


def task_of_episodes(demos: Demos) -> np.ndarray:
    """Demos of a single task count as task 0."""
    if not is_labelled(demos):
        return np.zeros(demos.episodes, int)
    return demos.observations[TASK][demos.episode_ends - 1].reshape(demos.episodes, -1)[:, 0].astype(int)


def with_labels(demos: Demos, tasks: np.ndarray) -> Demos:
    """With each episode's task beside its observations."""
    rows = tasks.repeat(demos.lengths)
    return replace(
        demos,
        observations={OBSERVATION: demos.observations, TASK: rows},
        next_observations={OBSERVATION: demos.next_observations, TASK: rows},
    )


def without_labels(demos: Demos) -> Demos:
    return replace(
        demos,
        observations=demos.observations[OBSERVATION],
        next_observations=demos.next_observations[OBSERVATION],
    )


def with_tasks(demos: Demos, names: Sequence[str], tasks: np.ndarray) -> Demos:
    """`tasks` has a place in `names` for each episode. Those that occur are numbered from 0."""
    present, numbers = np.unique(tasks, return_inverse=True)
    demos = replace(demos, tasks=tuple(names[task] for task in present))
    return with_labels(demos, numbers) if len(present) > 1 else demos


def split_tasks(demos: Demos) -> tuple[Demos, np.ndarray]:
    """The reverse of `with_tasks`."""
    if len(demos.tasks) < 2:
        return replace(demos, tasks=()), np.zeros(demos.episodes, int)
    return replace(without_labels(demos), tasks=()), task_of_episodes(demos)


def with_present_tasks(demos: Demos) -> Demos:
    """Without the named tasks of which no episode is left."""
    if len(demos.tasks) < 2:
        return demos
    plain, tasks = split_tasks(demos)
    return with_tasks(plain, demos.tasks, tasks)


def in_turns(demos: Demos) -> Demos:
    """In an order in which the tasks' episodes take turns, so that the first ones are of all tasks."""
    tasks = task_of_episodes(demos)
    turns = np.empty(demos.episodes, int)
    for task in np.unique(tasks):
        turns[tasks == task] = np.arange(np.count_nonzero(tasks == task))
    if (np.diff(turns) >= 0).all():
        return demos
    return replace(demos, places=demos.numbers).picked(np.lexsort((tasks, turns)))

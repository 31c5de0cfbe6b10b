"""Demos of a family of tasks, from a recording of each."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from irl.core.spaces import Spaces
from irl.demos.dataset import Demos, joined
from irl.errors import InputError
from irl.tasks.family import EACH_TASK, OBSERVATION, TASK

_ONE_ENV = (
    "The recordings name one env, and are taken as a task each. To join them as demos of one task, give "
    "that env as --env, or put them in a folder."
)


def per_task_sources(source: Any) -> list[Any]:
    """The members of a list of files or Demos, or of names with commas between. Empty for one source."""
    if isinstance(source, str) and "," in source and not Path(source).exists():
        names = [name.strip() for name in source.split(",")]
        if not all(names):
            raise InputError(f"{source!r} lists a demo file for each task, and one of the names is empty.")
        return names
    several = isinstance(source, list | tuple) and len(source) > 1
    return (
        list(source) if several and all(isinstance(one, str | os.PathLike | Demos) for one in source) else []
    )


def as_family(parts: list[Demos]) -> Demos:
    """As if recorded on the family of their envs, in this order: the tasks' episodes take turns."""

    def labelled(task: int, demos: Demos) -> Demos:
        tasks = np.full(demos.steps, task)
        return replace(
            demos,
            observations={OBSERVATION: demos.observations, TASK: tasks},
            next_observations={OBSERVATION: demos.next_observations, TASK: tasks},
            # The score needs the rewards of every task.
            rewards=None if any(part.rewards is None for part in parts) else demos.rewards,
        )

    try:
        family = joined([labelled(*numbered) for numbered in enumerate(parts)])
    except InputError as error:
        raise InputError(f"The tasks of a family must share their keys and shapes, and {error}") from error
    ids, kwargs = [part.env_id for part in parts], [part.env_kwargs for part in parts]
    turns = np.concatenate([np.arange(part.episodes) for part in parts])
    one_env = ids[0] and len(set(ids)) == 1 and all(own == kwargs[0] for own in kwargs)
    return replace(
        family.picked(turns.argsort(kind="stable")),
        assumptions=(*family.assumptions, _ONE_ENV) if one_env else family.assumptions,
        env_id=",".join(map(str, ids)) if all(ids) else None,
        env_kwargs={EACH_TASK: kwargs} if any(kwargs) else {},
        provenance={"task_sources": [part.provenance for part in parts]},
        format="memory",
    )


def for_tasks(demos: Demos, spaces: Spaces, env_name: str) -> Demos:
    """Several recordings are joined if the env is a single one, unless they name different envs.

    A mismatch of tasks is named as such, before it shows as one of keys or ranges.
    """
    alike = not demos.env_id or _ONE_ENV in demos.assumptions
    labelled = isinstance(demos.observations, dict) and TASK in demos.observations
    if labelled and "task_sources" in demos.provenance and alike and not spaces.task:
        return replace(
            demos,
            observations=demos.observations[OBSERVATION],
            next_observations=demos.next_observations[OBSERVATION],
            env_id=demos.env_id and demos.env_id.partition(",")[0],
            env_kwargs=demos.env_kwargs.get(EACH_TASK, [{}])[0],
            assumptions=tuple(note for note in demos.assumptions if note != _ONE_ENV),
            provenance={"sources": demos.provenance["task_sources"]},
        )
    given = len(demos.provenance.get("task_sources", [])) or (spaces.tasks if labelled else 1)
    if given != spaces.tasks:
        raise InputError(
            f"The demos are of {given} task(s), and {env_name} has {spaces.tasks}. Give an env and a file "
            "for each, as in --env A,B --demos a.h5,b.h5, or one file that was recorded on the family. "
            "To join files as demos of one task, put them in a folder and name that."
        )
    return demos


def task_of_rows(demos: Demos, spaces: Spaces) -> np.ndarray:
    """A single env counts as task 0."""
    return np.ravel(demos.observations[TASK]).astype(int) if spaces.task else np.zeros(demos.steps, int)


def episodes_by_task(demos: Demos, spaces: Spaces) -> list[np.ndarray]:
    """The numbers of each task's episodes."""
    labels = task_of_rows(demos, spaces)[demos.episode_ends - 1]
    if missing := [task for task in range(spaces.tasks) if task not in labels]:
        raise InputError(
            f"The demos that are used hold no episode of task {missing[0]}, and each task needs some."
        )
    return [np.flatnonzero(labels == task) for task in range(spaces.tasks)]


def first_of_each(demos: Demos, episodes: int | None, spaces: Spaces) -> Demos:
    """The first episodes of each task, which have to be the first of all."""
    if episodes is None or not spaces.task:
        return demos.first(episodes)
    first = demos.at_most(episodes * spaces.tasks)
    counts = np.bincount(task_of_rows(first, spaces)[first.episode_ends - 1].clip(0))
    if counts.tolist() != [episodes] * spaces.tasks:
        raise InputError(
            f"{episodes} episodes of each task were asked for, and the demos begin with {counts.tolist()}. "
            "Each task needs that many, and in one file the tasks' episodes must take turns."
        )
    return first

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
        together = joined([labelled(*numbered) for numbered in enumerate(parts)])
    except InputError as error:
        raise InputError(
            "The tasks' demos differ in their keys or shapes, which a family must share."
        ) from error
    ids, kwargs = [part.env_id for part in parts], [part.env_kwargs for part in parts]
    turns = np.concatenate([np.arange(part.episodes) for part in parts])
    return replace(
        together.picked(turns.argsort(kind="stable")),
        env_id=",".join(map(str, ids)) if all(ids) else None,
        env_kwargs={EACH_TASK: kwargs} if any(kwargs) else {},
        provenance={"task_sources": [part.provenance for part in parts]},
        format="memory",
    )


def require_tasks(demos: Demos, spaces: Spaces, env_name: str) -> None:
    """Name a mismatch of tasks as such, before it shows as one of keys or ranges."""
    labelled = isinstance(demos.observations, dict) and TASK in demos.observations
    given = len(demos.provenance.get("task_sources", [])) or (spaces.tasks if labelled else 1)
    if given != spaces.tasks:
        raise InputError(
            f"The demos are of {given} task(s), and {env_name} has {spaces.tasks}. Give an env and a file "
            "for each, as in --env A,B --demos a.h5,b.h5, or one file that was recorded on the family."
        )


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

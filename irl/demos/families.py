"""Demos of a family of tasks, from a recording of each."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from irl.core.spaces import Spaces
from irl.core.wrappers import WRAPPERS
from irl.demos.dataset import Demos, joined
from irl.demos.pooling import file_names, file_of_episodes
from irl.demos.source import listed
from irl.demos.tasks import in_turns, is_labelled, task_of_episodes, with_labels, without_labels
from irl.errors import InputError
from irl.secrets import hidden
from irl.tasks.family import EACH_TASK

MOST_COMMAS = 20  # in one path of a list


def per_task_sources(source: Any) -> list[Any]:
    """The members of a list of files or Demos, or of names with commas between. Otherwise empty."""
    if isinstance(source, str) and "," in source and not _exists(source):
        names = _names_in(source)
        if not all(names):
            raise InputError(f"{source!r} lists several demo files, and one of the names is empty.")
        return names
    if isinstance(source, list | tuple) and all(isinstance(one, str | os.PathLike | Demos) for one in source):
        return list(source)
    return []


def _names_in(text: str) -> list[str]:
    """Split at the commas, but for those within the name of a file that exists."""
    pieces, names = text.split(","), []
    while pieces:
        counts = range(min(len(pieces), MOST_COMMAS + 1), 1, -1)
        count = next((count for count in counts if _exists(",".join(pieces[:count]))), 1)
        names.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return names


def _exists(name: str) -> bool:
    return os.path.exists(name.strip())  # noqa: PTH110, Path raises where a list is too long for a name


def as_family(parts: list[Demos], names: list[str]) -> Demos:
    """As if recorded on the family of their envs, in this order: the tasks' episodes take turns."""

    def labelled(task: int, demos: Demos) -> Demos:
        # The score needs the rewards of every task.
        rewards = None if any(part.rewards is None for part in parts) else demos.rewards
        return with_labels(replace(demos, rewards=rewards, tasks=()), np.full(demos.episodes, task))

    try:
        family = joined([labelled(*numbered) for numbered in enumerate(parts)], names)
    except InputError as error:
        envs = listed(dict.fromkeys(part.env_id or "an unnamed env" for part in parts))
        raise InputError(
            f"The demos were recorded on {envs}, and fit neither one env nor a family of tasks. {error}"
        ) from error
    ids, kwargs = [part.env_id for part in parts], [part.env_kwargs for part in parts]
    return replace(
        in_turns(family),
        places=None,
        env_id=",".join(map(str, ids)) if all(ids) else None,
        env_kwargs={EACH_TASK: kwargs} if any(kwargs) else {},
        fps=parts[0].fps if all(part.fps == parts[0].fps for part in parts) else None,
        provenance={"task_sources": [part.provenance for part in parts]},
        format="memory",
    )


def of_one_env(parts: list[Demos]) -> bool:
    named = [(part.env_id.rpartition(":")[2], hidden(part.env_kwargs)) for part in parts if part.env_id]
    envs = [(env_id, kwargs | {WRAPPERS: None}) for env_id, kwargs in named]  # pooling compares those
    return all(env == envs[0] for env in envs)


def for_tasks(demos: Demos, spaces: Spaces, env_name: str) -> Demos:
    """Several recordings as a task each if the env is a family, and pooled if it is a single one.

    A mismatch of tasks is named as such, before it shows as one of keys or ranges.
    """
    labelled = is_labelled(demos)
    ids = set(str(demos.env_id).split(","))
    if spaces.task and not labelled and (names := file_names(demos)):
        files = file_of_episodes(demos)
        if missing := [name for number, name in enumerate(names) if number not in files]:
            raise InputError(f"No episode of {missing[0]} is used, and each task of {env_name} needs some.")
        demos = as_family([demos.picked(np.flatnonzero(files == file)) for file in range(len(names))], names)
    elif labelled and "task_sources" in demos.provenance and not spaces.task and len(ids) == 1:
        return _without_tasks(demos, demos.env_id and ids.pop())
    given = len(demos.provenance.get("task_sources", [])) or (spaces.tasks if labelled else 1)
    if given != spaces.tasks:
        recorded = f", recorded on {demos.env_id}" if demos.env_id else ""
        raise InputError(
            f"The demos are of {given} task(s){recorded}, and {env_name} has {spaces.tasks}. Give an env and "
            "a file for each, as in --env A,B --demos a.h5 b.h5, or one file that was recorded on the "
            "family. To pool files that name different envs, name a folder of them, with --read.pool-anyway."
        )
    return demos


def _without_tasks(demos: Demos, env_id: str | None) -> Demos:
    kwargs = demos.env_kwargs.get(EACH_TASK, [{}])
    note = f"The pooled demos were recorded with different env kwargs: {listed(map(hidden, kwargs))}."
    return replace(
        without_labels(demos),
        env_id=env_id,
        env_kwargs=kwargs[0],
        assumptions=(*demos.assumptions, *[note] * any(own != kwargs[0] for own in kwargs)),
        provenance={"sources": demos.provenance["task_sources"]},
    )


def family_tasks(demos: Demos, spaces: Spaces) -> np.ndarray:
    """Each episode's. A single env counts as task 0, whatever its observation holds."""
    return task_of_episodes(demos) if spaces.task else np.zeros(demos.episodes, int)


def episodes_by_task(demos: Demos, spaces: Spaces) -> list[np.ndarray]:
    """The numbers of each task's episodes."""
    labels = family_tasks(demos, spaces)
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
    counts = np.bincount(task_of_episodes(first).clip(0))
    if counts.tolist() != [episodes] * spaces.tasks:
        raise InputError(
            f"{episodes} episodes of each task were asked for, and the demos begin with {counts.tolist()}. "
            "Each task needs that many, and in one file the tasks' episodes must take turns."
        )
    return first

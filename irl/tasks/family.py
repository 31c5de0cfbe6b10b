"""Several envs as one, whose observation says which of them an episode is in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete

OBSERVATION, TASK = "observation", "task"
EACH_TASK = "tasks"  # in a family's kwargs, the key of a list of each member's own


class Tasks(Discrete):
    """The number of a task. Its type is what marks an env as a family."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(len(names))
        self.names = list(names)


class TaskFamily(gym.Env):
    """An episode's task is its seed modulo their number, so that a seed alone decides an episode.

    Without a seed it is the next task, and `options={"task": number}` overrides both.
    """

    def __init__(self, members: Mapping[str, Callable[[], gym.Env]], space: gym.Space | None = None) -> None:
        """`space` holds the observations of all members. By default it is the first's."""
        self._makers, self._opened, self.task = list(members.values()), dict[int, gym.Env](), -1
        first = self._member(0)
        self.observation_space = Dict(
            {OBSERVATION: first.observation_space if space is None else space, TASK: Tasks(list(members))}
        )
        self.action_space = first.action_space
        self.metadata, self.render_mode = first.metadata, first.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        tasks = len(self._makers)
        task = (options or {}).get(TASK, (self.task + 1 if seed is None else seed) % tasks)
        if task not in range(tasks):
            raise ValueError(f"The tasks are 0 to {tasks - 1}, and {task!r} is none of them.")
        self.task = task
        obs, info = self._member(self.task).reset(seed=int(self.np_random.integers(2**31)))
        return {OBSERVATION: obs, TASK: np.int64(self.task)}, info

    def step(self, action: Any) -> Any:
        obs, *outcome = self._member(self.task).step(action)
        return {OBSERVATION: obs, TASK: np.int64(self.task)}, *outcome

    def render(self) -> Any:
        return self._member(self.task).render()

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()

    def _member(self, task: int) -> gym.Env:
        """Made when it is first needed, since an env in training keeps to one task."""
        if task not in self._opened:
            self._opened[task] = self._makers[task]()
        return self._opened[task]


def task_names(observations: gym.Space) -> list[str]:
    """Empty unless they are a family's."""
    space = observations.get(TASK) if isinstance(observations, Dict) else None
    return space.names if isinstance(space, Tasks) else []


def seed_for_task(seed: int, task: int, tasks: int) -> int:
    return seed - seed % tasks + task % tasks

"""One env as a family of skills, which differ only in the number that the policy is shown."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict

from irl.tasks.family import OBSERVATION, TASK, Tasks


class Skills(Tasks):
    """The number of a skill. It is the user's to choose, where a task is the env's."""

    def __init__(self, count: int) -> None:
        super().__init__([f"skill {number}" for number in range(count)])


class WithSkill(gym.ObservationWrapper):
    """An episode's skill is its seed modulo their number, as a family's task is."""

    def __init__(self, env: gym.Env, skills: int) -> None:
        super().__init__(env)
        self.observation_space = Dict({OBSERVATION: env.observation_space, TASK: Skills(skills)})
        self.skills, self.skill = skills, -1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.skill = (self.skill + 1 if seed is None else seed) % self.skills
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> dict[str, Any]:
        return {OBSERVATION: observation, TASK: np.int64(self.skill)}


def skill_count(observations: gym.Space) -> int:
    """0 unless they are those of a `WithSkill`."""
    space = observations.get(TASK) if isinstance(observations, Dict) else None
    return int(space.n) if isinstance(space, Skills) else 0

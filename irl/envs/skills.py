"""The envs of a run that learns skills."""

from typing import Any

import gymnasium as gym

from irl.core.conditioning import with_condition
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.tasks.skills import Skills, WithSkill


class SkillsFactory(EnvFactory):
    """Makes another factory's envs, under its name, with a skill in each observation."""

    def __init__(self, plain: EnvFactory, skills: int) -> None:
        vars(self).update(vars(plain), mdp=None)
        self.skills = skills
        self.spaces = with_condition(plain.spaces, Skills(skills))

    def make(self, *arguments: Any) -> gym.Env:
        return WithSkill(super().make(*arguments), self.skills)


def with_skills(factory: EnvFactory, skills: int) -> EnvFactory:
    """The factory as it is, for 0 skills."""
    if skills and factory.spaces.task:
        raise InputError(f"Skills are learned in a single task, and {factory.name} is a family of them.")
    if skills and factory.vector:
        raise InputError("Skills need an env for each, which they reset themselves, and not a vector env.")
    return SkillsFactory(factory, skills) if skills else factory

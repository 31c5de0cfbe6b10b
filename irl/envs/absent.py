"""What stands in for the env in a run that has none."""

import gymnasium as gym

from irl.config.schema import NO_ENV
from irl.config.traits import Traits
from irl.core.spaces import Spaces
from irl.envs.factory import FALLBACK_TIME_LIMIT, EnvFactory
from irl.errors import InputError


class NoEnv(EnvFactory):
    """It has the demos' spaces, and makes nothing."""

    mdp = None

    def __init__(self, spaces: Spaces, time_limit: int = FALLBACK_TIME_LIMIT) -> None:
        self.source = self.id = NO_ENV
        self.name, self.kwargs, self.spaces, self.time_limit = "offline", {}, spaces, time_limit
        self.secrets = {}

    @property
    def traits(self) -> Traits:
        return super().traits._replace(has_env=False)

    def make(self, n_envs: int = 1) -> gym.Env:
        raise InputError("This needs an env, and the run has none. Pass --env ID.")

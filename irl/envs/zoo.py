"""A PettingZoo parallel env as one env, whose observation and action have an entry for each agent."""

from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict
from gymnasium.wrappers import TimeLimit

from irl.core.extras import import_extra
from irl.core.protocols import SUCCESS_KEYS
from irl.envs.limits import first_limit, layers
from irl.errors import InputError

PREFIX = "pettingzoo:"


class JointEnv(gym.Env):
    """The agents are a team. Its reward is their mean, and its episode ends when the last of them is done.

    An agent that is done keeps its last observation, and its action is ignored.
    """

    def __init__(self, parallel: Any) -> None:
        if hasattr(parallel, "agent_iter"):
            raise InputError("The agents of this PettingZoo env take turns (AEC). Use its parallel_env.")
        self.parallel, self.names = parallel, {agent: str(agent) for agent in parallel.possible_agents}
        self.observation_space = Dict(self._named({a: parallel.observation_space(a) for a in self.names}))
        self.action_space = Dict(self._named({a: parallel.action_space(a) for a in self.names}))
        self.metadata = {"render_modes": [], **getattr(parallel, "metadata", {})}
        self.render_mode = getattr(parallel, "render_mode", None)

    @property
    def unwrapped(self) -> Any:
        return self.parallel.unwrapped

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, infos = self.parallel.reset(seed=seed, options=options)
        if absent := [name for agent, name in self.names.items() if agent not in obs]:
            raise InputError(
                f"Every possible agent must be there when an episode begins, and {absent[0]} is not."
            )
        self._obs, self._infos, self._live = self._named(obs), self._named(infos), list(self.names)
        return self._obs, self._infos

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        acting = self._live
        obs, rewards, terminated, truncated, infos = self.parallel.step(
            {agent: action[self.names[agent]] for agent in acting}
        )
        self._obs, self._infos = self._obs | self._named(obs), self._infos | self._named(infos)
        self._live = [agent for agent in acting if not (terminated[agent] or truncated[agent])]
        reward = np.array([rewards[agent] for agent in acting], float).sum() / len(self.names)
        ended, all_terminated = not self._live, all(terminated[agent] for agent in acting)
        return self._obs, reward, all_terminated, ended and not all_terminated, self._infos | self._success()

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def _named(self, values: dict[Any, Any]) -> dict[str, Any]:
        """Gymnasium and demo files need text for keys. Entries that are no agent's are left out."""
        return {name: values[agent] for agent, name in self.names.items() if agent in values}

    def _success(self) -> dict[str, bool]:
        """The team succeeds if all who say so do."""
        said = {key: [info[key] for info in self._infos.values() if key in info] for key in SUCCESS_KEYS}
        return {key: bool(np.all(marks)) for key, marks in said.items() if marks}


def is_zoo_env(env: object) -> bool:
    """By its attributes, so that no other env waits for PettingZoo's import."""
    return not isinstance(env, gym.Env) and hasattr(env, "possible_agents")


def joined(parallel: Any, time_limit: int | None = None) -> gym.Env:
    """PettingZoo has no wrapper for a time limit, but an env or the game inside it has `max_cycles`."""
    env = JointEnv(parallel)
    limits = [limit for limit in (time_limit, first_limit(layers(parallel), "max_cycles")) if limit]
    return TimeLimit(env, min(limits)) if limits else env


def make(env_id: str, max_episode_steps: int | None = None, **kwargs: Any) -> gym.Env:
    """An id like `pettingzoo:mpe2.simple_spread_v4` names a module that has a `parallel_env`."""
    import_extra("pettingzoo", extra="pettingzoo")
    return joined(import_module(env_id.removeprefix(PREFIX)).parallel_env(**kwargs), max_episode_steps)

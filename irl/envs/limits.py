"""The time limit that an env declares. Each library keeps it in a place of its own."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from irl.envs.driven import DrivenEnv

# Given to an env that declares no limit, so that no evaluation runs for ever.
FALLBACK_TIME_LIMIT = 10_000

WRAPPED = ("env", "_env", "aec_env", "unwrapped")  # Gymnasium's name, ManiSkill's and PettingZoo's
OWN_LIMITS = ("_max_episode_steps", "max_episode_steps", "max_episode_length")
SPEC_LIMITS = ("spec.max_episode_steps", "spec.config.max_episode_steps")
UNLIMITED = 2**31 - 1  # as envpool says it


def layers(env: Any) -> Iterator[Any]:
    """The env, and each that it wraps, from the outside in."""
    seen: set[int] = set()
    while env is not None and id(env) not in seen:
        yield env
        seen.add(id(env))
        inner = (getattr(env, name, None) for name in WRAPPED)
        env = next((each for each in inner if each is not None), None)


def first_limit(holders: Iterable[Any], *names: str) -> int | None:
    """Of the first holder that has a limit under one of these names."""
    for holder in holders:
        for name in names:
            with suppress(AttributeError, TypeError, OverflowError):
                if 0 < (limit := int(attrgetter(name)(holder))) < UNLIMITED:
                    return limit
    return None


def time_limit(env: gym.Env) -> int | None:
    """The least of Gymnasium's `TimeLimit`, and of wrappers that imitate it, as ManiSkill's does."""
    declared = []
    while isinstance(env, gym.Wrapper):
        declared.append(first_limit([env], "_max_episode_steps"))
        env = env.env
    if isinstance(env, DrivenEnv):
        declared.append(env.time_limit)
    return min(filter(None, declared), default=None)


def declared_time_limit(env: VectorEnv) -> int | None:
    """A spec comes last, since it may hold the registered limit where the user chose another."""
    own, core = first_limit(layers(env), *OWN_LIMITS), env.unwrapped
    if own or not isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return own or first_limit(layers(env), *SPEC_LIMITS)
    limited = all(core.call("has_wrapper_attr", "_max_episode_steps"))
    return max(core.get_attr("_max_episode_steps")) if limited else None

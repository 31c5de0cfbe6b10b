"""Whole episodes of a policy, on an env and a random stream that training never sees."""

import copy
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.protocols import Controller
from irl.core.seeding import draw_seed, stream
from irl.core.trees import Tree, map_leaves
from irl.demos.dataset import Demos
from irl.errors import InputError


class Transition(NamedTuple):
    """Raw values, named as in `Demos`."""

    observations: Tree
    actions: Any
    rewards: float
    next_observations: Tree
    terminated: bool
    truncated: bool


class RandomController:
    def __init__(self, action_space: gym.Space) -> None:
        self._space = copy.deepcopy(action_space)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        return self._space.sample(), None

    def seed(self, seed: int) -> None:
        self._space.seed(seed)


def play(
    policy: Controller, env: gym.Env, episodes: int, seed: int, purpose: str, deterministic: bool = True
) -> Iterator[list[Transition]]:
    """Each purpose has its own starts, so a policy is never evaluated on the episodes of its demos."""
    rng = stream(seed, purpose)
    policy.seed(draw_seed(rng))
    for _ in range(episodes):
        yield list(_episode(policy, env, draw_seed(rng), deterministic))


def true_returns(episodes: Iterable[list[Transition]]) -> np.ndarray:
    return np.array([sum(step.rewards for step in episode) for episode in episodes])


def random_return(env: gym.Env, episodes: int) -> float:
    """The return that scores 0. Its seed is fixed, so that all runs on an env share one scale."""
    return float(true_returns(play(RandomController(env.action_space), env, episodes, 0, "random")).mean())


def as_demos(episodes: Iterable[list[Transition]], **details: Any) -> Demos:
    columns = zip(*chain.from_iterable(episodes), strict=True)
    stacked = [map_leaves(lambda *leaves: np.stack(leaves), *column) for column in columns]
    return Demos.from_arrays(**dict(zip(Transition._fields, stacked, strict=True)), **details)


def _episode(policy: Controller, env: gym.Env, seed: int, deterministic: bool) -> Iterator[Transition]:
    # Observations are copied, since some envs reuse one array.
    obs = map_leaves(np.array, env.reset(seed=seed)[0])
    state, start, ended = None, True, False
    while not ended:
        action, state = policy.predict(obs, state, start, deterministic)
        action = _as_action(action, env.action_space)
        raw, reward, terminated, truncated, _ = env.step(copy.copy(action))
        next_obs = map_leaves(np.array, raw)
        yield Transition(obs, action, float(reward), next_obs, bool(terminated), bool(truncated))
        obs, start, ended = next_obs, False, terminated or truncated


def _as_action(given: Any, space: gym.Space) -> Any:
    """A scripted policy may give a list, a bool or a bare number."""
    values, shape = np.asarray(given), space.shape or ()
    if values.shape != shape and not {values.shape, shape} <= {(), (1,)}:
        raise InputError(f"The policy's action has the shape {values.shape}, and the env takes {space}.")
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        action = values.astype(space.dtype).reshape(shape)[()]
        if not isinstance(space, gym.spaces.Discrete) or (action == values and space.contains(action)):
            return action
    raise InputError(f"The policy gave the action {given}, and the env takes {space}.")

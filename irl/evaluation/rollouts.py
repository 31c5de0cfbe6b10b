"""Whole episodes of a policy, on an env and a random stream that training never sees."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.actions import as_action
from irl.core.protocols import SUCCESS_KEYS, Controller
from irl.core.seeding import draw_seed, stream
from irl.core.trees import Tree, map_leaves
from irl.demos.dataset import Demos
from irl.envs.cluster import EpisodeLost
from irl.envs.driven import DrivenEnv
from irl.envs.factory import EnvFactory
from irl.envs.guard import info_entry, require_finite
from irl.envs.vector import NO_FINAL_OBS, FirstEnv
from irl.evaluation.intervals import Sample
from irl.tasks.family import seed_for_task, task_names


class Transition(NamedTuple):
    """Raw values, named as in `Demos`."""

    observations: Tree
    actions: Any
    rewards: float
    next_observations: Tree
    terminated: bool
    truncated: bool
    success: bool | None = None  # where the env says
    entry: np.ndarray | None = None  # of the info, where one is read
    has_successor: bool = True
    intervened: bool | None = None  # where someone can take over from the policy


class Episode(list[Transition]):
    """Its steps, and its reset's seed. In a vector env that is the whole batch's. A driven env has none."""

    def __init__(self, steps: Iterable[Transition], seed: int | None) -> None:
        super().__init__(steps)
        self.seed = seed


def play(
    policy: Controller,
    env: gym.Env,
    episodes: int,
    seed: int,
    purpose: str,
    deterministic: bool = True,
    info_key: str | None = None,
) -> Iterator[Episode]:
    """Each purpose has its own starts, so a policy is never evaluated on the episodes of its demos.

    A family's tasks take turns, and each gets that many episodes.
    """
    rng, tasks = stream(seed, purpose), task_count(env)
    policy.seed(draw_seed(rng))
    player = Player(policy, deterministic, info_key)

    def episode(task: int, policy: Controller, deterministic: bool = deterministic) -> Episode:
        start = seed_for_task(draw_seed(rng), task, tasks)
        return Player(policy, deterministic, info_key).whole_episode(env, start)

    if isinstance(env, FirstEnv):
        for played in range(0, episodes, env.guard.n_envs):
            yield from player.together(env, draw_seed(rng), min(env.guard.n_envs, episodes - played))
        return
    if isinstance(driven := env.unwrapped, DrivenEnv) and driven.elapsed and driven.episodic:
        player.whole_episode(env, 0)  # it cannot be reset, so its episode is played out first
    explored = getattr(policy, "explored", None)  # an adaptive policy first has episodes that do not count
    for number in range(episodes * tasks):
        yield episode(number, explored(partial(episode, number, deterministic=False)) if explored else policy)


def true_return(episode: list[Transition]) -> float:
    return sum(step.rewards for step in episode)


def true_returns(episodes: Iterable[list[Transition]]) -> np.ndarray:
    return np.array([true_return(episode) for episode in episodes])


def outcome(episode: list[Transition]) -> bool | None:
    """The env's last word on success, if it had any. A policy that passes through the goal has not won."""
    said = [step.success for step in episode if step.success is not None]
    return said[-1] if said else None


def outcomes(episodes: Iterable[list[Transition]]) -> list[bool | None]:
    return [outcome(episode) for episode in episodes]


def ever_succeeded(episode: list[Transition]) -> bool:
    return any(step.success for step in episode)


def successes(marks: Sequence[bool | None]) -> Sample | None:
    """Of what `outcomes` gave. Some envs mark only successes, so one mark makes all episodes count."""
    if all(mark is None for mark in marks):
        return None
    return Sample.of(map(bool, marks), binary=True)


def success_rate(episodes: Iterable[list[Transition]]) -> float | None:
    sample = successes(outcomes(episodes))
    return sample.mean if sample else None


def figures(episodes: Sequence[list[Transition]], gamma: float) -> dict[str, Any]:
    discounted = [sum(gamma**time * step.rewards for time, step in enumerate(steps)) for steps in episodes]
    return {
        "mean_return": float(true_returns(episodes).mean()),
        "discounted_return": float(np.mean(discounted)),
        "success_rate": success_rate(episodes),
    }


def task_count(env: gym.Env) -> int:
    return len(task_names(env.observation_space)) or 1


def by_task(episodes: list[Episode], space: gym.Space) -> dict[str, list[Episode]]:
    """The episodes that `play` gave, by their task's name. Empty for a single env."""
    names = task_names(space)
    return {name: episodes[number :: len(names)] for number, name in enumerate(names)}


def play_at_random(factory: EnvFactory, env: gym.Env, episodes: int) -> Iterator[Episode]:
    """If the factory's gate allows it. The seed is fixed, so that all runs on an env share one scale."""
    policy = factory.gate.random_policy(factory.spaces)
    return play(policy, env, episodes, 0, "random", info_key=factory.info_key)


def random_return(factory: EnvFactory, episodes: int) -> float:
    """The return that scores 0."""
    with factory.make() as env:
        returns = true_returns(play_at_random(factory, env, episodes))
    return float(returns.mean())


def as_demos(episodes: Iterable[list[Transition]], **details: Any) -> Demos:
    steps = chain.from_iterable(episodes := list(episodes))
    *columns, marks, _, has_successor, intervened = zip(*steps, strict=True)
    stacked = [map_leaves(lambda *leaves: np.stack(leaves), *column) for column in columns]
    arrays = dict(zip(Transition._fields[:-4], stacked, strict=True))
    if intervened[0] is not None:
        arrays["intervened"] = intervened
    if any(mark is not None for mark in marks):
        arrays["success"] = [bool(outcome(episode)) for episode in episodes]
    return replace(Demos.from_arrays(**arrays, **details), has_successor=np.array(has_successor))


def as_recording(episodes: list[list[Transition]], **details: Any) -> Demos:
    """If no success lasts to the end, it may not have to, so one that had it and ran on gets no mark."""
    demos = as_demos(episodes, **details)
    if demos.success is None or demos.success.any():
        return demos
    unsure = [ever_succeeded(episode) and not episode[-1].terminated for episode in episodes]
    return replace(demos, success=np.where(unsure, np.nan, 0))


class Player(NamedTuple):
    policy: Controller
    deterministic: bool
    info_key: str | None = None

    def episode(self, env: gym.Env, seed: int) -> Iterator[Transition]:
        if isinstance(env, FirstEnv) and env.are_devices:
            yield from self.together(env, seed, 1)[0]
            return
        obs = map_leaves(_own_copy, env.reset(seed=seed)[0])
        state, start, ended = None, True, False
        while not ended:
            action, state = self._act(env, obs, state, start)
            yield (step := self._transition(obs, action, *env.step(map_leaves(copy.copy, action))))
            obs, start, ended = step.next_observations, False, step.terminated or step.truncated

    def whole_episode(self, env: gym.Env, seed: int) -> Episode:
        obeyed = None if isinstance(env.unwrapped, DrivenEnv) else seed
        while True:
            with suppress(EpisodeLost):  # a part of an episode would understate the return
                return Episode(self.episode(env, seed), obeyed)

    def together(self, env: FirstEnv, seed: int, count: int) -> list[Episode]:
        """The first episode of each of so many envs. Taking the first to end would favour short ones."""
        attended = env.guard.n_envs if env.are_devices else count  # no device repeats another's actions
        obs = [map_leaves(_own_copy, own) for own in env.reset_all(seed, attended)]
        episodes, playing = [Episode([], seed) for _ in range(count)], list(range(count))
        actions, states, starts = [None] * attended, [None] * attended, [True] * attended
        while playing:
            for each in range(attended) if env.are_devices else playing:
                actions[each], states[each] = self._act(env, obs[each], states[each], starts[each])
            results = env.step_all(actions)
            starts = [terminated or truncated for _, _, terminated, truncated, _ in results]
            for each in list(playing):
                episodes[each].append(step := self._transition(obs[each], actions[each], *results[each]))
                obs[each] = step.next_observations
                if step.terminated or step.truncated:
                    playing.remove(each)
            if env.are_devices:
                obs = env.observe(attended)
        return episodes

    def _act(self, env: gym.Env, obs: Tree, state: Any, start: bool) -> tuple[Any, Any]:
        action, state = self.policy.predict(obs, state, start, self.deterministic)
        return as_action(action, env.action_space), state

    def _transition(
        self, obs: Tree, action: Any, raw: Tree, reward: Any, terminated: bool, truncated: bool, info: Any
    ) -> Transition:
        success = next((bool(np.all(info[key])) for key in SUCCESS_KEYS if key in info), None)
        entry = info_entry(info, self.info_key) if self.info_key else None
        outcome = float(reward), map_leaves(_own_copy, raw), bool(terminated), bool(truncated)
        intervened = getattr(self.policy, "intervened", None)
        return Transition(obs, action, *outcome, success, entry, NO_FINAL_OBS not in info, intervened)


def _own_copy(values: Any) -> np.ndarray:
    """Some envs reuse one array."""
    return require_finite(np.array(values))

"""Measuring a policy, and recording demos from it."""

import logging
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium as gym

from irl.config.resolve import plain
from irl.core.runtime import cpu_settings, versions
from irl.core.signals import immediate_signals
from irl.demos.dataset import Demos
from irl.demos.write.hdf5 import COPY_IN_RUN, DEMO_FILE, save_demos
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.video import VIDEO, filmed
from irl.errors import require_at_least
from irl.evaluation.rollouts import Transition, as_demos, by_task, figures, play, task_count, true_returns
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.io.progress import progress_bar
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import LoadedPolicy, PolicySource, as_policy, require_fit

log = logging.getLogger(__name__)

USUAL_GAMMA = 0.99  # for a policy that does not say what it was trained with


def evaluate(
    policy: PolicySource,
    env: EnvSource | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    video: PathLike | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """A policy's true return. It has a score where it was learned from demos in the same env."""
    controller = as_policy(policy, vecnormalize, planning, reward)
    factory, origin = _env_of(controller, env, env_kwargs), controller.origin
    opened = factory.make() if video is None else filmed(factory, claim(video, VIDEO, force))
    with cpu_settings(threads=1), opened as world:
        played = _play(controller, world, episodes, seed, "evaluation", stochastic)
        # The observations are let go at once, since they may be images.
        outcomes = [
            [step._replace(observations=None, next_observations=None) for step in steps] for steps in played
        ]
    returns, gamma = true_returns(outcomes), USUAL_GAMMA if origin.gamma is None else origin.gamma
    same_task = (same_id(factory.id, origin.env_id) or factory.id == origin.env_id) and (
        factory.kwargs == origin.env_kwargs
    )
    tasks = by_task(outcomes, factory.spaces.observation)
    return figures(outcomes, gamma) | {
        "std_return": float(returns.std()),
        "episodes": len(returns),
        "score": origin.references.score(float(returns.mean())) if origin.references and same_task else None,
        "returns": returns.tolist(),
        "tasks": {name: figures(own, gamma) for name, own in tasks.items()},
    }


def record(
    policy: PolicySource,
    env: EnvSource | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Demos:
    """Roll a policy out into demos, and save them if `out` is given.

    If it is interrupted or fails, the episodes that it has finished are saved.
    """
    controller = as_policy(policy, vecnormalize, planning, reward)
    factory = _env_of(controller, env, env_kwargs)
    name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else type(policy).__name__
    path = None if out is None else claim(out, DEMO_FILE, force, [Path(name, COPY_IN_RUN)])
    provenance = {"policy": name, "seed": seed, "stochastic": stochastic, "versions": versions()}
    details = {"env_id": factory.id, "env_kwargs": plain(factory.kwargs), "provenance": provenance}
    finished: list[list[Transition]] = []
    try:
        with immediate_signals(), cpu_settings(threads=1), factory.make() as world:
            finished.extend(_play(controller, world, episodes, seed, "recording", stochastic))
    except BaseException:
        if path and finished:
            save_demos(as_demos(finished, **details), path := _unused(path))
            log.warning("Stopped early. The finished episodes, %d in all, are in %s.", len(finished), path)
        raise
    demos = as_demos(finished, **details)
    if path:
        save_demos(demos, path)
    return demos


def _unused(path: Path) -> Path:
    """Part of a recording does not replace a whole one."""
    names = (path.with_stem(f"{path.stem}-partial-{number}") if number else path for number in count())
    return next(name for name in names if not name.exists())


def _env_of(policy: LoadedPolicy, env: EnvSource | None, env_kwargs: dict[str, Any] | None) -> EnvFactory:
    factory = choose_env(env, env_kwargs, policy.origin.env_id, policy.origin.env_kwargs)
    require_fit(policy, factory)
    return factory


def _play(
    policy: LoadedPolicy, env: gym.Env, episodes: int, seed: int, purpose: str, stochastic: bool
) -> Iterable[list[Transition]]:
    require_at_least(1, episodes=episodes)
    require_at_least(0, seed=seed)
    played = play(policy, env, episodes, seed, purpose, deterministic=not stochastic)
    return progress_bar(purpose, episodes * task_count(env), "episode", played)

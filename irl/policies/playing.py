"""Playing a policy in its env, and recording demos from it."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym

from irl.config.schema import Config
from irl.config.validation import plain
from irl.core.runtime import cpu_settings, versions
from irl.core.signals import immediate_signals
from irl.demos.dataset import Demos
from irl.demos.devices import ON_DEVICE
from irl.demos.loading import DemoSource
from irl.demos.write.hdf5 import COPY_IN_RUN, DEMO_FILE, save_demos
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.envs.gate import Gate
from irl.envs.keeping import keeping
from irl.envs.skills import with_skills
from irl.errors import InputError, require_at_least
from irl.evaluation.rollouts import Episode, Transition, as_recording, play, task_count
from irl.io.files import PathLike
from irl.io.outputs import claim, unused_name
from irl.io.progress import progress_bar
from irl.policies.devices import is_device
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import LoadedPolicy, PolicySource, as_policy, require_fit
from irl.policies.trained import TrainedPolicy
from irl.tasks.simplex import Simplex
from irl.tasks.skills import skill_count

log = logging.getLogger(__name__)


def record(
    policy: PolicySource,
    env: EnvSource | EnvFactory | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    skill: int | None = None,
    task_demos: DemoSource | None = None,
    out: PathLike | None = None,
    force: bool = False,
    single_env: bool = False,
    random_actions: bool = False,
) -> Demos:
    """Roll a policy out into demos, and save them if `out` is given.

    If it is interrupted or fails, the episodes that it has finished are saved. `skill` picks one of diayn's,
    and `task_demos` shows a pearl policy its task. With `single_env`, the env is opened once, as a device is.
    `random_actions` lifts the limits on what a device is sent.
    """
    with keeping(env, single_env) as keeper:
        controller = as_policy(policy, vecnormalize, planning, reward, skill, task_demos)
        if skills := _skills_of(controller):
            raise InputError(
                f"The policy has {skills} skills. Say which to record: --skill 0 to {skills - 1}."
            )
        factory = env_of(controller, env, env_kwargs, keeper=keeper, random_actions=random_actions)
        name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else type(policy).__name__
        path = None if out is None else claim(out, DEMO_FILE, force, [Path(name, COPY_IN_RUN), task_demos])
        provenance = {"policy": name, "seed": seed, "stochastic": stochastic, "versions": versions()}
        provenance |= {} if skill is None else {"skill": skill}
        provenance |= {ON_DEVICE: True} if single_env and not random_actions else {}
        details = {"env_id": factory.id, "env_kwargs": plain(factory.kwargs), "provenance": provenance}
        return _record(controller, factory, episodes, seed, stochastic, path, details)


def _record(
    controller: LoadedPolicy,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    stochastic: bool,
    path: Path | None,
    details: dict[str, Any],
) -> Demos:
    finished: list[list[Transition]] = []
    try:
        with immediate_signals(), cpu_settings(threads=1), factory.make() as world:
            played = play_with_progress(controller, factory, world, episodes, seed, "recording", stochastic)
            finished.extend(played)
    except BaseException:
        if path and finished:
            save_demos(as_recording(finished, **details), path := unused_name(path))
            log.warning("Stopped early. The finished episodes, %d in all, are in %s.", len(finished), path)
        raise
    demos = as_recording(finished, **details)
    if path:
        save_demos(demos, path)
    return demos


def env_of(
    policy: LoadedPolicy,
    env: EnvSource | EnvFactory | None,
    env_kwargs: dict[str, Any] | None,
    demos: Demos | None = None,
    keeper: ExitStack | None = None,
    random_actions: bool = False,
    run: Config | None = None,
) -> EnvFactory:
    """Behind its gate. `run` holds the settings that the policy was trained with, where those are known."""
    naming = demos if demos and not policy.origin.env_id else policy.origin
    factory = choose_env(env, env_kwargs, naming.env_id, naming.env_kwargs, keeper=keeper)
    factory = with_skills(factory, _skills_of(policy))
    require_fit(policy, factory)
    if not isinstance(env, EnvFactory):  # or a run has set its gate
        on_device = is_device(factory, settings=run, policy=policy.origin, demos=demos)
        is_closed = on_device and not random_actions
        # A user's own function may well know the mask.
        factory.gate = Gate(open=not is_closed, minds_masks=is_closed and isinstance(policy, TrainedPolicy))
    if isinstance(policy, TrainedPolicy) and isinstance(policy.spaces.action, Simplex):
        factory.spaces = factory.spaces.with_action(policy.spaces.action)  # for random play's shares
    return factory


def _skills_of(policy: LoadedPolicy) -> int:
    """Among which it has yet to choose."""
    return skill_count(policy.spaces.observation) if isinstance(policy, TrainedPolicy) else 0


def play_with_progress(
    policy: LoadedPolicy,
    factory: EnvFactory,
    env: gym.Env,
    episodes: int,
    seed: int,
    purpose: str,
    stochastic: bool,
) -> Iterable[Episode]:
    require_at_least(1, episodes=episodes)
    require_at_least(0, seed=seed)
    if stochastic:
        factory.gate.require_open("--stochastic")
    player = factory.gate.admitted(policy, policy.spaces) if isinstance(policy, TrainedPolicy) else policy
    played = play(player, env, episodes, seed, purpose, not stochastic, factory.info_key)
    return progress_bar(purpose, episodes * task_count(env), "episode", played)

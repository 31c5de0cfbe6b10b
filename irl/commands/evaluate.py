"""Measuring a policy: by the env's reward, and by how like the demos it behaves."""

import logging
import os
from pathlib import Path
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from irl.config.reading import ReadConfig
from irl.config.resolve import validate
from irl.config.schema import Config, ImitationConfig
from irl.core.runtime import cpu_settings
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import expert_data
from irl.demos.loading import DemoSource, read_chosen
from irl.envs.factory import EnvFactory, EnvSource, same_id
from irl.envs.keeping import keeping
from irl.envs.video import VIDEO, filmed
from irl.errors import InputError
from irl.evaluation.match import Visits
from irl.evaluation.rollouts import by_task, figures, random_play, true_returns
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import LoadedPolicy, PolicySource, as_policy, for_task
from irl.policies.playing import env_of, play_with_progress
from irl.policies.trained import TrainedPolicy
from irl.runs import folder as runs
from irl.runs.clips import motion_target
from irl.runs.demo_checks import checked_aloud
from irl.runs.target import Target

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
    skill: int | None = None,
    task_demos: DemoSource | None = None,
    demos: DemoSource | None = None,
    read: dict[str, Any] | None = None,
    select: Any = None,
    video: PathLike | None = None,
    force: bool = False,
    single_env: bool = False,
) -> dict[str, Any]:
    """A policy's true return. It has a score where it was learned from demos in the same env, or in none.

    With `demos`, which `read` says how to read and `select` picks from, it also has a `match`. A run folder
    supplies its own. With `single_env`, one instance of the env does all the work. `skill` and `task_demos`
    are as for `record`.
    """
    with keeping(env, single_env) as keeper:
        controller = for_task(as_policy(policy, vecnormalize, planning, reward), skill, task_demos)
        reading = validate(read or {}, ReadConfig)
        given = None if demos is None else read_chosen(demos, reading, None, select)
        if given is None and select is not None:
            raise InputError("--select picks episodes of --demos, and none were given.")
        factory = env_of(controller, env, env_kwargs, given, keeper)
        target, config = _target(policy, given, factory)
        film = None if video is None else claim(video, VIDEO, force)
        return _measure(controller, factory, target, config, episodes, seed, stochastic, film)


def _measure(
    controller: LoadedPolicy,
    factory: EnvFactory,
    target: Target | None,
    config: ImitationConfig,
    episodes: int,
    seed: int,
    stochastic: bool,
    film: Path | None,
) -> dict[str, Any]:
    origin = controller.origin
    visits = target.visits(factory) if target else Visits(factory.spaces, factory.time_limit)
    factory.info_key, outcomes, match = target.info_key if target else None, [], None
    same_env = same_id(factory.id, origin.env_id) or factory.id == origin.env_id
    references = origin.references if same_env and factory.kwargs == origin.env_kwargs else None
    opened = filmed(factory, film) if film else factory.make()
    with cpu_settings(threads=1):
        with opened as world:
            observation = world.observation_space
            how = "evaluation", stochastic, factory.info_key
            for episode in play_with_progress(controller, world, episodes, seed, *how):
                visits.add(episode)
                # The observations are let go at once, since they may be images.
                outcomes.append([s._replace(observations=None, next_observations=None) for s in episode])
        if target and config.eval.random_episodes:
            with factory.make() as world:
                at_random = random_play(world, config.eval.random_episodes, factory.info_key)
                chance = target.visits(factory, at_random)
            match = target.match(chance, config)(visits)
            if isinstance(controller, TrainedPolicy) and controller.spaces.inferred:  # it has met no env
                references = target.references(chance)

    returns, gamma = true_returns(outcomes), USUAL_GAMMA if origin.gamma is None else origin.gamma
    tasks = by_task(outcomes, observation)
    return figures(outcomes, gamma) | {
        "std_return": float(returns.std()),
        "episodes": len(returns),
        "score": references.score(float(returns.mean())) if references else None,
        "match": match,
        "mean_length": float(np.mean(visits.lengths)),
        "terminated_share": float(np.mean(visits.terminated)),
        "returns": returns.tolist(),
        "tasks": {name: figures(own, gamma) for name, own in tasks.items()},
    }


def _target(
    policy: PolicySource, demos: Demos | None, factory: EnvFactory
) -> tuple[Target | None, ImitationConfig]:
    """What the policy is compared with, and the settings that say how."""
    try:
        config = _config_of(policy)
        if isinstance(config, ImitationConfig) and not config.demo_free and demos is None:
            return _own_target(Path(cast(PathLike, policy), runs.CHECKPOINT_FILE), config, factory), config
    except InputError as error:
        config = None
        if demos is None:
            log.warning("There is no match without --demos, since the run's own cannot be read. %s", error)
    if demos is None:
        return None, ImitationConfig()
    usual = ImitationConfig()
    if config and not config.eval.random_episodes:  # which may be unsafe in this env
        log.warning("There is no match, since it needs random play, and the run was told to do without.")
        usual = replace(usual, eval=config.eval)
    if isinstance(config, ImitationConfig) and config.reads_motion:
        return motion_target(demos, replace(config, episodes=None, subsample=1), factory), usual
    demos = checked_aloud(demos, factory)
    factory.spaces = factory.spaces.centred_on(demos.observations)
    expert = expert_data(demos, factory.spaces, subsample=1, seed=0)
    return Target.of(demos, expert, factory), usual


def _config_of(policy: PolicySource) -> Config | None:
    names = runs.CONFIG_FILE, runs.CHECKPOINT_FILE
    if not (isinstance(policy, str | os.PathLike) and all(Path(policy, name).is_file() for name in names)):
        return None
    return runs.Run(Path(policy)).config


def _own_target(checkpoint: Path, config: ImitationConfig, factory: EnvFactory) -> Target:
    """The rows that the run learned from, which its checkpoint holds wherever their file has gone."""
    with runs.CHECKPOINT_FORMAT.read(checkpoint) as state:
        saved = Spaces.restored(state["spaces"])
        factory.spaces = saved if saved.inferred else factory.spaces.coded_as(saved)
        return Target.restored(state["target"], factory.spaces, config.policy.frames)

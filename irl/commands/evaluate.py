"""Measuring a policy: by the env's reward, and by how like the demos it behaves."""

import logging
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from irl.config.schema import Config, EvalConfig, ImitationConfig
from irl.core.origin import References
from irl.core.runtime import cpu_settings
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import expert_data
from irl.demos.loading import DemoSource, read_config
from irl.demos.training import read_to_compare
from irl.envs.factory import EnvFactory, EnvSource, same_id
from irl.envs.gate import ALLOW
from irl.envs.keeping import keeping
from irl.envs.video import VIDEO, filmed
from irl.errors import InputError
from irl.evaluation.intervals import Sample
from irl.evaluation.match import Visits
from irl.evaluation.rollouts import (
    Episode,
    by_task,
    ever_succeeded,
    figures,
    outcomes,
    play_at_random,
    successes,
    true_return,
    true_returns,
)
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.keywords import ReadSettings
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import LoadedPolicy, PolicySource, as_policy
from irl.policies.playing import env_of, play_with_progress, prepare_to_play
from irl.policies.trained import TrainedPolicy
from irl.runs import folder as runs
from irl.runs.clips import motion_target
from irl.runs.demo_checks import checked_aloud
from irl.runs.target import Target
from irl.secrets import hidden
from irl.summaries import Evaluation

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
    base: PolicySource | None = None,
    demos: DemoSource | None = None,
    read: ReadSettings | None = None,
    select: Any = None,
    video: PathLike | None = None,
    force: bool = False,
    single_env: bool = False,
    random_actions: bool = False,
    list: bool = False,
) -> Evaluation:
    """A policy's true return. It has a score where it was learned from demos in the same env, or in none.

    With `demos`, which `read` says how to read and `select` picks from, it also has a `match`. A run folder
    supplies its own. With `single_env`, one instance of the env does all the work. `skill`, `task_demos` and
    `base` are as for `record`. A device gets no random play, and so no `match`, unless `random_actions` is
    true. With `list`, the result's "list" has a row for each episode.
    """
    run = _run_of(policy)
    single_env = single_env or bool(run and run.single_env)
    with keeping(env, single_env) as keeper:
        controller = as_policy(policy, vecnormalize, planning, reward, skill, task_demos, base=base)
        reading = read_config(read)
        backbone = controller.spaces.backbone if isinstance(controller, TrainedPolicy) else None
        given = None if demos is None else read_to_compare(demos, reading, select, filmed=bool(backbone))
        if given is None and select is not None:
            raise InputError("--select picks episodes of --demos, and none were given.")
        factory = env_of(controller, env, env_kwargs, given, keeper, random_actions, run)
        if backbone:
            factory.spaces = factory.spaces.seeing(backbone)
        target, config = _target(policy, given, factory)
        film = None if video is None else claim(video, VIDEO, force)
        prepare_to_play(controller, factory, episodes)
        result = _measure(controller, factory, target, config, episodes, seed, stochastic, film)
    if not list:
        del result["list"]
    return Evaluation(result)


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
    factory.info_key, played, match = target.info_key if target else None, [], None
    same_env = same_id(factory.id, origin.env_id) or factory.id == origin.env_id
    same_task = same_env and factory.kwargs == hidden(origin.env_kwargs)
    references = origin.references if same_task else None
    opened = filmed(factory, film) if film else factory.make()
    with cpu_settings(threads=1):
        with opened as world:
            observation = world.observation_space
            for episode in play_with_progress(
                controller, factory, world, episodes, seed, "evaluation", stochastic
            ):
                visits.add(episode)
                # The observations are let go at once, since they may be images.
                steps = (step._replace(observations=None, next_observations=None) for step in episode)
                played.append(Episode(steps, episode.seed))
        if target and not factory.gate.open:
            log.info("There is no match, since the env is sent no random actions. %s", ALLOW)
        elif target:
            count = config.eval.random_episodes or EvalConfig().random_episodes
            with factory.make() as world:
                chance = target.visits(factory, play_at_random(factory, world, count))
            match = target.match(chance, config)(visits)
            met_no_env = isinstance(controller, TrainedPolicy) and controller.spaces.inferred
            if met_no_env or (same_task and origin.gated and not references):
                references = target.references(chance)

    returns, gamma = true_returns(played), USUAL_GAMMA if origin.gamma is None else origin.gamma
    tasks = by_task(played, observation)
    ends = _interval(Sample.of(returns))
    success = successes(outcomes(played))
    return figures(played, gamma) | {
        "success_interval": _interval(success),
        "success_at_any_step": sum(map(ever_succeeded, played)) / len(played) if success else None,
        "return_interval": ends,
        "score_interval": _scored(ends, references),
        "std_return": float(returns.std()),
        "episodes": len(returns),
        "score": references.score(float(returns.mean())) if references else None,
        "match": match,
        "mean_length": float(np.mean(visits.lengths)),
        "terminated_share": float(np.mean(visits.terminated)),
        "returns": returns.tolist(),
        "tasks": {name: figures(own, gamma) for name, own in tasks.items()},
        "list": _episode_rows(played, [*tasks]),
    }


def _interval(sample: Sample | None) -> list[float] | None:
    _, low, high = sample.estimate() if sample else (None, None, None)
    return None if low is None or high is None or math.isnan(low) else [low, high]


def _scored(interval: list[float] | None, references: References | None) -> list[float] | None:
    scores = [references.score(end) for end in interval] if interval and references else []
    return sorted(score for score in scores if score is not None) or None


def _episode_rows(episodes: list[Episode], tasks: list[str]) -> list[dict[str, Any]]:
    marks = outcomes(episodes)
    reported = any(mark is not None for mark in marks)
    return [
        {
            "episode": number,
            "task": tasks[number % len(tasks)] if tasks else None,
            "seed": episode.seed,
            "return": true_return(episode),
            "length": len(episode),
            "success": bool(marks[number]) if reported else None,
            "terminated": episode[-1].terminated,
        }
        for number, episode in enumerate(episodes)
    ]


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
    usual = ImitationConfig()
    if demos is None:
        return None, usual
    if isinstance(config, ImitationConfig) and config.reads_motion:
        return motion_target(demos, replace(config, episodes=None, subsample=1), factory), usual
    demos = checked_aloud(demos, factory)
    factory.spaces = factory.spaces.centred_on(demos.observations)
    expert = expert_data(demos, factory.spaces, subsample=1, seed=0)
    return Target.of(demos, expert, factory), usual


def _run_of(policy: PolicySource) -> Config | None:
    """The settings of the run that is named, or whose own policy file is."""
    if not isinstance(policy, str | os.PathLike):
        return None
    path = Path(policy)
    folder = path.parent if path.name in (runs.POLICY_FILE, runs.BEST_POLICY_FILE) else path
    with suppress(InputError, OSError):  # a policy needs no run
        return runs.Run(folder).config
    return None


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

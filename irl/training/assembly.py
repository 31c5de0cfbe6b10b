"""The parts that every run has: an actor that collects, and a replay."""

import logging
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from irl.agents.averaging import Averaging
from irl.config.agents import DQNConfig, ExplorationConfig, MPCConfig, PPOConfig, SACConfig
from irl.config.schema import Config, ImitationConfig
from irl.core.batch import pixel_columns
from irl.core.compiler import Backend
from irl.core.protocols import Policy
from irl.core.runtime import memory_limit
from irl.core.seeding import stream
from irl.core.table import Table
from irl.envs.collector import Collector
from irl.envs.factory import EnvFactory
from irl.envs.stepping import FlatEnv
from irl.errors import InputError
from irl.nets.acting import Acting
from irl.nets.actor import Actor
from irl.nets.encoders import Encoding
from irl.nets.exploring import Exploring
from irl.replay.buffer import Replay
from irl.replay.priorities import Priorities
from irl.training import updates
from irl.training.loop import Training
from irl.training.supplies import Supplies, in_bursts

log = logging.getLogger(__name__)


class Pace(NamedTuple):
    """How a run collects. Its counts are of decisions."""

    n_envs: int
    round_steps: int
    replay_size: int
    sized_by: str  # the setting that decides the replay's size
    warmup: int = 0
    burst_steps: int | None = None  # between updates, where they do not follow every round


def pace_of(config: Config) -> Pace:
    agent = config.agent_settings
    if isinstance(config, ImitationConfig) and config.method == "dagger":
        return Pace(1, config.dagger.round_steps, config.steps, "steps")
    if isinstance(agent, PPOConfig):
        rollout = agent.n_envs * agent.rollout_steps
        return Pace(agent.n_envs, rollout, rollout, "ppo.rollout-steps")
    if isinstance(agent, MPCConfig):
        return Pace(1, 1, config.steps, "steps", agent.warmup_steps)
    sized_by, burst = f"{config.agent}.replay-size", agent.n_envs * agent.burst_steps
    return Pace(agent.n_envs, agent.n_envs, agent.replay_size, sized_by, agent.warmup_steps, burst)


def budget(config: Config) -> int:
    """The env steps that a run takes: the envs move together, and never exceed `steps`."""
    return config.steps - config.steps % (pace_of(config).n_envs * config.policy.action_repeat)


def has_start(config: Config) -> bool:
    """Whether the actor knows something before the first env step."""
    return bool(config.start.actor or (isinstance(config, ImitationConfig) and config.cloning.steps))


def without_learners(config: Config, env: EnvFactory, encoding: Encoding, demos: Replay | None) -> Training:
    pace, policy = pace_of(config), config.policy
    tasks = 1 if pace.n_envs % env.spaces.tasks else env.spaces.tasks  # dagger's one env meets them by chance
    decisions = budget(config) // policy.action_repeat
    if config.steps and not decisions:
        raise InputError(f"{config.steps} steps are too few for {pace.n_envs} envs to take one action each.")
    if 0 < decisions <= pace.warmup:
        log.warning(
            "All %d steps fall within the warm-up of %d, so the agent will not learn.",
            config.steps,
            pace.warmup * policy.action_repeat,
        )
    replay = Replay(_table(min(pace.replay_size, decisions), env, policy.frames, pace), pace.n_envs, tasks)
    actor = Actor(env.spaces, policy, encoding)
    supplies = Supplies(
        replay,
        demos,
        env.spaces,
        rng=stream(config.seed, "updates"),
        backend=Backend(_device(config.device), config.compile),
        budget=decisions,
        warmup=pace.warmup,
        shift=config.encoder.shift,
        priorities=Priorities(replay, config.replay) if config.replay.priority else None,
    )
    open_env = partial(FlatEnv, env, config.workers, policy.frames, policy.action_repeat)
    collector = Collector(open_env, pace.n_envs, _explorer(config, actor, supplies), config.seed, tasks)
    return Training(actor, actor, collector, supplies, pace.round_steps)


def add_running_statistics(training: Training, config: Config) -> None:
    """After the agent, so that PPO's targets use the statistics that its policy acted with."""
    pace = pace_of(config)
    period = pace.burst_steps or pace.round_steps
    training.updates["normalizer"] = updates.running_statistics(training.actor, period, training.supplies)


def add_averaging(training: Training, config: Config) -> None:
    if config.averaging:
        training.learners["averaging"] = averaging = Averaging(training.actor, config.averaging)
        training.warm_starts["averaging"] = training.updates["averaging"] = averaging.update
        training.policy = averaging.average
        if planning := training.planning:
            proposers = [
                averaging.average if actor is training.actor else actor for actor in planning.proposers
            ]
            training.planning = replace(planning, proposers=proposers)


def ready(training: Training, config: Config) -> Training:
    if period := pace_of(config).burst_steps:
        training.updates = {name: in_bursts(update, period) for name, update in training.updates.items()}
    training.learners.to(training.supplies.backend.device)
    return training


def _table(rows: int, env: EnvFactory, frames: int, pace: Pace) -> Table:
    pixels = pixel_columns(env.spaces, frames)
    size, limit = Table.size_in_bytes(rows, pixels), memory_limit()
    if 2 * size > limit:
        raise InputError(
            f"A replay of {rows} transitions would take {size / 1e9:.1f} GB, and a checkpoint as much again. "
            f"The memory holds {limit / 1e9:.1f} GB. Lower --{pace.sized_by}, or use smaller observations."
        )
    return Table(rows, pixels)


def _explorer(config: Config, actor: Actor, supplies: Supplies) -> Policy:
    acting = partial(Acting, actor, supplies.backend, supplies.budget / supplies.replay.n_envs)
    if isinstance(config, ImitationConfig) and config.method == "dagger":
        return acting(calm_share=1)
    match config.agent_settings:
        case SACConfig(calm_share=share):
            return acting(calm_share=share)
        case PPOConfig():
            return acting()
        case MPCConfig() if not has_start(config):
            return Exploring(acting(), actor.spaces, ExplorationConfig(random_share=1), lambda: 0, False)
        case MPCConfig():
            return acting()
        case settings:
            soft = isinstance(settings, DQNConfig) and settings.temperature > 0
            return Exploring(acting(), actor.spaces, config.exploration, lambda: supplies.replay.added, soft)


def _device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return device

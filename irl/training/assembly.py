"""Puts a run's parts together: its networks, replay, learners and collector, and the loop for them."""

import copy
import dataclasses
import logging
from functools import partial
from typing import Any

import torch

from irl.compile.backend import Backend, find_device
from irl.config.batches import why_lockstep
from irl.config.schema import Config
from irl.context import Context
from irl.core.batch import pixel_columns
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import Controller, Policy
from irl.core.runtime import memory_limit, seeded_torch
from irl.core.seeding import draw_seed, stream
from irl.core.table import Table
from irl.demos.expert import ExpertData
from irl.envs.collector import Collector
from irl.envs.factory import EnvFactory
from irl.envs.stepping import FlatEnv
from irl.envs.vector_collector import VectorCollector
from irl.errors import InputError
from irl.interfaces import Collection, Method, sampling_actor
from irl.methods.bc import warm_start
from irl.nets.encoders import Encoding, OwnEncoder
from irl.nets.heads import new_actor
from irl.replay.buffer import Replay
from irl.replay.device_table import DeviceTable
from irl.replay.motion import MotionReplay
from irl.replay.priorities import Priorities
from irl.training import checks
from irl.training.distributed import DistributedTrainer
from irl.training.early_stopping import EarlyStopping
from irl.training.ema import EMA
from irl.training.normalizing import RunningStatistics
from irl.training.novelty import with_novelty
from irl.training.overlap import OverlappingTrainer
from irl.training.parts import agent_of
from irl.training.restarts import Restarts, suits_restarts
from irl.training.task_reward import with_task_reward
from irl.training.team import Team
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)


def build_trainer(
    config: Config,
    env: EnvFactory,
    method: Method,
    demos: ExpertData | None = None,
    encoder: OwnEncoder | None = None,
    expert: Controller | None = None,
    plugins: Plugins = NO_PLUGINS,
    team: Team | None = None,
) -> Trainer:
    agent = agent_of(config, plugins, method)
    collection = agent.collection(config)
    if team and (reason := "--overlap has its own timing" if config.overlap else why_lockstep(config)):
        raise InputError(f"This run cannot be shared between processes, since {reason}.")
    if (team or config.overlap) and collection.burst_steps:  # they act on whole rounds
        collection = collection._replace(round_steps=collection.burst_steps, burst_steps=None)
    # Processes begin with the same networks, and gather different experience.
    seed = draw_seed(stream(config.seed, f"process {team.rank}")) if team and team.rank else config.seed
    backend = Backend(find_device(team.own_device(config.device) if team else config.device), config.compile)

    budget = _budget(config, collection.warmup)
    replay = _replay(config, env, demos, min(collection.replay_size, budget), collection, backend.device)
    priorities = Priorities(replay, config.replay) if config.replay.priority else None
    with seeded_torch(config.seed):
        actor = new_actor(
            agent.actor_spaces(config, env.spaces), config.policy, Encoding(config.encoder, encoder)
        )
        schedule = stream(seed, "updates"), backend, budget, collection.warmup
        context: Context[Any] = Context(
            config, env, actor, replay, *schedule, priorities, demos, expert, plugins
        )
        cloning = warm_start(context) if method.warm_starts else []
        signal = checks.checked_signal(method.build(context), context)
        signal = with_novelty(context, with_task_reward(context, signal))
        agents = agent.learners(context, signal)
    checks.require_learners(agents, "What an agent's learners() returns")

    acting = _with_own_actor(context) if config.overlap else context
    explorer = _gated(acting, agent.explorer(acting, agents))
    # After the agent, so that PPO's targets use the statistics that its policy acted with.
    has_statistics = method.warm_starts or agent.keeps_statistics
    normalizer = [] if has_statistics else [RunningStatistics(context, collection)]
    has_steps = config.counts_updates or not config.offline
    ema = [EMA(actor, config.averaging)] if config.averaging and has_steps else []
    validates = demos and len(demos.cloned.held_out(1))
    early_stopping = [EarlyStopping(context, ema[0].average if ema else actor)] if validates else []
    learners = [*cloning, *signal.learners, *agents, *normalizer, *ema, *early_stopping]
    if cloning and not team and suits_restarts(context, collection):
        learners.append(explorer := Restarts(context, explorer, learners))
    collector = _collector(context, explorer, seed)

    loop: Any = partial(OverlappingTrainer, acting=acting.actor) if config.overlap else Trainer
    loop = partial(DistributedTrainer, team=team) if team else loop
    trainer: Trainer = loop(context, collector, collection, signal, learners)
    if plugins:
        checks.require_saved(learners, trainer.modules)
    if "method" in plugins and signal.reward:
        checks.require_one_reward_each(signal.reward, context)
    return trainer


def _budget(config: Config, warmup: int) -> int:
    repeat = config.policy.action_repeat
    budget = config.budget // repeat
    if config.steps and not budget:
        raise InputError(
            f"{config.steps} steps are too few for {config.n_envs} envs to take one action each."
        )
    if 0 < budget <= warmup:
        message = "All %d steps fall within the warm-up of %d, so the agent will not learn."
        log.warning(message, config.steps, warmup * repeat)
    return budget


def _replay(
    config: Config,
    env: EnvFactory,
    demos: ExpertData | None,
    rows: int,
    collection: Collection,
    device: torch.device,
) -> Replay:
    pixels, n_envs = pixel_columns(env.spaces, config.policy.frames), config.n_envs
    if 2 * (size := Table.size_in_bytes(rows, pixels)) > (limit := memory_limit()):
        raise InputError(
            f"A replay of {rows} transitions would take {size / 1e9:.1f} GB, and a checkpoint as much again. "
            f"The memory holds {limit / 1e9:.1f} GB. Lower --{collection.sized_by}, or observe less."
        )
    new_table: Any = partial(DeviceTable, device=device) if env.device else Table
    if demos and demos.motion:
        return MotionReplay(new_table(rows, pixels), new_table, n_envs, demos.motion)
    tasks = 1 if n_envs % env.spaces.tasks else env.spaces.tasks  # a lone env meets them by chance
    return Replay(new_table(rows, pixels), n_envs, tasks)


def _gated(context: Context[Any], explorer: Policy) -> Policy:
    """Whatever an agent does to explore passes through here."""
    env = context.env
    if env.spaces.coding.any_unbounded and not context.config.offline:  # noise is a share of the range
        env.gate.require_open("With unbounded actions, and no demos to give their range, exploring")
    if context.config.has_planner:
        env.gate.require_open("A planner's search")
    # An agent that adds to the observation has an actor that cannot act alone.
    if context.actor.spaces.obs_size != env.spaces.obs_size:
        env.gate.require_open(f"{context.config.method}'s exploration")
        return explorer
    return env.gate.around(explorer, sampling_actor(context), env.spaces)


def _collector(context: Context[Any], explorer: Policy, seed: int) -> Collector | VectorCollector:
    config, env = context.config, context.env
    n_envs, frames = config.n_envs, config.policy.frames
    if env.vector and env.n_envs in (None, n_envs):
        device = context.backend.device if env.device else torch.device("cpu")
        return VectorCollector(partial(env.make, n_envs), env.spaces, n_envs, explorer, seed, frames, device)
    if env.vector and n_envs > 1:
        raise InputError(f"The run steps {n_envs} envs, and the vector env has {env.n_envs}.")
    if env.vector and env.n_envs != 1 and not (env.gate.open or config.offline):
        raise InputError(
            "This run steps one env, and the other devices of the batch would repeat its actions. "
            "Pass one env, or add --random-actions if any action is safe."
        )
    if env.vector and config.has_agent:
        log.warning("%s steps one env, so only the first of the vector env's is used.", config.agent)
    open_env = partial(FlatEnv, env, config.workers, frames, config.policy.action_repeat)
    return Collector(open_env, n_envs, explorer, seed, context.replay.tasks)


def _with_own_actor(context: Context[Any]) -> Context[Any]:
    """With a back end of its own too, since compiling a step saves and restores all that it may change."""
    backend = Backend(context.backend.device, context.backend.mode)
    return dataclasses.replace(context, actor=copy.deepcopy(context.actor), backend=backend)

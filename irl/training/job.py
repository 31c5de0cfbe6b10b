"""All that a run is built from, and the plumbing between its env and its learners."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch

from irl.cloning.restarts import Restarts
from irl.compile.backend import Backend, find_device
from irl.config.schema import Config
from irl.context import Context
from irl.core.batch import pixel_columns
from irl.core.plugins import Plugins
from irl.core.protocols import Controller, Policy
from irl.core.runtime import memory_limit
from irl.core.seeding import stream
from irl.core.table import Table
from irl.demos.expert import ExpertData
from irl.envs.collector import Collector
from irl.envs.factory import EnvFactory
from irl.envs.stepping import FlatEnv
from irl.envs.vector_collector import VectorCollector
from irl.errors import InputError
from irl.interfaces import Agent, Collection, Learner, Method, sampling_actor
from irl.nets.encoders import Encoding, OwnEncoder
from irl.nets.heads import new_actor
from irl.replay.buffer import Replay
from irl.replay.device_table import DeviceTable
from irl.replay.motion import MotionReplay
from irl.replay.priorities import Priorities

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    config: Config
    env: EnvFactory
    method: Method
    agent: Agent
    collection: Collection
    seed: int  # of this process's experience. The networks start from the run's seed.
    device: str  # of this process
    demos: ExpertData | None = None
    encoder: OwnEncoder | None = None
    expert: Controller | None = None
    plugins: Plugins = field(default_factory=dict)
    base: Controller | None = None

    def in_whole_rounds(self) -> Self:
        """With a round for each burst of updates, for a loop that acts between rounds."""
        if not self.collection.burst_steps:
            return self
        rounds = self.collection._replace(round_steps=self.collection.burst_steps, burst_steps=None)
        return replace(self, collection=rounds)

    def new_context(self) -> Context[Any]:
        """With a new actor, whose weights are drawn from torch's stream."""
        config, budget = self.config, self._budget()
        backend = Backend(find_device(self.device), config.compile)
        replay = self._new_replay(min(self.collection.replay_size, budget), backend.device)
        spaces = self.agent.actor_spaces(config, self.env.spaces)
        warmup = self.collection.warmup
        if self.plugins and warmup >= budget:  # no setting fits a plug-in's to a short run
            warmup = budget // 2
        return Context(
            config=config,
            env=self.env,
            actor=new_actor(spaces, config.policy, Encoding(config.encoder, self.encoder)),
            replay=replay,
            rng=stream(self.seed, "updates"),
            backend=backend,
            budget=budget,
            warmup=warmup,
            priorities=Priorities(replay, config.replay) if config.replay.priority else None,
            expert_data=self.demos,
            expert=self.expert,
            base=self.base,
            plugins=self.plugins,
        )

    def new_explorer(self, context: Context[Any], agent_learners: Sequence[Learner]) -> Policy:
        return _gated(context, self.agent.explorer(context, agent_learners))

    def new_collector(self, context: Context[Any], explorer: Policy) -> Collector | VectorCollector:
        config, env = self.config, self.env
        n_envs, frames = config.n_envs, config.policy.frames
        if env.vector and env.n_envs in (None, n_envs):
            device = context.backend.device if env.device else torch.device("cpu")
            open_envs = partial(env.make, n_envs)
            return VectorCollector(open_envs, env.spaces, n_envs, explorer, self.seed, frames, device)
        if env.vector:
            self._require_one_of_batch()
        open_env = partial(FlatEnv, env, config.workers, frames, config.policy.action_repeat, self.base)
        step_limit = explorer.step_limit if isinstance(explorer, Restarts) else None
        return Collector(open_env, n_envs, explorer, self.seed, context.replay.tasks, step_limit)

    def _require_one_of_batch(self) -> None:
        config, env = self.config, self.env
        if config.n_envs > 1:
            raise InputError(f"The run steps {config.n_envs} envs, and the vector env has {env.n_envs}.")
        if not (env.gate.open or config.offline):
            raise InputError(
                "This run steps one env, and the other devices of the batch would repeat its actions. "
                "Pass one env, or add --random-actions if any action is safe."
            )
        if config.has_agent:
            log.warning("%s steps one env, so only the first of the vector env's is used.", config.agent)

    def _budget(self) -> int:
        config = self.config
        budget = config.budget // config.policy.action_repeat
        if config.steps and not budget:
            raise InputError(
                f"{config.steps} steps are too few for {config.n_envs} envs to take one action each."
            )
        return budget

    def _new_replay(self, rows: int, device: torch.device) -> Replay:
        env, n_envs = self.env, self.config.n_envs
        pixels = pixel_columns(env.spaces, self.config.policy.frames, base=bool(self.base))
        size, limit = Table.size_in_bytes(rows, pixels), memory_limit()
        if 2 * size > limit:
            raise InputError(
                f"A replay of {rows} transitions would take {size / 1e9:.1f} GB, and a checkpoint as much "
                f"again. The memory holds {limit / 1e9:.1f} GB. Lower --{self.collection.sized_by}, or "
                "observe less."
            )
        new_table: Any = partial(DeviceTable, device=device) if env.device else Table
        if self.demos and self.demos.motion:
            return MotionReplay(new_table(rows, pixels), new_table, n_envs, self.demos.motion)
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
    if context.actor.spaces.observation != env.spaces.observation:
        env.gate.require_open(f"{context.config.method}'s exploration")
    return env.gate.around(explorer, sampling_actor(context), env.spaces)

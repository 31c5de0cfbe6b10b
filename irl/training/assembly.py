"""The plain job, from top to bottom. `overlap.py`, `distributed.py` and `offline.py` each wrap it."""

import copy
import math
from typing import Any

from irl.cloning.prior import Cloning
from irl.cloning.restarts import Restarts, suits_restarts
from irl.config import default
from irl.context import Context
from irl.core.optim import copy_buffers, copy_weights, polyak_update
from irl.core.protocols import Metrics, Policy
from irl.core.runtime import seeded_torch
from irl.interfaces import Learner
from irl.nets.actor import Actor
from irl.training import checks
from irl.training.inverse_dynamics import with_guessed_actions
from irl.training.job import Job
from irl.training.normalizing import RunningStatistics
from irl.training.novelty import with_novelty
from irl.training.task_reward import with_task_reward
from irl.training.trainer import Assembly, Trainer


def plain_trainer(job: Job) -> Trainer:
    assembly = assemble(job)
    return Trainer(
        assembly, job.new_collector(assembly.context, explorer_of(job, assembly, assembly.context))
    )


def explorer_of(job: Job, assembly: Assembly, acting: Context[Any]) -> Policy:
    """The policy that collects, with the actor and the back end of `acting`."""
    explorer = job.new_explorer(acting, assembly.agent_learners)
    if suits_restarts(assembly.context, assembly.collection):
        explorer = Restarts(assembly.context, explorer, assembly.learners, acting.backend)
        assembly.learners.append(explorer)
    return explorer


def assemble(job: Job) -> Assembly:
    """Make the networks, and list the learners in the order of their updates."""
    config, method, agent = job.config, job.method, job.agent
    learners: list[Learner] = []
    with seeded_torch(config.seed):
        context = job.new_context()
        actor = context.actor

        # The policy starts as a clone of the demos.
        if method.warm_starts:
            assert job.demos
            observations = job.demos.cloned.observations(actor.spaces)
            actor.normalizer.fit(observations, actor.spaces, job.demos.noise, job.demos.relations)
            if context.config.cloning.steps and config.policy.head == "gaussian":
                context.cloning = Cloning(context)
                learners.append(context.cloning)

        # The method learns a reward, and the agent maximizes it.
        signal = checks.checked_signal(method.build(context), context)
        signal = with_guessed_actions(context, signal)
        signal = with_novelty(context, with_task_reward(context, signal))
        agent_learners = agent.learners(context, signal)
        checks.require_learners(agent_learners, "What an agent's learners() returns")
        learners += [*signal.learners, *agent_learners]

    # After the agent, so that PPO's targets use the statistics that its policy acted with.
    if not (method.warm_starts or agent.keeps_statistics or config.encoder.related):
        learners.append(RunningStatistics(context, job.collection))

    policy = actor
    if config.averaging and (config.counts_updates or not config.offline):
        averaging = Averaging(actor, config.averaging)
        learners.append(averaging)
        policy = averaging.average
    return Assembly(context, job.collection, signal, learners, agent_learners, policy)


class Averaging(Learner):
    """An exponential moving average of the actor's weights, which acts more steadily than the actor."""

    name = "averaging"

    def __init__(self, actor: Actor, horizon: int) -> None:
        """Weights from `horizon` steps ago count 1/e as much as the newest."""
        self.actor, self.horizon = actor, horizon
        self.average = copy.deepcopy(actor).requires_grad_(False)

    def warm_start(self) -> Metrics:
        self.actor_replaced()
        return {}

    def actor_replaced(self) -> None:
        copy_weights(self.average, self.actor)

    def update(self, steps: range) -> Metrics:
        horizon = min(self.horizon, default.AVERAGING_SHARE * steps.stop)
        polyak_update(self.average, self.actor, -math.expm1(-len(steps) / horizon))
        copy_buffers(self.average, self.actor)
        return {}

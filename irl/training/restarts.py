"""Random restarts of behavioural cloning, for a clone that falls where the demos do not.

Clones of the same few demos fit them equally well, yet one hops for ever and the next falls at once. Only the
env can tell them apart, and a fall is found out in far fewer steps than the agent needs to mend it.
"""

import copy
import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from irl.agents.bc_regularizer import BCRegularizer
from irl.agents.td3 import TD3
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import TERMINATED
from irl.core.optim import polyak_update
from irl.core.protocols import Metrics, Policy
from irl.core.runtime import seeded_torch
from irl.interfaces import Collection, Learner
from irl.methods.bc import Cloning, pretrain
from irl.nets.acting import Acting
from irl.training.ema import EMA

log = logging.getLogger(__name__)

# A clone has passed once it lasts this many time limits without a fall, or this many steps.
TRIAL_EPISODES, MOST_TRIAL_STEPS = 2, 2000
# A new clone undoes what the actor has learned, so all trials end within the length of this many.
DEADLINE = 5


def suits_restarts(context: Context[ImitationConfig], collection: Collection) -> bool:
    config, env, spaces = context.config, context.env, context.spaces
    wanted = (
        config.cloning.restarts > 0 and not config.start.actor and spaces.continuous and not spaces.images
    )
    off_policy = config.has_agent and "replay" in config.agent_row.offers and not config.has_planner
    stepwise = config.n_envs * collection.round_steps == 1 and not (config.overlap or env.vector)
    on_a_device = config.single_env or env.shared  # which cannot wait while a clone is trained
    return wanted and off_policy and stepwise and not on_a_device and _demos_last(context)


def _demos_last(context: Context[ImitationConfig]) -> bool:
    """Otherwise an ending may be the goal, or a slip that a good clone shares. Not every file marks them."""
    demos = context.expert_data
    assert demos and demos.episodes is not None
    mean_length = len(demos.episodes) * context.config.subsample / (demos.episodes.max() + 1)
    return not demos.end_share and mean_length > context.env.time_limit / 2


class Trials(nn.Module):
    number: Tensor  # of the clone on trial. 0 is the agent, and 1 the clone that it began as.
    began: Tensor  # the step at which this trial did
    record: Tensor  # the most steps that an earlier clone lasted

    def __init__(self, cloning: Cloning) -> None:
        super().__init__()
        self.cloning = cloning
        for name in ("number", "began", "record"):
            self.register_buffer(name, torch.tensor(0))


class Restarts(Learner):
    """After an early fall, clones take turns in the env without noise, each until it falls or passes.

    One that outlasts all before it becomes the policy. Their steps are the run's, and the agent learns from
    them, so this is also the policy that collects.
    """

    name = "restarts"

    def __init__(
        self, context: Context[ImitationConfig], explorer: Policy, learners: Sequence[Learner]
    ) -> None:
        self.context, self.explorer, self.carry_size = context, explorer, explorer.carry_size
        self.followers = [each for each in learners if isinstance(each, BCRegularizer | EMA)]
        modules = (module for learner in learners for module in learner.modules.values())
        self.target_actors = [module.target_actor for module in modules if isinstance(module, TD3)]
        self.clone = copy.deepcopy(context.actor)
        self.trials = Trials(Cloning(self.clone))
        self.modules = {self.name: self.trials}
        limit = context.env.time_limit // context.config.policy.action_repeat
        self.length = min(TRIAL_EPISODES * limit, MOST_TRIAL_STEPS)
        self.clones = 1 + context.config.cloning.restarts
        self.acting = Acting(self.clone, context.backend, self.length)

    def warm_start(self) -> Metrics:
        self.clone.load_state_dict(self.context.actor.state_dict())
        return {}

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._is_open(self.context.replay.added + 1) and self.trials.number:
            return self.acting.act(obs, carry, None)
        return self.explorer.act(obs, carry, rng)

    def watch(self) -> None:
        """Called after every step, and not in bursts, so that each clone begins its own episode."""
        trials, replay = self.trials, self.context.replay
        if not self._is_open(step := replay.added):
            return
        number, lasted = int(trials.number), step - int(trials.began)
        if number > 1 and lasted == trials.record + 1:
            self._adopt(number)
        if replay[replay.newest(1)][0, TERMINATED]:
            trials.record.clamp_(min=lasted if number else 0)
            trials.began.fill_(step)
            trials.number.add_(1)
            if not number:
                log.info("The policy fell early, so up to %d clones of the demos take turns.", self.clones)
            elif self._is_open(step + 1):
                self._clone_anew(number + 1)

    def _is_open(self, step: int) -> bool:
        """Whether the step comes before the deadline, before any clone has passed, and with a clone left."""
        began, number = self.trials.began, self.trials.number
        return (
            step <= DEADLINE * self.length and step - int(began) <= self.length and int(number) <= self.clones
        )

    def _clone_anew(self, number: int) -> None:
        context, cloning = self.context, self.trials.cloning
        with seeded_torch(context.config.seed, f"clone {number}"):
            self.clone.load_state_dict(self.clone.sibling().state_dict())
            cloning.optimizer.restart()
            pretrain(context, cloning, context.sample_cloned, context.config.cloning)

    def _adopt(self, number: int) -> None:
        log.info("Clone %d lasts longer without a fall than those before it, and becomes the policy.", number)
        self.context.actor.load_state_dict(self.clone.state_dict())
        for target in self.target_actors:
            polyak_update(target, self.clone, 1)
        for follower in self.followers:
            follower.warm_start()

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
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import TERMINATED
from irl.core.protocols import Metrics, Policy
from irl.core.runtime import seeded_torch
from irl.interfaces import Collection, Learner
from irl.methods.bc import Cloning, pretrain
from irl.nets.acting import Acting
from irl.training.ema import EMA

log = logging.getLogger(__name__)

# A clone has passed once it lasts this many time limits without a fall, or this many steps.
TRIAL_EPISODES, MOST_TRIAL_STEPS = 2, 2000


def suits_restarts(context: Context[ImitationConfig], collection: Collection) -> bool:
    """They need an agent that learns from others' steps, and clones that are quick to make."""
    config, spaces = context.config, context.spaces
    assert context.expert_data
    wanted = config.cloning.restarts > 0 and not config.start.actor
    endings_are_slips = context.expert_data.end_share < 0.5
    off_policy = config.has_agent and "replay" in config.agent_row.offers and not config.has_planner
    stepwise = config.n_envs * collection.round_steps == 1 and not context.env.vector
    return (
        wanted and endings_are_slips and off_policy and stepwise and spaces.continuous and not spaces.images
    )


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
        self.clone = copy.deepcopy(context.actor)
        self.trials = Trials(Cloning(self.clone))
        self.modules = {self.name: self.trials}
        limit = context.env.time_limit // context.config.policy.action_repeat
        self.length = min(TRIAL_EPISODES * limit, MOST_TRIAL_STEPS)
        self.acting = Acting(self.clone, context.backend, self.length)

    def warm_start(self) -> Metrics:
        self.clone.load_state_dict(self.context.actor.state_dict())
        return {}

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._lasted() < self.length and 0 < int(self.trials.number) <= self._clones:
            return self.acting.act(obs, carry, None)
        return self.explorer.act(obs, carry, rng)

    def watch(self) -> None:
        """Called after every step, and not in bursts, so that each clone begins its own episode."""
        trials, replay = self.trials, self.context.replay
        if (lasted := self._lasted()) > self.length or (number := int(trials.number)) > self._clones:
            return
        if number > 1 and lasted == trials.record + 1:
            self._adopt(number)
        if replay[replay.newest(1)][0, TERMINATED]:
            trials.record.clamp_(min=lasted if number else 0)
            trials.began.fill_(replay.added)
            trials.number.add_(1)
            if 0 < number < self._clones:
                self._clone_anew(number + 1)

    @property
    def _clones(self) -> int:
        return 1 + self.context.config.cloning.restarts

    def _lasted(self) -> int:
        return self.context.replay.added - int(self.trials.began)

    def _clone_anew(self, number: int) -> None:
        context, cloning = self.context, self.trials.cloning
        with seeded_torch(context.config.seed, f"clone {number}"):
            self.clone.load_state_dict(self.clone.sibling().state_dict())
            cloning.optimizer.restart()
            pretrain(context, cloning, context.sample_demos, context.config.cloning)

    def _adopt(self, number: int) -> None:
        log.info("Clone %d lasts longer without a fall than those before it, and becomes the policy.", number)
        self.context.actor.load_state_dict(self.clone.state_dict())
        for follower in self.followers:
            follower.warm_start()

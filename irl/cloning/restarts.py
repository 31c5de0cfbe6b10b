"""Restarts of the clone, and then of episodes, for a policy that falls where the demos do not.

Clones of the same few demos fit them equally well, yet one hops for ever and the next falls at once. Only the
env can tell them apart, and a fall is found out in far fewer steps than the agent needs to mend it.
Later on, a runner may fall only as it sets off, and then learns little from the rest of an episode.
"""

import copy
import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from irl.cloning.prior import pretrain
from irl.compile.backend import Backend
from irl.config import default
from irl.config.schema import ImitationConfig
from irl.config.usage import why_no_restarts
from irl.context import Context
from irl.core.batch import TERMINATED
from irl.core.protocols import Metrics, Policy
from irl.core.runtime import seeded_torch
from irl.core.seeding import stream
from irl.interfaces import Collection, Learner
from irl.nets.acting import Acting
from irl.nets.actor import Actor

log = logging.getLogger(__name__)


def suits_restarts(context: Context[ImitationConfig], collection: Collection) -> bool:
    config, env = context.config, context.env
    if not (context.cloning and config.cloning.restarts) or why_no_restarts(config, env.traits):
        return False
    can_wait = collection.round_steps == 1 and not env.shared  # while a clone is trained
    return can_wait and _demos_last(context)


def _demos_last(context: Context[ImitationConfig]) -> bool:
    """Otherwise an ending may be the goal, or a slip that a good clone shares. Not every file marks them."""
    demos = context.expert_data
    assert demos and demos.episodes is not None
    mean_length = len(demos.episodes) * context.config.subsample / (demos.episodes.max() + 1)
    return not demos.end_share and mean_length > default.LASTING_SHARE * context.env.time_limit


class Trials(nn.Module):
    number: Tensor  # of the clone on trial. 0 is the agent, and 1 the clone that it began as.
    began: Tensor  # the step at which this trial did
    record: Tensor  # the most steps that an earlier clone lasted

    def __init__(self, clone: Actor) -> None:
        super().__init__()
        self.clone = clone
        for name in ("number", "began", "record"):
            self.register_buffer(name, torch.tensor(0))


class Restarts(Learner):
    """After an early fall, clones take turns in the env without noise, each until it falls or passes.

    One that outlasts all before it becomes the policy. Their steps are the run's, and the agent learns from
    them, so this is also the policy that collects.
    """

    name = "restarts"

    def __init__(
        self,
        context: Context[ImitationConfig],
        explorer: Policy,
        learners: Sequence[Learner],
        acting: Backend,
    ) -> None:
        self.context, self.explorer, self.carry_size = context, explorer, explorer.carry_size
        self.learners = tuple(learners)
        self.clone = copy.deepcopy(context.actor)
        self.trials = Trials(self.clone)
        self.modules = {self.name: self.trials}
        self.time_limit = context.env.time_limit // context.config.policy.action_repeat
        self.length = min(default.TRIAL_EPISODES * self.time_limit, default.MOST_TRIAL_STEPS)
        cloning = context.config.cloning
        self.clones = 1 + cloning.restarts
        self.acting = Acting(self.clone, acting, self.length)
        # A device is not reset in mid-motion, and an anchor that fades with each episode would fade too soon.
        self.may_cut = cloning.cut_episodes and context.env.gate.open and not cloning.anchor_episodes

    def warm_start(self) -> Metrics:
        self.clone.load_state_dict(self.context.actor.state_dict())
        return {}

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.is_open(self.context.replay.added + 1) and self.trials.number:
            return self.acting.act(obs, carry, None)
        return self.explorer.act(obs, carry, rng)

    def after_round(self) -> None:
        """A round is one step here, so each clone begins its own episode."""
        trials, replay = self.trials, self.context.replay
        step = replay.added
        if not self.is_open(step):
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
            elif self.is_open(step + 1):
                self._clone_anew(number + 1)

    def is_open(self, step: int) -> bool:
        """Whether the step comes before the deadline, before any clone has passed, and with a clone left."""
        in_time = step <= default.MOST_TRIALS_TIME * self.length
        return (
            in_time
            and step - int(self.trials.began) <= self.length
            and int(self.trials.number) <= self.clones
        )

    def step_limit(self, seed: int, falls: list[int]) -> int | None:
        """After the trials, most episodes end once they are well past where recent ones fell."""
        if not (self.may_cut and falls) or self.is_open(self.context.replay.added + 1):
            return None
        limit = int(default.PAST_FALLS * np.median(falls))
        is_whole = limit >= self.time_limit or stream(seed, "whole").random() < default.WHOLE_SHARE
        return None if is_whole else limit

    def _clone_anew(self, number: int) -> None:
        context = self.context
        with seeded_torch(context.config.seed, f"clone {number}"):
            self.clone.load_state_dict(self.clone.sibling().state_dict())
            pretrain(context, self.clone, context.sample_cloned, context.config.cloning)

    def _adopt(self, number: int) -> None:
        log.info("Clone %d lasts longer without a fall than those before it, and becomes the policy.", number)
        self.context.actor.load_state_dict(self.clone.state_dict())
        for learner in self.learners:
            learner.actor_replaced()

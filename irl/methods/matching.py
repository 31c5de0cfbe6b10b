"""Feature matching (Abbeel and Ng, 2004), added to a discriminator's reward."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from irl.config.methods import MatchingConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.rewards.network import RewardNet


def with_feature_matching(
    context: Context[ImitationConfig], net: RewardNet, learners: list[Learner]
) -> Signal:
    """The signal of a learned reward network, which is saved without this term."""
    if not context.config.matching.weight:
        return Signal(net, learners, saved=net)
    matching = MatchingLearner(context, net)
    return Signal(matching.reward, [*learners, matching], saved=net)


class MatchingLearner(Learner):
    name = "matching"

    def __init__(self, context: Context[ImitationConfig], net: RewardNet) -> None:
        self.context, self.reward = context, MeanMatching(net, context.config.matching)
        self.modules = {}  # the trainer saves the reward
        self.step_for = cache(lambda rows: context.compile(self._step, self.name, context.budget / rows))

    def update(self, steps: range) -> Metrics:
        newest, strength = self.context.replay.latest(len(steps)), self.reward.strength(steps.stop)
        return self.step_for(len(steps))(newest, strength)

    def _step(self, rows: Tensor, strength: Tensor) -> Metrics:
        return self.reward.update(self.context.unpack(rows), strength)


class MeanMatching(nn.Module):
    """The reward of `net`, and more for moving the policy's mean state towards the demos'.

    A discriminator can tell a few hundred rows apart by their details, and so neglects a plain bias
    such as walking a little too slowly. The mean is what few rows measure best.
    """

    learner_mean: Tensor  # standardised, so the demos' is zero
    slope: Tensor

    def __init__(self, net: RewardNet, config: MatchingConfig) -> None:
        super().__init__()
        self.net, self.config = net, config
        self.register_buffer("learner_mean", torch.zeros(net.state_size))
        self.register_buffer("slope", torch.zeros(net.state_size))

    def forward(self, batch: Batch) -> Tensor:
        # Centred on the policy, so that it rewards neither surviving nor falling.
        return self.net(batch) + ((self.net.state(batch.obs) - self.learner_mean) * self.slope).sum(-1)

    def strength(self, step: int) -> Tensor:
        """It comes in late, since a policy that is still far off would chase the mean, not the behaviour."""
        return torch.tensor(min(max(step / self.config.delay - 1, 0.0), 1.0))

    def update(self, newest: Batch, strength: Tensor) -> Metrics:
        share = -math.expm1(-len(newest.obs) / self.config.memory)
        self.learner_mean.lerp_(self.net.state(newest.obs).mean(0), share)
        gap = self.learner_mean.square().sum().sqrt()
        # It is never steeper than the gradient penalty lets the discriminator be.
        self.slope.copy_(-strength * self.learner_mean / gap.clamp(min=1 / self.config.weight))
        return {"gap": gap}

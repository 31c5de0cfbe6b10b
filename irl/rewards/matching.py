"""Feature matching (Abbeel and Ng, 2004), added to a discriminator's reward."""

import math

import torch
from torch import Tensor, nn

from irl.config.methods import MatchingConfig
from irl.core.batch import Batch
from irl.core.protocols import Metrics
from irl.rewards.network import RewardNet


class MeanMatching(nn.Module):
    """Pays what `net` pays, and more for moving the learner's mean state towards the demos'.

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
        # Centred on the learner, so that it pays neither for surviving nor for falling.
        return self.net(batch) + ((self.net.state(batch.obs) - self.learner_mean) * self.slope).sum(-1)

    def update(self, newest: Batch, step: int) -> Metrics:
        share = -math.expm1(-len(newest.obs) / self.config.memory)
        self.learner_mean.lerp_(self.net.state(newest.obs).mean(0), share)
        gap = self.learner_mean.norm()
        # It comes in late, since a learner that is still far off would chase the mean in place of
        # the behaviour. It is never steeper than the gradient penalty lets the discriminator be.
        strength = min(max(step / self.config.delay - 1, 0), 1)
        self.slope.copy_(-strength * self.learner_mean / gap.clamp(min=1 / self.config.weight))
        return {"gap": gap}

"""A running mean of the actor's weights, which acts more steadily than any one of them."""

import copy
import math

import torch
from torch import nn

from irl.core.optim import copy_buffers, move_towards
from irl.core.protocols import Metrics
from irl.nets.actor import Actor

# Early on the actor improves fast, so the horizon is at most this share of the steps so far.
SHARE_OF_RUN = 0.1


class Averaging(nn.Module):
    def __init__(self, actor: Actor, horizon: int) -> None:
        """Weights from `horizon` env steps ago count 1/e as much as the newest."""
        super().__init__()
        self.actor, self.horizon = actor, horizon
        self.average = copy.deepcopy(actor).requires_grad_(False)

    @torch.no_grad()
    def update(self, covered: range) -> Metrics:
        """Take in the weights that a round ended with. The warm start, which covers no steps, is copied."""
        horizon = min(self.horizon, SHARE_OF_RUN * covered.stop)
        move_towards(self.average, self.actor, -math.expm1(-len(covered) / horizon) if horizon else 1)
        copy_buffers(self.average, self.actor)
        return {}

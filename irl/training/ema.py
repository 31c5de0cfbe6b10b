"""An exponential moving average (EMA) of the actor's weights, which acts more steadily than the actor."""

import copy
import math
from functools import cached_property

import torch
from torch import Tensor

from irl.core.protocols import Metrics
from irl.interfaces import Learner
from irl.nets.actor import Actor

# Early on the actor improves fast, so the horizon is at most this share of the steps so far.
SHARE_OF_RUN = 0.1


class EMA(Learner):
    name = "averaging"

    def __init__(self, actor: Actor, horizon: int) -> None:
        """Weights from `horizon` steps ago count 1/e as much as the newest."""
        self.actor, self.horizon = actor, horizon
        self.average = copy.deepcopy(actor).requires_grad_(False)

    def warm_start(self) -> Metrics:
        return self._follow(1)

    def update(self, steps: range) -> Metrics:
        return self._follow(-math.expm1(-len(steps) / min(self.horizon, SHARE_OF_RUN * steps.stop)))

    def _follow(self, tau: float) -> Metrics:
        weights, buffers = self._pairs
        for slow, fast in weights:
            slow.lerp_(fast, tau)
        for copied, buffer in buffers:  # weights mean nothing without their statistics
            copied.copy_(buffer)
        return {}

    @cached_property
    def _pairs(self) -> list[list[tuple[Tensor, Tensor]]]:
        """Walking the modules takes longer than the arithmetic. By now they are on their device."""
        kinds = torch.nn.Module.parameters, torch.nn.Module.buffers
        return [
            [(a, b.detach()) for a, b in zip(of(self.average), of(self.actor), strict=True)] for of in kinds
        ]

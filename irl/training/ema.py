"""An exponential moving average (EMA) of the actor's weights, which acts more steadily than the actor."""

import copy
import math

from irl.core.optim import copy_buffers, polyak_update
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
        polyak_update(self.average, self.actor, tau)
        copy_buffers(self.average, self.actor)
        return {}

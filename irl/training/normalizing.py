"""Observation normalisation from the actor's own experience, where there are no demos to fit it to."""

import math
from typing import Any

from irl.context import Context, passes_multiple
from irl.core.protocols import Metrics
from irl.interfaces import Collection, Learner

PERIOD = 1000  # about how often it takes in new observations, in steps


class RunningStatistics(Learner):
    name = "normalizer"

    def __init__(self, context: Context[Any], collection: Collection) -> None:
        between_updates = context.replay.n_envs * (collection.burst_steps or collection.round_steps)
        self.context, self.period = context, math.ceil(PERIOD / between_updates) * between_updates

    def update(self, steps: range) -> Metrics:
        if passes_multiple(steps, self.period):
            self.context.actor.normalizer.observe(self.context.latest(self.period).obs)
        return {}

"""Adds the exploration bonus to any method's reward."""

from typing import Any

from irl.context import Context
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.rewards.novelty import Novelty


def with_novelty(context: Context[Any], signal: Signal) -> Signal:
    if not (signal.reward and context.config.novelty.weight):
        return signal
    novelty = Novelty(signal.reward, context.actor, context.config.novelty)
    return signal._replace(reward=novelty, learners=[*signal.learners, NoveltyLearner(context, novelty)])


class NoveltyLearner(Learner):
    name = "novelty"

    def __init__(self, context: Context[Any], novelty: Novelty) -> None:
        self.context, self.novelty = context, novelty
        self.modules = {}  # the trainer saves the reward

    def update(self, steps: range) -> Metrics:
        return self.novelty.update(self.context.latest(len(steps)), steps.stop, self.context.rng)

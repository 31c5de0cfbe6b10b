"""Behavioural cloning as a method of its own."""

from irl.cloning.offline import OfflineLearner
from irl.cloning.prior import CloningStep
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.interfaces import Method, Signal


class BC(Method):
    """The pretraining that other methods start with, and nothing after it."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal()


class ValidatedBC(Method):
    """Cloning as a run of its own, for any head, which `early_stopping.py` ends."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = OfflineLearner("cloning", context, CloningStep(context.actor), context.config.cloning)
        return Signal(learners=[learner])

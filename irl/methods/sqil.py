"""SQIL (Reddy et al., 2020): a reward of 1 for a demo's transition, and 0 for the policy's own."""

from functools import partial

from torch import Tensor

from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.interfaces import Method, Signal


class SQIL(Method):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal(partial(demo_reward, gamma=context.config.gamma), replays_demos=True)


def demo_reward(batch: Batch, gamma: float) -> Tensor:
    """A demo that terminates goes on earning, or the policy would do better never to finish."""
    return batch.reward * (1 + batch.terminated * gamma / (1 - gamma))

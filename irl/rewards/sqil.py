"""SQIL's reward (Reddy et al., 2020): 1 for a demo's transition and 0 for the learner's own."""

from torch import Tensor

from irl.core.batch import Batch


def demo_reward(batch: Batch, gamma: float) -> Tensor:
    """The sampler marks the demos' rows in the reward column.

    A demo that terminates goes on earning, or the learner would do better never to finish.
    """
    return batch.reward * (1 + batch.terminated * gamma / (1 - gamma))

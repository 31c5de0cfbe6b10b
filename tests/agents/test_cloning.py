import numpy as np

from irl.agents.cloning import Cloning, cloning_loss
from irl.config.schema import PolicyConfig
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces


def test_loss_and_gradients_match_numpy():
    learner = oracle.scramble(Cloning(Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))))
    batch = oracle.random_batch(np.random.default_rng(0), (8,), 3, 2)
    b = oracle.numpy_batch(batch)

    def reference(w):
        return ((np.tanh(oracle.gaussian(w, b.obs)[0]) - b.action) ** 2).mean()

    oracle.assert_matches(
        cloning_loss(learner.actor, batch), reference, learner, oracle.as_float64(learner), "actor."
    )

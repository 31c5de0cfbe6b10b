from types import SimpleNamespace

import numpy as np
import pytest
import torch

from irl.agents.bc_regularizer import BCRegularizer
from irl.config.agents import PolicyConfig
from irl.config.methods import CloningConfig
from irl.methods.bc import Cloning
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces


def regularizer(actor, cloning):
    return BCRegularizer(SimpleNamespace(actor=actor, config=SimpleNamespace(cloning=cloning)))


def test_loss_and_gradients_match_numpy():
    learner = oracle.scramble(Cloning(Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))))
    batch = oracle.random_batch(np.random.default_rng(0), (8,), 3, 2)
    b = oracle.numpy_batch(batch)

    def reference(w):
        return ((np.tanh(oracle.gaussian(w, b.obs)[0]) - b.action) ** 2).mean()

    oracle.assert_matches(
        learner.actor.cloning_loss(batch.pack()), reference, learner, oracle.as_float64(learner), "actor."
    )


def test_the_regularizer_and_its_gradients_match_numpy_as_the_anchor_fades():
    config = CloningConfig(weight=2, anchor_weight=3, anchor_episodes=2)
    bc = regularizer(Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh")), config)
    modules = oracle.scramble(torch.nn.ModuleDict({"actor": bc.actor, "anchor": bc.penalty}))
    demos, own = (oracle.random_batch(np.random.default_rng(seed), (8,), 3, 2) for seed in (0, 1))
    d, o = oracle.numpy_batch(demos), oracle.numpy_batch(own)
    bc.penalty.weight.fill_(3)
    weight = 3 * np.exp(-np.logical_or(o.terminated, o.truncated).sum() / 4)
    assert bc.penalty.fade(own)["weight"].item() == pytest.approx(weight) and weight < 3
    cloned_action = bc.penalty.cloned(own.obs).mode().double().numpy()

    def reference(w):
        at_demos, at_own = (np.tanh(oracle.gaussian(w, obs)[0]) for obs in (d.obs, o.obs))
        return 2 * ((at_demos - d.action) ** 2).mean() + weight * ((at_own - cloned_action) ** 2).mean()

    loss = bc.loss(demos.pack(), own.obs, bc.actor(own.obs))
    oracle.assert_matches(loss, reference, modules, oracle.as_float64(modules), "actor.")


def test_the_anchor_holds_the_policy_as_it_is_when_training_begins():
    actor, obs = Actor(box_spaces(), PolicyConfig()), 50 + torch.randn(32, 3)
    bc = regularizer(actor, CloningConfig())
    actor.normalizer.observe(obs)  # as loading a saved actor does, after the anchor is built
    bc.warm_start()
    assert torch.equal(bc.penalty.cloned(obs).mode(), actor(obs).mode())

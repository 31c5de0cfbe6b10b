from types import SimpleNamespace

import numpy as np
import pytest
import torch

import irl
from irl.cloning.prior import BCRegularizer, CloningStep, Ensemble
from irl.config.default import CloningConfig, PolicyConfig
from irl.core.table import Table
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from tests.support import oracle
from tests.support.runs import box_spaces, tiny, tiny_expert


def regularizer(actor, cloning):
    config = SimpleNamespace(cloning=cloning)
    parts = {"spaces": actor.spaces, "cloning": SimpleNamespace(ensemble=Ensemble(actor))}
    return BCRegularizer(SimpleNamespace(actor=actor, config=config, base=None, **parts))


def actions_of(actor, obs):
    return np.tanh(oracle.gaussian(oracle.as_float64(torch.nn.ModuleDict({"actor": actor})), obs)[0])


def test_loss_and_gradients_match_numpy():
    learner = oracle.scramble(CloningStep(Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))))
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
    modules = oracle.scramble(torch.nn.ModuleDict({"actor": bc.actor, "anchor": bc.anchor}))
    demos, own = (oracle.random_batch(np.random.default_rng(seed), (8,), 3, 2) for seed in (0, 1))
    d, o = oracle.numpy_batch(demos), oracle.numpy_batch(own)
    bc.anchor.weight.fill_(3)
    weight = 3 * np.exp(-np.logical_or(o.terminated, o.truncated).sum() / 4)
    bc.context.replay = Replay.holding(Table.holding(own.pack().float().numpy()))
    assert bc.update(range(8))["weight"].item() == pytest.approx(weight) and weight < 3
    cloned_action = bc.anchor.clone(own.obs).mode().double().numpy()

    def reference(w):
        at_demos, at_own = (np.tanh(oracle.gaussian(w, obs)[0]) for obs in (d.obs, o.obs))
        return 2 * ((at_demos - d.action) ** 2).mean() + weight * ((at_own - cloned_action) ** 2).mean()

    loss = bc.loss(demos.pack(), own.obs, bc.actor(own.obs))
    oracle.assert_matches(loss, reference, modules, oracle.as_float64(modules), "actor.")


def test_the_calibrated_anchor_and_its_gradients_match_numpy():
    actor = Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))
    bc = regularizer(actor, CloningConfig(weight=0, anchor_weight=50))
    modules = oracle.scramble(torch.nn.ModuleDict({"actor": actor, "anchor": bc.anchor}))
    own, *held_out = (oracle.random_batch(np.random.default_rng(seed), (8,), 3, 2) for seed in range(3))
    clone, members = bc.anchor.clone, bc.anchor.ensemble.members
    bc.anchor.ensemble.calibrate(clone, held_out)
    bc.update(range(4980, 5000))

    def apart(first, second):
        return ((first - second) ** 2).mean(-1)

    tests = [(member, oracle.numpy_batch(b)) for member, b in zip(members, held_out, strict=True)]
    errors = np.array([apart(actions_of(member, b.obs), b.action) for member, b in tests])
    spreads = np.array([apart(actions_of(member, b.obs), actions_of(clone, b.obs)) for member, b in tests])
    obs = own.obs.double().numpy()
    cloned = actions_of(clone, obs)
    variance = np.sqrt(spreads).mean() ** 2 + 0.1 * np.sqrt(errors).mean() ** 2 + 1e-5
    variance += np.mean([apart(actions_of(member, obs), cloned) for member in members], axis=0)

    def reference(w):
        distance = ((np.tanh(oracle.gaussian(w, obs)[0]) - cloned) ** 2).sum(-1)
        return (50 * (1 + 20_000 / 5000) * 7e-4 * distance / variance).mean()

    assert bc.anchor.ensemble.validation_error.item() == pytest.approx(errors.mean(), rel=1e-4)
    loss = bc.loss(None, own.obs, actor(own.obs))
    oracle.assert_matches(loss, reference, modules, oracle.as_float64(modules), "actor.")


def test_the_anchor_is_strong_where_the_demos_decide_the_action_and_weak_where_they_cannot(tmp_path):
    def weight(rule, name):
        settings = tiny(cloning={"steps": 400, "batch_size": 64}, policy={"hidden": [32]})
        demos = irl.record(rule, "Homing-v0", episodes=8)
        return irl.train(demos, out=tmp_path / name, **settings).metrics[-1]["anchor/weight"]

    rng = np.random.default_rng(0)
    assert weight(lambda obs: -obs / 2, "rule") > 10 * weight(lambda obs: rng.uniform(-1, 1, 1), "dice")


def test_a_run_takes_the_activation_of_the_actor_that_it_starts_from(line_demos, tmp_path):
    first = irl.train(line_demos, out=tmp_path / "a", **tiny(method="bc", policy={"activation": "relu"}))
    second = irl.train(line_demos, out=tmp_path / "b", **tiny(start={"actor": str(first.path)}))
    fresh = irl.train(line_demos, out=tmp_path / "c", **tiny(method="bc"))
    assert (second.config.policy.activation, fresh.config.policy.activation) == ("relu", "silu")


def test_the_anchor_holds_the_policy_as_it_is_when_training_begins():
    actor, obs = Actor(box_spaces(), PolicyConfig()), 50 + torch.randn(32, 3)
    bc = regularizer(actor, CloningConfig())
    actor.normalizer.observe(obs)  # as loading a saved actor does, after the anchor is built
    bc.warm_start()
    assert torch.equal(bc.anchor.clone(obs).mode(), actor(obs).mode())


def test_a_saved_critic_keeps_its_units(line_demos, tmp_path):
    expert = irl.train_expert("StayAlive-v0", out=tmp_path / "a", **tiny_expert())
    start = {"critic": str(expert.path)}
    sac = irl.train(line_demos, out=tmp_path / "b", **tiny(start=start)).config.sac
    assert (sac.critic_scale, sac.centering) == (10, True)
    with pytest.raises(irl.InputError, match=r"sac\.critic_scale 10"):
        irl.train(line_demos, out=tmp_path / "c", **tiny(start=start, sac={"critic_scale": 5}))

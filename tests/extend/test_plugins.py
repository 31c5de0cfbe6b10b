"""A user's own parts are treated as built-in ones are, and no file ever loads their code."""

import json
import random
import sys

import numpy as np
import pytest
import torch
from torch import nn

import irl
from irl import extend
from irl.runs.setup import Given, set_up_imitation
from irl.training.parts import settings_and_plugins
from tests.support import killing, plugins
from tests.support.plugins import FUNCTIONS, Density, Weighted
from tests.support.runs import flags, learned_arrays, needs_compiler, tiny, untimed

MODULE = "tests.support.plugins"
OWN = {
    "method": {"method": Density(width=3)},
    "agent": {"agent": Weighted()},
    "discriminator": {"discriminator": FUNCTIONS},
    "all": {"method": Density(), "agent": Weighted(n_envs=3)},
}


def stop_at_72(row):
    if row["step"] == 72:
        raise KeyboardInterrupt


@pytest.mark.parametrize("part", OWN)
def test_a_run_resumes_exactly_once_it_is_given_the_code_that_it_names(part, line_demos, tmp_path):
    settings = tiny(checkpoint={"every": 48}, **OWN[part])
    unbroken = irl.train(line_demos, out=tmp_path / "a", **settings)
    with pytest.raises(KeyboardInterrupt):
        irl.train(line_demos, out=tmp_path / "b", callback=stop_at_72, **settings)
    with pytest.raises(irl.InputError, match=rf"needs the \S+ {MODULE}:(Density|Weighted|hinge)"):
        irl.resume(tmp_path / "b")
    resumed = irl.resume(tmp_path / "b", **OWN[part])
    assert resumed.finished and learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    assert irl.evaluate(resumed, episodes=1)["episodes"] == 1


@needs_compiler
@pytest.mark.parametrize("part", ["all", "discriminator"])
def test_sound_parts_pass_the_check(part, line_demos):
    functions = {"discriminator": FUNCTIONS | {"network": lambda size: nn.Linear(size, 1)}}
    assert extend.check_learner(line_demos, **tiny(**(OWN[part] if part == "all" else functions))) is None


class Forgetful(plugins.Autoencoding):
    calls = 0

    def update(self, steps):
        self.calls += 1
        return self.step(self.context.sample_demos(8), torch.tensor(0.01 / self.calls))


class Unseeded(plugins.Autoencoding):
    def update(self, steps):
        return self.step(self.context.sample_demos(8), torch.tensor(0.01 * random.random()))


class Peeking(plugins.Autoencoding):
    def fit(self, rows, lr):
        return super().fit(rows, lr * (rows.sum().item() != 0))


class Frozen(plugins.Autoencoding):
    def fit(self, rows, lr):
        return super().fit(rows, lr * self.context.replay.added / 10)


class Torchy(plugins.Autoencoding):
    def __init__(self, context, width):
        super().__init__(context, width)
        self.optimizer = torch.optim.SGD(self.net.parameters())


def method_with(kind):
    class Flawed(extend.Method):
        def build(self, context):
            learner = kind(context, 4)
            return extend.Signal(lambda batch: -learner.error(batch.obs), [learner])

    return Flawed()


@needs_compiler
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Forgetful, "resumed run differs"),
        (Unseeded, "resumed run differs"),
        (Peeking, "density step is not compiled.*reads"),
        (Frozen, "compiled run differs"),
        (Torchy, "irl.extend.Adam"),
    ],
)
def test_the_check_names_each_kind_of_flaw(kind, cause, line_demos):
    with pytest.raises((irl.TrainingError, irl.InputError), match=cause):
        extend.check_learner(line_demos, **tiny(method=method_with(kind), agent=Weighted()))


def test_fields_are_settings_over_which_kwargs_and_flags_win(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny(method=Density(width=3), agent=Weighted, steps=25))
    assert (run.config.method_kwargs, run.config.gamma, run.metrics[-1]["step"]) == ({"width": 3}, 0.9, 24)
    changed, _ = settings_and_plugins({"gamma": 0.5}, {"method": Density(), "method_kwargs": {"width": 7}})
    assert (changed["method_kwargs"], changed["gamma"]) == ({"width": 7}, 0.5)


def test_an_objects_fields_win_over_a_files():
    stored = {"method_kwargs": {"width": 5}}
    found = [settings_and_plugins(stored, {"method": part})[0] for part in (Density(width=3), Density())]
    assert [settings["method_kwargs"]["width"] for settings in found] == [3, 5]


def giving(reward, learners=(), **attributes):
    """A method whose `learners` may be a function of the context."""

    def build(self, context):
        return extend.Signal(reward, learners(context) if callable(learners) else learners)

    return type("Giving", (extend.Method,), {"build": build, **attributes})()


def learner_with(**attributes):
    learner = extend.Learner()
    vars(learner).update(attributes)
    return learner


def first_column(batch):
    return batch.obs[:, 0]


def test_stored_rewards_may_be_numpy_and_must_cover_every_step(line_demos, tmp_path):
    def storing(missed):
        def learners(context):
            return [learner_with(update=lambda steps: context.store_rewards(np.full(len(steps) - missed, 7)))]

        return tiny(method=giving(extend.stored_reward, learners))

    assert irl.train(line_demos, out=tmp_path / "a", **storing(0)).metrics[-1]["agent/reward"] == 7
    with pytest.raises(irl.TrainingError, match=r"stored \d+ rewards for \d+ new steps"):
        irl.train(line_demos, out=tmp_path / "b", **storing(1))


def test_an_offline_method_needs_no_cloning_and_has_no_discriminator(line_demos, tmp_path):
    method = giving(None, [learner_with(warm_start=lambda: {"loss": 2})], offers=("policy", "offline"))
    with pytest.raises(irl.InputError, match="has no discriminator"):
        irl.train(line_demos, out=tmp_path, method=method, discriminator={"loss": plugins.hinge})
    settings = tiny(method=method, cloning={"steps": 0})
    assert irl.train(line_demos, out=tmp_path, **settings).metrics[-1]["learner/loss"] == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": giving(lambda batch: batch.obs[:, :1])}, r"tensor of \[5\], not \[5, 1\]"),
        ({"method": giving(lambda batch: batch.obs[:, 0].numpy())}, "not ndarray"),
        ({"method": giving(first_column, extend.Learner())}, "must be a list of irl.extend.Learner"),
        ({"method": giving(first_column, [learner_with(nets=[nn.Linear(1, 1)])])}, "hold Learner.nets"),
        ({"method": giving(first_column, [learner_with(name="actor", net=nn.Linear(1, 1))])}, "is taken"),
        ({"method": giving(first_column, needs="actions")}, "Expected `array`, got `str`.*Giving.needs"),
        ({"agent": Weighted(n_envs=0)}, "n_envs .* must be 1 or more"),
        ({"method": Density(), "method_kwargs": {"widht": 2}}, "Did you mean 'method_kwargs.width'"),
        ({"method": Density(width=0)}, ">= 1.*method_kwargs.width"),
        ({"method_kwargs": {"width": 2}}, "for a plug-in"),
        ({"method": Weighted()}, "not an irl.extend.Method"),
        ({"method": extend.Method()}, "must define build"),
        ({"method": "no_such_module:Thing"}, "Cannot import"),
        ({"method": "sqil", "agent": Weighted()}, "has no replay"),
        ({"agent": Weighted(), "policy": {"memory": 2}}, "policy.memory needs"),
        ({"discriminator": {"loss": lambda expert, policy: expert - policy}}, r"scalar.*shape \[4\]"),
        ({"discriminator": {"reward": np.sum}}, "a reward for each logit"),
        ({"discriminator": {"network": lambda size: nn.Linear(size, 2)}}, r"\[B, 1\].*\[4, 2\]"),
        ({"discriminator": {"network": nn.Linear(2, 1)}}, "must make a new module"),
    ],
)
def test_a_faulty_part_is_named_before_anything_is_written(settings, cause, line_demos, tmp_path):
    with pytest.raises(irl.InputError, match=cause):
        irl.train(line_demos, out=tmp_path / "run", **tiny(**settings))
    assert not (tmp_path / "run").exists()


def test_the_discriminator_uses_all_three_functions(line_demos):
    settings, own = settings_and_plugins(None, tiny(discriminator=FUNCTIONS | {"absorbing": False}))
    trainer = set_up_imitation(line_demos, None, settings, Given(plugins=own)).build()
    discriminator, pair = trainer.modules["discriminator"], trainer.context.all_demos()
    first, dropout, _, last = discriminator.net.g[0]
    dropout.p, features = 0, discriminator.net.features(pair).numpy()
    weights = [tensor.detach().numpy() for tensor in (first.weight, first.bias, last.weight, last.bias)]
    logits = (np.tanh(features @ weights[0].T + weights[1]) @ weights[2].T + weights[3]).ravel()
    expert, policy = np.split(logits, 2)
    loss = discriminator.loss(pair, torch.zeros(len(expert)))[1]["loss"]
    assert loss == pytest.approx(np.maximum(1 - expert, 0).mean() + np.maximum(1 + policy, 0).mean(), 1e-5)
    np.testing.assert_allclose(discriminator.net(pair).detach(), 3 + np.tanh(logits), rtol=1e-5)


@pytest.mark.parametrize("changes", [{}, {"method": "airl"}, {"agent": "hybrid"}])
def test_a_reward_with_own_functions_is_reused_once_they_are_given(
    changes, line_demos, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 20)
    run = irl.train(line_demos, out=tmp_path / "a", **tiny(discriminator=FUNCTIONS, steps=40, **changes))
    with pytest.raises(irl.InputError, match=r"discriminator\.reward .*squashed.*with_dropout"):
        irl.load_reward(run)
    with pytest.raises(irl.InputError, match="cannot become"):
        irl.load_reward(run, discriminator=FUNCTIONS | {"reward": plugins.hinge})
    reward = irl.load_reward(run, discriminator=FUNCTIONS)
    assert 2 < reward([0.1], [0.0], [0.1]) < 4
    assert irl.measure_recovery(run, discriminator=FUNCTIONS)["transitions"]

    settings = {key: value for key, value in tiny(steps=30).items() if key in ("steps", "sac", "eval")}
    expert = irl.train_expert("StayAlive-v0", reward=reward, out=tmp_path / "b", **settings)
    assert irl.resume(expert, steps=40, discriminator=FUNCTIONS).metrics[-1]["step"] == 40
    own = [
        "--discriminator.reward",
        f"{MODULE}:squashed",
        "--discriminator.network",
        f"{MODULE}:with_dropout",
    ]
    out = tmp_path / "c"
    cli("expert", "--env", "StayAlive-v0", "--reward", run.path, *own, *flags(settings), "--out", out)
    assert learned_arrays(irl.resume(out, steps=40, discriminator=FUNCTIONS)) == learned_arrays(expert)


def test_a_saved_planner_asks_for_a_plugins_reward(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny(method=Density(), agent="mpc", steps=30))
    with pytest.raises(irl.InputError, match="Pass it again"):
        irl.load_policy(run)


def test_only_the_users_word_imports_a_module(cli, pendulum_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_own_parts.py").write_text(f"from {MODULE} import Density, hinge\n")
    (tmp_path / "c.json").write_text(json.dumps({"method": "my_own_parts:Density"}))
    train = ["train", "--demos", pendulum_file, "--out", "run", *flags(tiny(steps=30))]
    code, _, errors = cli(*train, "--config", "c.json")
    assert code == 2 and "--method my_own_parts:Density" in errors and "my_own_parts" not in sys.modules

    assert cli(*train, "--method", "my_own_parts:Density", "--method-kwargs", '{"width": 2}')[0] == 0
    del sys.modules["my_own_parts"]
    assert cli("resume", "run", "--steps", 40)[0] == 2 and cli("report", "run", "--out", "r.html")[0] == 0
    assert "my_own_parts" not in sys.modules
    assert cli("resume", "run", "--steps", 40, "--method", "my_own_parts:Density")[0] == 0


def test_a_sweep_varies_a_plugins_settings(pendulum_file, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.sweeps.job._spawn", killing.forked_job)
    settings = tiny(demos=str(pendulum_file), method=f"{MODULE}:Density", steps=30)
    (tmp_path / "s.json").write_text(json.dumps(settings | {"grid": {"method_kwargs.width": [2, 3]}}))
    with pytest.raises(irl.InputError, match=f"--plugin {MODULE}:Density"):
        irl.sweep(tmp_path / "s.json", out=tmp_path / "s")
    done = irl.sweep(tmp_path / "s.json", out=tmp_path / "s", plugin=f"{MODULE}:Density", jobs=1)["finished"]
    assert [irl.Run(tmp_path / "s" / name).config.method_kwargs["width"] for name in done] == [2, 3]

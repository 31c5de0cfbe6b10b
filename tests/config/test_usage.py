"""A setting is either used, or refused before any work."""

import gymnasium as gym
import msgspec
import numpy as np
import pytest

import irl
from irl.cli.parser import build_parser
from irl.config.layers import dotted, merge, merged, nested
from irl.config.refusing import require_used, require_used_by_any
from irl.config.resolve import resolve_expert, resolve_imitation
from irl.config.schema import ImitationConfig
from irl.config.sources import read_layers
from irl.config.traits import Traits
from irl.config.usage import settings_in_use, unused_settings
from irl.config.validation import validate
from irl.io.saving import weights_of
from irl.runs.setup import set_up_imitation
from tests.support import envs
from tests.support.runs import NO_CLONING, ROOT, tiny

QUICK = {"steps": 6, "cloning": {"steps": 2}, "eval": {"episodes": 1, "random_episodes": 1}}


def resolved(source=None, task=None, **arguments):
    layers, chosen = read_layers(source, arguments)
    task = task or Traits()
    return chosen, resolve_imitation(merged(layers), task), task


@pytest.mark.parametrize(
    "settings, task, refusal",
    [
        ({"iql": {"beta": 2.0}}, {}, "--iql.beta would do nothing, since the method is dac"),
        ({"ppo": {"lr": 0.1}}, {}, "--ppo.lr .* the agent is sac"),
        ({"sac": {"lr": 0.1}}, {"discrete": True}, "--sac.lr .* the agent is ppo"),
        ({"method": "bc", "steps": 100_000}, {}, "--steps .*--cloning.steps"),
        ({"method": "bc", "agent": "ppo"}, {}, "--agent .* with no agent"),
        ({"method": "bc", "steps": 5, "cloning": {"steps": 6}}, {"has_env": False}, "--cloning.steps"),
        ({"method": "iql", "cloning": {"lr": 0.1}}, {}, r"--cloning.lr .* under --iql\."),
        ({"exploration": {"std": 0, "random_share": 0}}, {}, "--exploration.std, --exploration.random-share"),
        ({"agent": "td3", "policy": {"initial_std": 1}}, {}, "its noise is --exploration.std"),
        ({"agent": "ppo", "cloning": {"restarts": 3}}, {}, "restarts need an off-policy agent"),
        ({"sac": {"n_envs": 2}, "cloning": {"restarts": 3}}, {}, "restarts need one plain env"),
        ({"method": "sqil", "discriminator": {"lr": 0.1}}, {}, "sqil has no discriminator"),
        ({"method": "concave", "discriminator": {"hidden": [9]}}, {}, "network is concave"),
        ({"policy": {"components": 3}}, {}, "--policy.head is not mixture"),
        ({"encoder": {"shift": 4}}, {}, "hold no image"),
        ({"read": {"actions": ["a"]}}, {"bundled_demos": True}, "no --demos are given"),
        ({"steps": 500, "sac": {"warmup_steps": 500}}, {}, "All 500 steps fall within --sac.warmup-steps"),
        ({"agent": "hybrid", "steps": 90, "mpc": {"warmup_steps": 99}}, {}, "within --mpc.warmup-steps"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused_with_the_reason(settings, task, refusal):
    with pytest.raises(irl.InputError, match=refusal):
        require_used(*resolved(task=Traits(**task), **settings))


@pytest.mark.parametrize(
    "source, settings, task",
    [
        (None, {"method": "smm", "encoder": {"shift": 0}, **NO_CLONING}, {}),
        (None, {"method": "bc", "cloning": {"steps": 5}}, {"has_env": False}),
        (None, {"agent": "hybrid", "mpc": {"horizon": 3}, "model": {"members": 2}}, {}),
        (None, {"agent": "dqn", "exploration": {"random_share": 0.5}}, {"discrete": True}),
        ("many-goals", {"agent": "ppo"}, {}),
        (ROOT / "tests/released/v7/sac/config.json", {"seed": 3}, {}),
    ],
)
def test_switches_presets_and_stored_configs_are_accepted(source, settings, task):
    chosen, config, task = resolved(source, Traits(**task), **settings)
    assert chosen == dotted(settings)
    require_used(chosen, config, task)


def test_a_file_of_the_users_own_is_held_to_the_same_rule(cli, pendulum_file, tmp_path):
    (file := tmp_path / "shared.toml").write_text("ppo.lr = 0.1\ncloning.steps = 2\neval.episodes = 1")
    command = "train", "--demos", pendulum_file, "--config", file, "--method", "bc", "--out", tmp_path / "run"
    code, _, errors = cli(*command)
    assert code == 2 and "--ppo.lr" in errors and not (tmp_path / "run").exists()
    assert cli(*command, "--ignore-unused", "--eval.random-episodes", 1)[0] == 0
    assert not irl.Run(tmp_path / "run").config.ignore_unused


def test_the_refusal_comes_before_the_env_is_stepped(line_demos, tmp_path):
    class Untouched(gym.Wrapper):
        def step(self, action):
            pytest.fail("The env was stepped.")

    with pytest.raises(irl.InputError, match=r"--marwil\.beta"):
        irl.train(line_demos, lambda: Untouched(gym.make("StayAlive-v0")), marwil={"beta": 1}, out=tmp_path)


def test_restarts_are_refused_for_demos_that_end_early(tmp_path):
    short = irl.record(envs.balance, "StayAlive-v0", env_kwargs={"max_episode_steps": 4}, episodes=2)
    settings = merge(QUICK, {"env_kwargs": {"max_episode_steps": 40}, "cloning": {"restarts": 2}})
    with pytest.raises(irl.InputError, match="most of the time limit"):
        irl.train(short, out=tmp_path / "run", **settings)


def test_other_commands_refuse_what_they_do_not_read(line_demos, tmp_path):
    points = np.eye(3)
    for call, refusal in [
        (lambda: irl.AdversarialReward(line_demos, discriminator={"frames": 4}), "single transitions"),
        (lambda: irl.AdversarialReward(line_demos, discriminator={"batch_size": 4}), "your own loop"),
        (lambda: irl.fit_discriminator(points, points, discriminator={"endings": True}), "no episodes"),
        (lambda: irl.pretrain(line_demos, memory=3, out=tmp_path / "e"), "the model is vae"),
        (
            lambda: irl.train_expert("StayAlive-v0", discriminator={"reward": abs}, out=tmp_path),
            "no --reward",
        ),
        (lambda: irl.train_expert("StayAlive-v0", td3={"lr": 1}, out=tmp_path), "the agent is sac"),
    ]:
        with pytest.raises(irl.InputError, match=refusal):
            call()


def test_a_sweeps_shared_setting_has_to_serve_one_run():
    shared = {"steps": 5000, "sac": {"lr": 0.1}}
    cloning, ppo, sac = (resolved(**shared, **own) for own in ({"method": "bc"}, {"agent": "ppo"}, {}))
    require_used_by_any([cloning, ppo, sac])
    with pytest.raises(irl.InputError, match=r"No run of the sweep uses sac\.lr\."):
        require_used_by_any([cloning, ppo])


def learned(demos, settings, changes):
    setup = set_up_imitation(demos, None, settings)
    changed = validate(merge(msgspec.to_builtins(setup.config), nested(changes)), ImitationConfig)
    setup = setup._replace(config=changed)  # after the set-up, which would put the defaults back
    trainer = setup.build()
    list(trainer.rounds())
    modules = {"policy": trainer.actor, **trainer.modules}
    weights = {name: [array.tobytes() for array in weights_of(own).values()] for name, own in modules.items()}
    return setup, weights


@pytest.mark.parametrize(
    "choice",
    [{}, {"agent": "ppo"}, {"agent": "mpc"}, {"method": "sqil"}, {"method": "bc"}, {"method": "iql"}],
    ids=str,
)
def test_no_weight_depends_on_a_setting_that_is_called_unused(choice, line_demos):
    settings = tiny(steps=24, compile="never", **choice)
    setup, weights = learned(line_demos, settings, {})
    values, changes = dotted(msgspec.to_builtins(setup.config)), {}
    for name in unused_settings(setup.config, setup.env.traits):
        if type(values[name]) in (int, float) and values[name] and not name.startswith("gate."):
            changes[name] = values[name] + 1 if isinstance(values[name], int) else values[name] * 0.9
    assert len(changes) > 100
    assert learned(line_demos, settings, changes)[1] == weights


def test_each_setting_is_either_in_use_or_has_a_reason():
    config = resolved()[1]
    in_use, unused = settings_in_use(config), unused_settings(config)
    assert sorted([*in_use, *unused]) == sorted(dotted(msgspec.to_builtins(config)))
    assert validate(nested(in_use), ImitationConfig).sac == config.sac


def test_a_short_run_learns_in_its_second_half(line_demos, tmp_path, caplog):
    run = irl.train(line_demos, out=tmp_path, **QUICK | {"steps": 40})
    assert run.config.sac.warmup_steps == 20 and "agent/critic_loss" in run.metrics[-1]
    assert "warm-up" not in caplog.text
    planner = resolve_expert({"agent": "hybrid", "steps": 100}, Traits())
    assert planner.mpc.warmup_steps == planner.hybrid.warmup_steps == 50
    assert resolve_expert({"steps": 2000}, Traits()).sac.warmup_steps == 1000


@pytest.mark.parametrize("method", ["gail", "airl", "fairl"])
def test_the_named_methods_differ_from_the_default_in_their_objective_and_three_settings_at_most(method):
    default, own = (dotted(msgspec.to_builtins(resolved(method=name)[1])) for name in ("dac", method))
    differing = {name for name in settings_in_use(resolved(method=method)[1]) if own[name] != default[name]}
    objective = {"method", "discriminator.reward", "discriminator.shaped"}
    assert "discriminator.reward" in differing and len(differing - objective) <= 3
    assert resolved(method=method, agent="ppo")[1].cloning == resolved(agent="ppo")[1].cloning


def test_the_help_of_fit_shows_the_defaults_that_it_uses(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["fit", "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    assert "depends on [state]" in shown and "[linear]" in shown and "1,000) [1]" in shown
    assert "absorbing" not in shown

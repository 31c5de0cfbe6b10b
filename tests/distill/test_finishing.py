"""A run ends by distilling its own reward, and keeps its discriminator beside it."""

import logging

import gymnasium as gym
import pytest

import irl
from irl.errors import EnvError
from irl.rewards.additive import AdditiveReward
from tests.support import envs
from tests.support.runs import tiny


@pytest.fixture(autouse=True)
def short_runs_count(monkeypatch):
    monkeypatch.setattr("irl.config.usage.LEAST_DISTILLED_STEPS", 60)


@pytest.fixture(scope="module")
def demos():
    return irl.record(envs.go_home, "Homing-v0", episodes=4)


@pytest.fixture
def trained(demos, tmp_path):
    return lambda name="run", **changes: irl.train(demos, out=tmp_path / name, **tiny(**changes))


def is_distilled(source):
    return isinstance(irl.load_reward(source).net, AdditiveReward)


def reward_bytes(run, name="reward"):
    return (run.path / f"{name}.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["dac", "airl"])
def test_the_reward_is_distilled_and_the_discriminator_is_kept(trained, method):
    run, plain = trained(method=method), trained("plain", method=method, distill=False)
    assert is_distilled(run)
    assert reward_bytes(run, "discriminator") == reward_bytes(plain)
    assert not (plain.path / "discriminator.safetensors").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"discriminator": {"inputs": "state"}},
        {"discriminator": {"reward": lambda logit: logit}},
        {"method": "maxent"},
        {"single_env": True},
        {"steps": 48},
    ],
)
def test_a_chosen_form_a_device_and_a_trial_keep_their_discriminator(trained, changes):
    run = trained(**changes)
    assert b"additive" not in reward_bytes(run)
    assert not (run.path / "discriminator.safetensors").exists()


def test_the_setting_overrules_a_chosen_form(trained):
    assert is_distilled(trained(discriminator={"inputs": "state"}, distill=True))


def test_an_extended_run_distills_what_an_unbroken_one_does(trained):
    assert reward_bytes(irl.resume(trained("first", steps=72), steps=96)) == reward_bytes(trained())


def test_a_failure_costs_only_the_distilling_which_resuming_makes_up(trained, monkeypatch, caplog):
    def fail(*_):
        raise EnvError("The simulator has gone.")

    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr("irl.distill.material.play_spoiled", fail)
        run = trained()
    assert run.finished
    assert not is_distilled(run)
    assert "The simulator has gone." in caplog.text
    assert is_distilled(irl.resume(run))


@pytest.mark.parametrize("to_the_end", [False, True])
def test_takeovers_are_distilled_only_if_they_show_where_the_task_ends(tmp_path, caplog, to_the_end):
    def supervisor(obs):
        return envs.go_home(obs) if (obs[0] > 0.3) == to_the_end else None

    demos = irl.record(envs.go_home, "Homing-v0", takeover=supervisor, episodes=4)
    assert is_distilled(irl.train(demos, out=tmp_path / "run", **tiny())) == to_the_end
    assert ("No takeover lasts to the end" in caplog.text) != to_the_end


def test_a_short_run_plays_only_a_few_episodes_for_it(demos, tmp_path):
    resets = []

    class Counted(gym.Wrapper):
        def reset(self, **options):
            resets.append(1)
            return super().reset(**options)

    def count(name, **changes):
        resets.clear()
        irl.train(demos, lambda: Counted(gym.make("Homing-v0")), out=tmp_path / name, **tiny(**changes))
        return len(resets)

    assert count("distilled") - count("plain", distill=False) == 24

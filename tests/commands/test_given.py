"""Test envs and DAgger's expert: what a run is given beside its env, and needs again to go on."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import irl
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.runs.setup import Given, set_up_imitation
from irl.sweeps.checks import Named, check_points
from irl.sweeps.grid import read_grid
from tests.support import envs
from tests.support.runs import flags, learned_arrays, tiny, tiny_expert


def test_a_test_env_is_measured_and_never_learned_from(tmp_path):
    settings = tiny_expert(env="irl/GoalReach-v0", steps=24)
    tested = irl.train_expert(out=tmp_path / "a", test_env_kwargs={"radius": 9}, **settings)
    assert learned_arrays(tested) == learned_arrays(irl.train_expert(out=tmp_path / "b", **settings))
    last = irl.resume(tested, steps=26).metrics[-1]
    assert (last["eval_return"], last["success_rate"]) == (-50, 0)
    assert (last["test_return"], last["test_success_rate"]) == (0, 1)
    assert irl.evaluate(tested, env_kwargs={"radius": 9}, episodes=1)["success_rate"] == 1
    assert irl.evaluate("Pendulum-v1", episodes=1)["success_rate"] is None


def test_a_test_env_must_fit_and_a_factory_is_given_again(tmp_path):
    def homing():
        return gym.make("Homing-v0")

    with pytest.raises(irl.InputError, match="Check --test-env"):
        irl.train_expert("StayAlive-v0", test_env="Pendulum-v1", out=tmp_path)
    with pytest.raises(irl.InputError, match="name it yourself: --test-env this:Env-v0"):
        irl.train_expert("StayAlive-v0", config={"test_env": "this:Env-v0"}, out=tmp_path)
    run = irl.train_expert("StayAlive-v0", test_env=homing, out=tmp_path, **tiny_expert(steps=4))
    for test_env, cause in ((None, "Pass it again"), ("FinishFast-v0", "not on FinishFast-v0")):
        with pytest.raises(irl.InputError, match=cause):
            irl.resume(run, steps=6, test_env=test_env)
    assert irl.resume(run, steps=6, test_env=homing).metrics[-1]["test_return"] < 0


def test_dagger_imports_its_expert_only_when_the_user_names_it(tmp_path, cli):
    named, settings = "tests.support.envs:go_home", tiny(method="dagger", env="Homing-v0", steps=24)
    assert cli("train", "--expert", named, "--out", tmp_path / "a", *flags(settings))[0] == 0
    code, _, errors = cli("resume", tmp_path / "a", "--steps", 48)
    assert code == 2 and f"name it yourself: --expert {named}" in errors
    assert cli("resume", tmp_path / "a", "--steps", 48, "--expert", named)[0] == 0
    unbroken = irl.train(expert=envs.go_home, out=tmp_path / "b", **settings | {"steps": 48})
    assert learned_arrays(tmp_path / "a") == learned_arrays(unbroken)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "dagger"}, "No --expert was given"),
        ({"method": "dagger", "expert": "Pendulum-v1"}, "The policy was made for"),
        ({"method": "dagger", "expert": lambda obs: [1, 2]}, "has the shape"),
        ({"expert": envs.balance}, "--expert is for dagger"),
    ],
)
def test_a_missing_or_faulty_expert_is_refused_before_anything_is_written(
    settings, cause, line_demos, tmp_path
):
    with pytest.raises(irl.InputError, match=cause):
        irl.train(line_demos, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


class Stopwatch:
    """Its action is a tenth of the steps that it has seen of the episode."""

    def predict(self, obs, state, start, deterministic):
        return [(state or 0) / 10], (state or 0) + 1


def test_an_expert_with_a_state_labels_episodes_that_span_rounds():
    settings = tiny(method="dagger", env="Counting-v0", steps=14, dagger={"round_steps": 3})
    trainer = (
        set_up_imitation(None, None, settings, Given(expert=lambda obs: [0.0]))
        ._replace(teacher=Stopwatch())
        .build()
    )
    list(trainer.rounds())
    labelled = Batch.unpack(trainer.context.replay.latest(14), trainer.actor.spaces)
    np.testing.assert_allclose(labelled.action[:, 0], np.arange(14) % 5 / 10, atol=1e-6)


def test_an_expert_is_shown_observations_as_the_env_gave_them():
    env = envs.Nested()
    spaces, obs = Spaces(env.observation_space, env.action_space), env.reset(seed=0)[0]
    decoded = spaces.decode_obs(spaces.encode_obs(obs))
    assert data_equivalence(decoded, obs)


def test_a_sweep_takes_its_env_from_the_expert_and_imports_only_what_was_named(tmp_path):
    named, file = "tests.support.envs:go_home", tmp_path / "s.toml"
    file.write_text('method = "dagger"\nexpert = "Pendulum-v1"\ngrid.test_env_kwargs.g = [3]')
    (point,) = read_grid(file)
    assert point.settings["test_env_kwargs"] == {"g": 3}
    check_points([point], Named([], [], [], []))
    point.settings.update(expert=named, env="Homing-v0", test_env="this:StayAlive-v0")
    with pytest.raises(irl.InputError, match=f"--expert {named}"):
        check_points([point], Named([], [], [], []))
    assert Named(["this:StayAlive-v0"], [named], [], []).used_by(point) == {
        "test_env": "this:StayAlive-v0",
        "expert": named,
    }

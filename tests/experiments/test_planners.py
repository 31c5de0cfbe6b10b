import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

import irl
from irl.config.resolve import merge
from irl.experiments.plans import plan_expert
from tests.support import envs
from tests.support.runs import NO_CLONING, flags, learned_arrays, needs_compiler, tiny, tiny_expert

SMALL = {
    "steps": 100,
    "mpc": {"horizon": 4, "candidates": 24, "elites": 4, "iterations": 2, "warmup_steps": 75},
    "model": {"members": 2, "hidden": [16], "updates": 200, "lr": 0.02, "batch_size": 32},
    "eval": {"every": 10**6, "episodes": 2, "random_episodes": 5},
    "compile": "never",
}
LEFTWARDS = "tests.experiments.test_planners:leftwards"


def leftwards(obs, action, next_obs):
    return -np.abs(next_obs[:, 0] + 0.5)


def standing(obs, action, next_obs):
    return -np.abs(action[:, 0])


def last_position(policy, **options):
    return irl.record(policy, episodes=1, **options).next_observations[-1, 0]


@pytest.fixture(scope="module")
def homing(tmp_path_factory):
    settings = merge(SMALL, {"steps": 175, "model": {"every": 50}})
    return irl.train_expert("Homing-v0", agent="mpc", out=tmp_path_factory.mktemp("mpc"), **settings)


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    settings = tiny_expert(agent="hybrid", hybrid={"agents": 2})
    return irl.train_expert("Homing-v0", out=tmp_path_factory.mktemp("hybrid"), **settings)


@needs_compiler
@pytest.mark.parametrize("agent", ["mpc", "hybrid"])
def test_planners_swing_the_pendulum_up_in_a_few_episodes(agent, tmp_path):
    settings = {
        "mpc": {"candidates": 32, "elites": 4, "iterations": 2, "warmup_steps": 600},
        "model": {"members": 2, "hidden": [32, 32], "lr": 0.01},
        "eval": {"every": 10**6, "episodes": 4},
    }
    run = irl.train_expert("Pendulum-v1", agent=agent, steps=1000, compile="always", out=tmp_path, **settings)
    assert run.metrics[0]["eval_return"] < -900 and run.eval_return > -300


def test_a_saved_planner_needs_only_its_file_and_can_plan_on_another_reward(homing, tmp_path):
    file = shutil.copy(homing.path / "policy.safetensors", tmp_path)
    assert last_position(file) == pytest.approx(0.8, abs=0.15)
    assert last_position(file, reward=leftwards) == pytest.approx(-0.5, abs=0.15)
    with pytest.raises(irl.InputError, match="no policy network"):
        irl.evaluate(file, planning=False)


def test_predict_is_repeatable_takes_batches_and_forgets_at_an_episodes_start(hybrid):
    policy, obs = irl.load_policy(hybrid), np.float32([[0.1], [-0.2]])
    first, state = policy.predict(obs, deterministic=True)
    assert np.array_equal(policy.predict(obs[1], deterministic=True)[0], first[1])
    again, _ = policy.predict(obs, state, [True, False], deterministic=True)
    assert again[0] == first[0] and again[1] != first[1]
    assert not np.array_equal(policy.predict(obs)[0], policy.predict(obs)[0])


def test_a_hybrid_is_evaluated_and_exported_without_planning(hybrid, cli, tmp_path):
    with_it, without = (
        json.loads(cli("eval", hybrid.path, "--episodes", 1, "--json", *flag)[1])["mean_return"]
        for flag in ([], ["--no-planning"])
    )
    network = irl.load_policy(hybrid, planning=False)
    assert with_it != without == irl.evaluate(network, episodes=1)["mean_return"]
    assert {"agent/actor_loss", "agent2/actor_loss", "model/loss"} <= set(hybrid.metrics[-1])
    code, _, message = cli("export", hybrid.path, "--out", tmp_path / "a.onnx")
    assert code == 2 and "--no-planning" in message
    with pytest.raises(irl.InputError, match="does not plan"):
        irl.evaluate(network, reward=leftwards)


def test_a_reward_function_is_planned_on_and_never_imported_on_a_files_word(cli, tmp_path):
    arguments = "--env", "Homing-v0", "--agent", "mpc", "--reward", LEFTWARDS, "--out", tmp_path
    assert cli("expert", *arguments, *flags(SMALL))[0] == 0
    for command in ("eval", tmp_path), ("resume", tmp_path, "--steps", 110):
        code, _, message = cli(*command)
        assert code == 2 and f"--reward {LEFTWARDS}" in message
    other = "tests.experiments.test_planners:standing"
    assert "cannot become another" in cli("resume", tmp_path, "--steps", 110, "--reward", other)[2]
    assert cli("resume", tmp_path, "--steps", 110, "--reward", LEFTWARDS)[0] == 0
    assert last_position(tmp_path, reward=LEFTWARDS) == pytest.approx(-0.5, abs=0.15)


def test_other_agents_learn_from_the_function_too(tmp_path):
    irl.train_expert("Homing-v0", reward=leftwards, out=tmp_path, **tiny_expert())
    rows = load_file(tmp_path / "checkpoint/state.safetensors")["training/replay/rows"]
    np.testing.assert_allclose(rows[:, 3], -np.abs(rows[:, 2] + 0.5), atol=1e-6)
    with pytest.raises(irl.InputError, match=r"reward function gave the shape \(\)"):
        irl.train_expert("Homing-v0", reward=lambda *batch: 1, out=tmp_path / "bad")
    assert not (tmp_path / "bad").exists()


def test_a_planner_imitates_and_a_fresh_one_needs_only_the_learned_reward(tmp_path):
    demos = irl.record(envs.go_home, "Homing-v0", episodes=10)
    learning = {"steps": 200, "discriminator": {"updates_per_step": 2, "lr": 0.01, "batch_size": 32}}
    settings = merge(SMALL, learning, NO_CLONING)
    imitator = irl.train(demos, method="concave", agent="mpc", out=tmp_path / "a", **settings)
    assert imitator.metrics[0]["score"] < 0.3 and imitator.score > 0.8

    fresh = irl.train_expert("Homing-v0", agent="mpc", reward=imitator, out=tmp_path / "b", **SMALL)
    shutil.rmtree(imitator.path)
    assert last_position(irl.resume(fresh, steps=110)) == pytest.approx(0.8, abs=0.2)


def test_the_envs_reward_does_not_leak_into_an_imitating_planners_model(line_demos, tmp_path):
    def trained(wage):
        settings = tiny(agent="hybrid", steps=48)
        return irl.train(line_demos, env_kwargs={"wage": wage}, out=tmp_path / str(wage), **settings)

    assert learned_arrays(trained(1.0)) == learned_arrays(trained(-7.0))


def test_a_planner_that_has_seen_terminations_avoids_them(tmp_path):
    settings = merge(SMALL, {"steps": 200, "mpc": {"warmup_steps": 200, "horizon": 8}})
    run = irl.train_expert("StayAlive-v0", env_kwargs={"drift": 0.2}, agent="mpc", out=tmp_path, **settings)
    assert run.metrics[0]["eval_return"] < 30 and run.eval_return == 40


@pytest.mark.parametrize("from_scratch", [False, True])
def test_the_model_is_retrained_on_schedule_warm_or_from_scratch(from_scratch):
    model = {"every": 20, "updates": 3, "from_scratch": from_scratch}
    training = plan_expert("Homing-v0", tiny_expert(agent="mpc", steps=70, model=model)).build()
    fitting = training.learners["model"]
    seen = {covered.stop: int(fitting.model.causes.count) for covered in training.rounds()}
    assert sorted(set(seen.values())) == [0, 20, 40, 60] and seen[19] == 0
    assert fitting.optimizer.count == (3 if from_scratch else 9) and not fitting.model.can_end


def test_recovery_takes_a_planners_run_and_retrains_a_planner(line_demos, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.experiments.recovery.behaviour.SAMPLE_SIZE", 20)
    run = irl.train(line_demos, out=tmp_path, **tiny(agent="mpc", steps=40, episodes=2))
    result = irl.measure_recovery(run, retrain_steps=30, controls=False)
    assert result["retrain"]["agent"] == "mpc" and np.isfinite(result["retrain_score"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"mpc": {"elites": 99}}, "cannot be more"),
        ({"mpc": {"disagreement": 1}, "model": {"members": 1}}, "agrees with itself"),
        ({"policy": {"frames": 2}}, "single steps"),
        ({"replay": {"priority": 0.5}}, "--agent hybrid"),
        ({"start": {"critic": "elsewhere"}}, "learns a critic"),
        ({"start": {"actor": "no_such_module:actor"}}, "No policy at"),
        ({"reward": "nowhere"}, "nowhere"),
    ],
)
def test_settings_that_cannot_plan_are_refused(settings, reason, tmp_path):
    with pytest.raises(irl.InputError, match=reason):
        irl.train_expert(lambda: gym.make("Homing-v0"), agent="mpc", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()

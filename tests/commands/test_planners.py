import json

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

import irl
from irl.runs.setup import set_up_expert
from tests.support.runs import flags, learned_arrays, tiny, tiny_expert

LEFTWARDS = "tests.commands.test_planners:leftwards"


def leftwards(obs, action, next_obs):
    return -np.abs(next_obs[:, 0] + 0.5)


def standing(obs, action, next_obs):
    return -np.abs(action[:, 0])


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    settings = tiny_expert(agent="hybrid", hybrid={"agents": 2})
    return irl.train_expert("Homing-v0", out=tmp_path_factory.mktemp("hybrid"), **settings)


def test_predict_is_repeatable_takes_batches_and_forgets_at_an_episodes_start(hybrid):
    policy, obs = irl.load_policy(hybrid), np.float32([[0.1], [-0.2]])
    first, state = policy.predict(obs, deterministic=True)
    assert np.array_equal(policy.predict(obs[1], deterministic=True)[0], first[1])
    again, _ = policy.predict(obs, state, [True, False], deterministic=True)
    assert again[0] == first[0] and again[1] != first[1]
    # So small a search now and then keeps only the noiseless proposals, and gives the same plan twice.
    assert len({policy.predict(obs)[0].tobytes() for _ in range(10)}) > 1


def test_a_planner_refuses_an_observation_that_is_not_finite(hybrid):
    with pytest.raises(irl.InputError, match="not finite"):
        irl.load_policy(hybrid).predict(np.float32([np.nan]))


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


def test_a_reward_function_is_never_imported_on_a_files_word(cli, tmp_path):
    arguments = "--env", "Homing-v0", "--agent", "mpc", "--reward", LEFTWARDS, "--out", tmp_path
    assert cli("expert", *arguments, *flags(tiny_expert()))[0] == 0
    for command in ("eval", tmp_path), ("resume", tmp_path, "--steps", 110):
        code, _, message = cli(*command)
        assert code == 2 and f"--reward {LEFTWARDS}" in message
    other = "tests.commands.test_planners:standing"
    assert "cannot become another" in cli("resume", tmp_path, "--steps", 110, "--reward", other)[2]
    assert cli("resume", tmp_path, "--steps", 110, "--reward", LEFTWARDS)[0] == 0
    assert cli("eval", tmp_path, "--episodes", 1, "--reward", LEFTWARDS)[0] == 0


def test_other_agents_learn_from_the_function_too(tmp_path):
    irl.train_expert("Homing-v0", reward=leftwards, out=tmp_path, **tiny_expert())
    rows = load_file(tmp_path / "checkpoint/state.safetensors")["training/replay/rows"]
    np.testing.assert_allclose(rows[:, 3], -np.abs(rows[:, 2] + 0.5), atol=1e-6)
    with pytest.raises(irl.InputError, match=r"reward function gave the shape \(\)"):
        irl.train_expert("Homing-v0", reward=lambda *batch: 1, out=tmp_path / "bad")
    assert not (tmp_path / "bad").exists()


def test_the_envs_reward_does_not_leak_into_an_imitating_planners_model(line_demos, tmp_path):
    def trained(wage):
        settings = tiny(agent="hybrid", steps=48)
        return irl.train(line_demos, env_kwargs={"wage": wage}, out=tmp_path / str(wage), **settings)

    assert learned_arrays(trained(1.0)) == learned_arrays(trained(-7.0))


@pytest.mark.parametrize("from_scratch", [False, True])
def test_the_model_is_retrained_on_schedule_warm_or_from_scratch(from_scratch):
    model = {"every": 20, "updates": 3, "from_scratch": from_scratch}
    trainer = set_up_expert("Homing-v0", tiny_expert(agent="mpc", steps=70, model=model)).build()
    fitting = trainer.modules["model"]
    seen = {covered.stop: int(fitting.model.causes.count) for covered in trainer.rounds()}
    assert sorted(set(seen.values())) == [0, 20, 40, 60] and seen[19] == 0
    assert fitting.optimizer.count == (3 if from_scratch else 9) and not fitting.model.can_end


def test_recovery_takes_a_planners_run_and_retrains_a_planner(line_demos, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 20)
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
        ({"start": {"actor": "no_such_module:actor"}}, "a run or a policy file"),
        ({"reward": "nowhere"}, "nowhere"),
    ],
)
def test_settings_that_cannot_plan_are_refused(settings, reason, tmp_path):
    with pytest.raises(irl.InputError, match=reason):
        irl.train_expert(lambda: gym.make("Homing-v0"), agent="mpc", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()

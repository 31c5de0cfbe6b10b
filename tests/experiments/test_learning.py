"""Quick versions of the tables in docs/benchmarks.md. Cloning is off unless it is the subject."""

import json
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC

import irl
from irl.config.resolve import merge
from tests.support import envs
from tests.support.runs import NO_CLONING

QUICK = {"eval": {"every": 10**6, "episodes": 10, "random_episodes": 10}}
# Runs of one shape share their compiled steps, so compiling pays where it would not for one alone.
COMPILED = {"compile": "always"}
REWARD_ALONE = merge(QUICK, NO_CLONING)
EARLY = {"sac": {"warmup_steps": 200}}
SHORT_ROUNDS = {"ppo": {"rollout_steps": 64}}
HOMING_STEPS = {
    "gail": {"sac": 2400, "ppo": 8000},
    "airl": {"sac": 2400, "ppo": 12_000},
    "fairl": {"sac": 1600, "ppo": 16_000},
    "dac": {"sac": 2400, "ppo": 8000},
    "w1": {"sac": 2400, "ppo": 8000},
}


@pytest.mark.parametrize("agent", ["sac", "ppo"])
@pytest.mark.parametrize("method", HOMING_STEPS)
def test_each_presets_reward_teaches_each_agent(method, agent, tmp_path):
    """No episode terminates here, so the sign of a reward cannot do the teaching."""
    demos = irl.record(envs.go_home, "Homing-v0", episodes=10)
    settings = merge(REWARD_ALONE, COMPILED, EARLY, SHORT_ROUNDS, {"steps": HOMING_STEPS[method][agent]})
    run = irl.train(demos, method=method, agent=agent, out=tmp_path, **settings)
    # FAIRL pays most a little way off the demos, and PPO finds that place.
    assert run.metrics[0]["score"] < 0.3 and run.score > (0.7 if method == "fairl" else 0.8)


@pytest.mark.slow
def test_airl_with_ppo_learns_pendulum(pendulum_file, tmp_path):
    run = irl.train(
        pendulum_file, method="airl", agent="ppo", steps=50_000, episodes=10, out=tmp_path, **REWARD_ALONE
    )
    assert run.metrics[0]["score"] < 0.2 and run.score > 0.8


@pytest.mark.slow
def test_gail_with_ppo_learns_cartpole(tmp_path):
    assert irl.train(env="CartPole-v1", method="gail", steps=30_000, out=tmp_path, **REWARD_ALONE).score > 0.8


def test_untouched_defaults_keep_expert_level_once_the_agent_has_taken_over(tmp_path):
    assert irl.train(env="Pendulum-v1", steps=4000, out=tmp_path, eval=QUICK["eval"]).score > 0.8


@pytest.mark.slow
def test_untouched_defaults_reach_the_documented_score_on_hopper(tmp_path):
    runs = [
        irl.train(env="Hopper-v5", episodes=4, subsample=20, seed=seed, out=tmp_path / str(seed))
        for seed in range(3)
    ]
    assert np.median([run.score for run in runs]) > 0.9


@pytest.mark.parametrize(
    ("env_id", "expert"), [("StayAlive-v0", envs.balance), ("FinishFast-v0", envs.run_right)]
)
@pytest.mark.parametrize(("agent", "steps"), [("sac", 1000), ("ppo", 12_000)])
def test_one_default_learns_to_stay_alive_and_to_finish_fast(env_id, expert, agent, steps, tmp_path):
    demos = irl.record(expert, env_id, episodes=8)
    settings = merge(REWARD_ALONE, COMPILED, EARLY, SHORT_ROUNDS)
    assert irl.train(demos, agent=agent, steps=steps, out=tmp_path, **settings).score > 0.9


def test_demos_that_always_fall_give_a_policy_that_falls(tmp_path):
    demos = irl.record(lambda obs: int(obs[2] > 0), "CartPole-v1", episodes=10)
    assert demos.terminated.sum() == 10 and 30 < demos.returns.mean() < 60
    run = irl.train(demos, steps=40_000, out=tmp_path, **REWARD_ALONE)
    assert run.eval_return == pytest.approx(demos.returns.mean(), rel=0.4)


def test_demos_without_actions_teach_from_states_alone(line_demos, tmp_path):
    states = irl.Demos.from_arrays(line_demos.observations, truncated=line_demos.truncated)
    run = irl.train(states, "StayAlive-v0", steps=800, out=tmp_path, **merge(QUICK, COMPILED, EARLY))
    assert run.score is None and run.eval_return == 40 > run.metrics[0]["eval_return"]


@pytest.mark.parametrize(("agent", "discrete", "steps"), [("sac", False, 1000), ("ppo", True, 3000)])
def test_nested_observations_are_learned_from_rewards_and_from_demos(agent, discrete, steps, tmp_path):
    settings = merge(COMPILED, EARLY, SHORT_ROUNDS, {"agent": agent, "steps": steps, "gamma": 0.5})
    task = {"env": "Nested-v0", "env_kwargs": {"discrete": discrete}}
    expert = irl.train_expert(**task, out=tmp_path / "expert", **merge(QUICK, settings))
    assert expert.eval_return > 0.3 * expert.metrics[0]["eval_return"]
    irl.record(expert, episodes=30, out=tmp_path / "demos.h5")
    imitating = merge(QUICK, settings, {"cloning": {"steps": 1000}})
    assert irl.train(tmp_path / "demos.h5", out=tmp_path / "run", **imitating).score > 0.7


def test_the_warm_start_is_cloning_and_scores_are_right_for_negative_returns(pendulum_file, tmp_path):
    cloned = irl.train(pendulum_file, method="bc", out=tmp_path / "bc", **QUICK)
    warm = irl.train(pendulum_file, steps=10, out=tmp_path / "warm", **QUICK)
    assert (warm.metrics[0]["step"], warm.metrics[0]["score"]) == (0, cloned.score) and cloned.score > 0.8

    references = irl.load_policy(cloned).origin.references
    assert references.demo_return == irl.load_demos(pendulum_file).returns.mean()
    assert references.random_return < -1000 < cloned.eval_return < 0
    gained = cloned.eval_return - references.random_return
    assert cloned.score == pytest.approx(gained / (references.demo_return - references.random_return))


@pytest.mark.slow
def test_recovery_finds_pendulums_reward_and_a_fresh_agent_learns_from_it(
    pendulum_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("irl.experiments.recovery.behaviour.SAMPLE_SIZE", 2000)
    settings = merge(REWARD_ALONE, {"episodes": 10, "steps": 2500, "discriminator": {"inputs": "state"}})
    run = irl.train(pendulum_file, out=tmp_path, **settings)
    found = irl.measure_recovery(run, retrain_steps=4500, controls=False)
    assert found["sources"]["expert"]["transitions"] == 400
    assert found["pearson"] > 0.7 and found["spearman"] > 0.7 and found["retrain_score"] > 0.8


def quick_firl(divergence):
    """The preset's network needs many more steps to turn down beyond the goal. A hill starts that way."""
    faster = {"lr": 0.02, "horizon": 4, "updates_per_step": 0.1, "penalty_weight": 2}
    return {
        "method": "firl",
        "policy": {"initial_std": 1.0},
        "discriminator": {"network": "concave", "penalty": "one-sided", "lr": 0.01},
        "firl": {"divergence": divergence, **faster},
    }


STATE_REWARDS = {
    # At the preset's rate, the summit is still swinging about the goal when so short a run ends.
    "concave": {"method": "concave", "discriminator": {"lr": 0.03}},
    "maxent": {"method": "maxent"},
    **{divergence: quick_firl(divergence) for divergence in ("forward-kl", "reverse-kl", "js")},
}


@pytest.fixture(scope="module")
def state_reward_run(tmp_path_factory):
    """By name. Each is trained once."""
    demos = irl.record(envs.go_home, "Homing-v0", episodes=12)

    @cache
    def run(name):
        settings = merge(REWARD_ALONE, COMPILED, EARLY, STATE_REWARDS[name])
        return irl.train(demos, steps=2400, out=tmp_path_factory.mktemp(name), **settings)

    return run


@pytest.mark.parametrize("name", STATE_REWARDS)
def test_a_state_reward_teaches_its_learner_and_then_a_fresh_agent(name, state_reward_run):
    run = state_reward_run(name)
    found = irl.measure_recovery(run, retrain_steps=1200, controls=False)
    assert run.metrics[0]["score"] < 0.3 and run.score > 0.8 and found["retrain_score"] > 0.8


@pytest.mark.slow
def test_exact_maxent_recovers_the_gridworlds_reward(tmp_path):
    run = irl.train(env="irl/Gridworld-v0", method="maxent", episodes=3000, out=tmp_path, **QUICK)
    found = irl.measure_recovery(run)
    assert found["epic"] < 0.1 and found["starc"] < 0.3


def test_marginal_matching_spreads_the_policy_round_a_ring(tmp_path):
    run = irl.train("ring", "irl/PointMass-v0", method="smm", steps=100_000, out=tmp_path, **QUICK)
    places = irl.record(run, episodes=20, stochastic=True).observations @ [1, 1j]
    on_ring = places[abs(abs(places) - 0.6) < 0.15]
    eighths, _ = np.histogram(np.angle(on_ring), bins=8, range=(-np.pi, np.pi))
    assert len(on_ring) > 0.8 * len(places) and eighths.min() > 0.02 * len(places)


def test_stable_baselines_learns_through_the_wrapper(state_reward_run):
    run = state_reward_run("concave")
    env = irl.LearnedReward(gym.make("Homing-v0"), irl.load_reward(run))
    small = {"policy_kwargs": {"net_arch": [32]}, "batch_size": 64, "learning_rate": 0.01, "gamma": 0.8}
    agent = SAC("MlpPolicy", env, seed=0, tau=0.1, learning_starts=500, **small).learn(1200)
    found = irl.evaluate(lambda obs: agent.predict(obs, deterministic=True)[0], "Homing-v0")
    assert irl.load_policy(run).origin.references.score(found["mean_return"]) > 0.8


@pytest.mark.parametrize(
    ("name", "least"),
    {
        "Pendulum-v1": -250,
        "CartPole-v1": 500,
        "Acrobot-v1": -110,
        "Hopper-v5": 3000,
        "HalfCheetah-v5": 8000,
        "Walker2d-v5": 4000,
        "Ant-v5": 4000,
        "irl/PointMaze-v0": -12,
    }.items(),
)
def test_bundled_experts_are_small_and_as_good_as_their_cards_say(name, least):
    path = irl.bundled.experts()[name]
    card = json.loads(path.with_suffix(".json").read_text())
    returns = irl.evaluate(name, episodes=5)["returns"]
    assert path.stat().st_size < 1e6 and min(np.mean(returns), card["mean_return"]) >= least

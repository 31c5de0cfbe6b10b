"""Quick versions of the tables in docs/results.md. Cloning is off unless it is the subject."""

import json
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC

import irl
from irl.tasks import reach
from tests.support import envs
from tests.support.runs import NO_CLONING
from tools.experiments.demos import dock_log

pytestmark = pytest.mark.learning

HOMING_STEPS = {
    "gail": {"sac": 2500, "ppo": 32_768},
    "airl": {"sac": 2500, "ppo": 32_768},
    "fairl": {"sac": 2500, "ppo": 20_480},
    "dac": {"sac": 2500, "ppo": 32_768},
    "w1": {"sac": 4500, "ppo": 32_768},
    "concave": {"sac": 2500},
    "maxent": {"ppo": 61_440},
}


@pytest.fixture(scope="module")
def homing_run(record, train):
    """By method and agent. Each is trained once."""
    demos = record(envs.go_home, "Homing-v0", episodes=10)

    @cache
    def run(method, agent):
        return train(demos, method=method, agent=agent, steps=HOMING_STEPS[method][agent], **NO_CLONING)

    return run


@pytest.mark.parametrize(
    ("method", "agent"), [(method, agent) for method, agents in HOMING_STEPS.items() for agent in agents]
)
def test_each_presets_reward_teaches_its_agent(method, agent, homing_run):
    """No episode terminates here, so the sign of a reward cannot do the teaching."""
    least = {"sac": 0.6, "ppo": 0.8}[agent]  # PPO drifts when it is paid nothing, at times towards home
    # FAIRL pays most a little way off the demos, and the agent finds that place.
    assert homing_run(method, agent).score > (0.5 if method == "fairl" else least)


def test_a_concave_reward_teaches_a_fresh_agent(homing_run, seed):
    found = irl.measure_recovery(homing_run("concave", "sac"), retrain_steps=3000, controls=False, seed=seed)
    assert found["retrain_score"] > 0.6


def test_stable_baselines_learns_through_the_wrapper(homing_run, seed):
    run = homing_run("concave", "sac")
    env = irl.LearnedReward(gym.make("Homing-v0"), irl.load_reward(run))
    small = {"policy_kwargs": {"net_arch": [32]}, "batch_size": 64, "learning_rate": 0.01, "gamma": 0.8}
    agent = SAC("MlpPolicy", env, seed=seed, tau=0.1, learning_starts=700, **small).learn(1200)
    found = irl.evaluate(lambda obs: agent.predict(obs, deterministic=True)[0], "Homing-v0")
    assert irl.load_policy(run).origin.references.score(found["mean_return"]) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("divergence", ["reverse-kl", "forward-kl", "js"])
def test_firl_finds_pendulums_reward_and_swings_up(divergence, train, seed):
    settings = {"method": "firl", "firl": {"divergence": divergence}, **NO_CLONING}
    run = train(env="Pendulum-v1", episodes=10, steps=4000, **settings)
    assert run.score > 0.6 and irl.measure_recovery(run, seed=seed)["pearson"] > 0.5


@pytest.mark.slow
def test_airl_with_ppo_learns_pendulum(train):
    run = train(env="Pendulum-v1", method="airl", agent="ppo", steps=60_000, episodes=10, **NO_CLONING)
    assert run.score > 0.6


@pytest.mark.slow
def test_gail_with_ppo_learns_cartpole(train):
    assert train(env="CartPole-v1", method="gail", steps=30_000, **NO_CLONING).score > 0.6


def test_the_default_reward_alone_swings_the_pendulum_up(train):
    assert train(env="Pendulum-v1", episodes=10, steps=5000, **NO_CLONING).score > 0.6


def test_untouched_defaults_hold_the_cloned_policy_while_the_critic_is_untrained(record, train):
    """Without the anchor and the cloning term, the agent's first updates undo the warm start."""
    assert train(record("Pendulum-v1", episodes=30), steps=1600).score > 0.6


@pytest.mark.slow
def test_training_keeps_what_cloning_learned_where_each_episode_has_a_new_goal(record, train):
    """With an anchor that fades, the success rate falls to zero."""
    run = train(record(reach.go_to_goal, "irl/GoalReach-v0", episodes=20), steps=6000, eval={"episodes": 30})
    assert run.metrics[-1]["success_rate"] > 0.7


@pytest.mark.slow
def test_it_does_not_learn_the_crashes_of_a_quarter_of_the_demos(train):
    """A policy that crashes as often as they do scores 1, and one that never does 1.3 or more."""
    assert train(dock_log(), select="all", steps=8000, eval={"episodes": 50}).score > 1.2


@pytest.mark.slow
def test_untouched_defaults_reach_the_documented_score_on_hopper(seed, tmp_path):
    runs = [
        irl.train(env="Hopper-v5", episodes=4, subsample=20, seed=3 * seed + i, out=tmp_path / str(i))
        for i in range(3)
    ]
    assert np.median([run.score for run in runs]) > 0.9


@pytest.mark.parametrize(
    ("env_id", "expert", "agent", "steps"),
    [
        ("StayAlive-v0", envs.balance, "sac", 2000),
        ("StayAlive-v0", envs.balance, "ppo", 10_240),
        ("FinishFast-v0", envs.run_right, "sac", 2000),
        ("FinishFast-v0", envs.run_right, "ppo", 32_768),
    ],
)
def test_one_default_learns_to_stay_alive_and_to_finish_fast(env_id, expert, agent, steps, record, train):
    """A constant reward would teach one of the two, by its sign, and never both."""
    assert train(record(expert, env_id, episodes=8), agent=agent, steps=steps, **NO_CLONING).score > 0.7


@pytest.mark.slow
def test_demos_that_always_fall_give_a_policy_that_falls(record, train):
    demos = record(lambda obs: int(obs[2] > 0), "CartPole-v1", episodes=10)
    assert demos.terminated.sum() == 10
    run = train(demos, steps=60_000, eval={"every": 5000}, **NO_CLONING)
    late = [row["eval_return"] for row in run.metrics if "eval_return" in row][-6:]  # any one of them swings
    assert 0.6 < np.mean(late) / demos.returns.mean() < 2


def test_demos_without_actions_teach_from_states_alone(record, train):
    full = record(envs.go_home, "Homing-v0", episodes=10)
    states = irl.Demos.from_arrays(full.observations, truncated=full.truncated)
    run = train(states, "Homing-v0", steps=3000)
    assert run.score is None and run.eval_return > -9


def test_the_warm_start_is_cloning_and_scores_are_right_for_negative_returns(record, train):
    demos = record("Pendulum-v1", episodes=30)
    cloned, warm = train(demos, method="bc"), train(demos, steps=10)
    assert (warm.metrics[0]["step"], warm.metrics[0]["score"]) == (0, cloned.score) and cloned.score > 0.6

    references = irl.load_policy(cloned).origin.references
    assert references.demo_return == demos.returns.mean()
    assert references.random_return < cloned.eval_return < 0
    gained = cloned.eval_return - references.random_return
    assert cloned.score == pytest.approx(gained / (references.demo_return - references.random_return))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "steps"), [("concave", 8000), ("maxent", 4000)])
def test_recovery_finds_pendulums_reward_and_a_fresh_agent_learns_from_it(
    method, steps, record, train, seed, monkeypatch
):
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 2000)
    run = train(record("Pendulum-v1", episodes=12), method=method, episodes=10, steps=steps, **NO_CLONING)
    found = irl.measure_recovery(run, retrain_steps=8000, controls=False, seed=seed)
    assert found["sources"]["expert"]["transitions"] == 400
    assert found["pearson"] > 0.4 and found["spearman"] > 0.35 and found["retrain_score"] > 0.5


@pytest.mark.slow
def test_exact_maxent_recovers_the_gridworlds_reward(train, seed):
    found = irl.measure_recovery(train(env="irl/Gridworld-v0", method="maxent", episodes=3000), seed=seed)
    assert found["epic"] < 0.2 and found["starc"] < 0.5


@pytest.mark.slow
def test_marginal_matching_spreads_the_policy_round_a_ring(record, train):
    run = train("ring", "irl/PointMass-v0", method="smm", steps=100_000)
    places = record(run, episodes=20, stochastic=True).observations @ [1, 1j]
    on_ring = places[abs(abs(places) - 0.6) < 0.15]
    eighths, _ = np.histogram(np.angle(on_ring), bins=8, range=(-np.pi, np.pi))
    assert len(on_ring) / len(places) > 0.6 and eighths.min() / len(places) > 0.01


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
def test_bundled_experts_are_small_and_as_good_as_their_cards_say(name, least, seed):
    path = irl.bundled.experts()[name]
    card = json.loads(path.with_suffix(".json").read_text())
    returns = irl.evaluate(name, episodes=3, seed=seed)["returns"]
    assert path.stat().st_size < 1e6 and card["mean_return"] >= least
    assert np.median(returns) > least - 0.5 * abs(least)

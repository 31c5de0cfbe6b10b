"""A distilled reward teaches a fresh agent. The runs only clone, since the demos do most of the work."""

import numpy as np
import pytest

import irl
from irl.tasks import plants
from tests.support import envs

pytestmark = pytest.mark.learning


@pytest.fixture
def distill(train, record, seed, tmp_path):
    def distilled(teacher, env, episodes=8, **options):
        run = train(record(teacher, env, episodes=episodes), method="bc", steps=0, cloning={"steps": 500})
        return run, irl.distill_reward(run.path, out=tmp_path / "reward.safetensors", seed=seed, **options)

    return distilled


@pytest.fixture
def fresh_score(train_expert):
    def score(run, result, steps):
        agent = train_expert(run.config.env, reward=result["file"], steps=steps)
        return irl.load_policy(run.path).origin.references.score(agent.metrics[-1]["eval_return"])

    return score


@pytest.mark.slow
def test_a_set_point_is_read_as_a_difference_and_held(distill, fresh_score):
    run, result = distill(plants.hold_level, "irl/Tank-v0")
    assert result["terms"][0]["name"] == "column 0 - column 1"
    assert result["columns"] == pytest.approx([0.5, 0.5], abs=0.15)
    assert fresh_score(run, result, 5000) > 0.7


def test_stages_teach_a_fresh_agent_to_fetch(distill, train_expert):
    _, result = distill(envs.fetch, "Fetch-v0")
    agent = train_expert("Fetch-v0", reward=result["file"], steps=15_000)
    assert agent.config.gamma == irl.load_reward(result["file"]).gamma < 0.95
    assert agent.metrics[-1]["success_rate"] >= 0.6


@pytest.mark.parametrize(
    ("env", "teacher"), [("StayAlive-v0", envs.balance), ("FinishFast-v0", envs.run_right)]
)
def test_an_ending_is_sought_only_where_the_demos_seek_it(distill, fresh_score, env, teacher):
    run, result = distill(teacher, env)
    assert (result["endings"]["wanted"] is None) == (env == "StayAlive-v0")
    assert fresh_score(run, result, 5000) > 0.7


def test_an_ending_unlike_the_demos_is_worse_than_going_on(distill):
    reward = irl.load_reward(distill(envs.run_right, "FinishFast-v0")[1]["file"])
    edges, places = np.float32([[0.95], [-0.95]]), np.float32([[0.95], [0]])
    wanted, other = reward(edges, None, edges, terminated=True)
    staying_at_best, staying_at_start = reward(places, None, places) / (1 - reward.gamma)
    assert wanted > staying_at_best > staying_at_start > other


def test_a_round_ranks_a_fresh_agent_below_the_demos_and_keeps_the_summit(distill):
    _, result = distill(envs.go_home, "Homing-v0", rounds=1, round_steps=2500)
    [term] = result["terms"]
    assert result["round_matches"][0] > 0.1
    assert term["values"][np.argmax(term["rewards"])] == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
def test_preferences_lead_past_poor_demos(distill, fresh_score, seed, tmp_path):
    run, _ = distill(lambda obs: envs.go_home(obs, home=0.3), "Homing-v0")
    asked = irl.ask_preferences(run.path, out=tmp_path / "ask.html", pairs=150, clip_steps=5, seed=seed)
    first, second = irl.load_demos(asked["clips"]).returns.reshape(-1, 2).T
    rows = [f"{2 * n},{2 * n + 1},{'first' if won else 'second'}" for n, won in enumerate(first > second)]
    (answers := tmp_path / "ask.csv").write_text("\n".join(["first,second,better", *rows]))

    out = tmp_path / "preferred.safetensors"
    result = irl.distill_reward(run.path, out=out, preferences=answers, clips=asked["clips"], seed=seed)
    assert result["agreement"] > 0.8
    assert fresh_score(run, result, 4000) > 1.3

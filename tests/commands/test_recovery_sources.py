"""Which demos recovery takes as held out, which runs and actions it takes, and how it tells of success."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.recovery.behaviour import held_out
from irl.runs.revisiting import revisiting
from tests.support import envs
from tests.support.experts import homing_pilot
from tests.support.runs import tiny, tiny_expert

ONLY_CLONING = tiny(method="bc", steps=0)


def starts(demos, episodes):
    obs = demos.observations["observation"] if isinstance(demos.observations, dict) else demos.observations
    return obs[(demos.episode_ends - demos.lengths)[episodes]].ravel().tolist()


@pytest.mark.parametrize(
    ("settings", "marks", "expected"),
    [
        ({"weights": [0, 1], "episodes": 2}, None, [5]),
        ({"episodes": 3}, [0, 1, 1], [5]),
        ({"select": ["not:0"], "episodes": 3}, None, [4, 5]),
        ({"select": [0, 1, 3, 4], "episodes": 1, "env": "Homing-v0,Homing-v0"}, None, [1, 4]),
    ],
    ids=["weights", "failures", "selection", "family"],
)
def test_held_out_episodes_are_chosen_ones_that_were_not_trained_on(settings, marks, expected, tmp_path):
    whole = irl.record(envs.go_home, "Homing-v0", episodes=6)
    whole = dataclasses.replace(whole, success=marks and np.array(marks * 2, float))
    files = [whole.picked(np.arange(3)), whole.picked(np.arange(3, 6))]
    run = irl.train(files, out=tmp_path, **ONLY_CLONING | settings)
    with revisiting(run, None, None, random_actions=False) as source:
        found = held_out(run, None, source.env, seed=0, scored=True)
    assert starts(found.demos, found.episodes) == starts(whole, expected)


def test_a_reward_is_measured_on_a_run_that_had_no_demos(airl_run, tmp_path):
    expert = irl.train_expert("Pendulum-v1", out=tmp_path, **tiny_expert(steps=24))
    found = irl.measure_recovery(expert, reward=airl_run)
    assert list(found["sources"]) == ["learner", "noisy", "random"]
    assert "did not learn from episodes" in found["notes"][0]


def test_a_true_reward_takes_actions_of_several_parts(tmp_path):
    demos = irl.record(homing_pilot("dict"), "irl/Homing-v0", env_kwargs={"actions": "dict"}, episodes=2)
    run = irl.train(demos, out=tmp_path, **tiny(steps=24))
    found = irl.measure_recovery(run, true_reward=lambda obs, action, after: -abs(after).sum(-1))
    assert 0 < found["epic"] < 1 and 0 < found["dard"] < 1


class Judged(gym.Wrapper):
    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        return obs, *outcome, {"is_success": abs(obs[0] - 0.8) < 0.1}


def test_success_is_ranked_and_counted_where_the_env_reports_it(tmp_path):
    def make():
        return Judged(gym.make("Homing-v0"))

    demos = irl.record(envs.go_home, make, episodes=4)
    run = irl.train(demos, make, out=tmp_path, **tiny(method="bc", steps=0, cloning={"steps": 300}))
    reward = irl.distill_reward(run, make, out=tmp_path / "distilled.safetensors")["file"]
    found = irl.measure_recovery(run, make, reward=reward, retrain_steps=24, controls=False)
    assert found["success_ranking"] > 0.7 and found["successes"] + found["failures"] == found["episodes"]
    agents = found["retrain"]["agents"]
    assert found["retrain_success"] == agents["learned_reward"]["success_rate"]
    assert (agents["imitating_policy"]["success_rate"], agents["random_policy"]["success_rate"]) == (1, 0)
    assert "Success, with its 95% interval" in (run.path / "recovery.html").read_text()

"""Envs report success in several ways."""

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.evaluation.rollouts import Transition, as_recording, outcomes
from tests.support.runs import tiny_expert


def episode(marks, falls=False):
    steps = [Transition(np.zeros(1), np.zeros(1), 0.0, np.zeros(1), False, False, mark) for mark in marks]
    return [*steps[:-1], steps[-1]._replace(terminated=falls, truncated=not falls)]


T, F = True, False
CASES = {
    "ends on success": ([episode([F, T], falls=True), episode([F, F])], [T, F]),
    "a state": ([episode([F, T, T]), episode([F, T, F]), episode([T, T, F])], [T, F, F]),
    "a crash through the goal": ([episode([T, F], falls=True), episode([F, T], falls=True)], [F, T]),
}


@pytest.mark.parametrize(("episodes", "expected"), CASES.values(), ids=CASES)
def test_episodes_and_files_agree_on_what_succeeded(episodes, expected):
    assert outcomes(episodes) == expected
    steps = [step for own in episodes for step in own]
    flags = {name: [getattr(step, name) for step in steps] for name in ("terminated", "truncated", "success")}
    assert irl.Demos.from_arrays(np.zeros((len(steps), 1)), **flags).success.tolist() == expected


def test_a_policy_that_only_passes_through_the_goal_fails_but_demos_may_mark_an_event():
    assert outcomes([episode([T, F]), episode([T, F]), episode([F, T])]) == [F, F, T]
    demos = irl.Demos.from_arrays(np.zeros((6, 1)), truncated=[F, T] * 3, success=[T, F, T, F, F, F])
    assert demos.success.tolist() == [T, T, F]


def test_an_env_may_say_nothing_at_most_steps():
    assert outcomes([episode([None, T, None]), episode([None, None])]) == [T, None]


def test_a_recording_calls_no_episode_a_failure_whose_success_may_not_have_to_last():
    passing, never, lasting = episode([T, T, F]), episode([F, F]), episode([F, T])
    crashing = episode([T, F], falls=True)
    np.testing.assert_equal(as_recording([passing, never, crashing]).success, [np.nan, 0, 0])
    np.testing.assert_equal(as_recording([passing, lasting]).success, [0, 1])


class Bell(gym.Env):
    """It reports success at these steps, whatever is done."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, rings):
        self.rings = rings

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time / 4]), 0.0, False, self.time == 4, {"success": self.time in self.rings}


@pytest.mark.parametrize(("rings", "rate"), [([2], 0), ([2, 3], 0), ([3, 4], 1)])
def test_the_verdict_tells_of_success_that_was_lost(tmp_path, rings, rate):
    settings = tiny_expert(steps=24, eval={"final_episodes": 4})
    run = irl.train_expert(lambda: Bell(rings), out=tmp_path, **settings)
    assert run.success_rate == rate
    assert ("at some step in 100%" in run.verdict) == (rate == 0)
    result = irl.evaluate(run, lambda: Bell(rings), episodes=2)
    assert result["success_at_any_step"] == 1 and ("at any step" in repr(result)) == (rate == 0)

"""What results and objects print at a prompt."""

import copy
import json
import pickle
import shutil
from functools import partial

import msgspec
import numpy as np
import pytest
from gymnasium import spaces

import irl
from irl.policies.loading import as_policy
from irl.policies.trained import TrainedPolicy
from irl.summaries import MOST_LINES, Sweep, _outline


@pytest.fixture(scope="module")
def evaluation():
    return irl.evaluate("CartPole-v1", env_kwargs={"max_episode_steps": 3}, episodes=60, list=True)


def test_a_result_prints_what_its_command_does(cli, pendulum_file):
    assert cli("inspect", pendulum_file)[1] == f"{irl.inspect_demos(pendulum_file)!r}\n"


def test_a_result_is_still_a_dict(evaluation):
    plain = {**evaluation}
    assert isinstance(evaluation, dict) and evaluation == plain and plain["mean_return"] == 3
    assert json.dumps(evaluation) == json.dumps(plain)
    assert msgspec.json.encode(evaluation) == msgspec.json.encode(plain)
    for twin in (pickle.loads(pickle.dumps(evaluation)), copy.deepcopy(evaluation)):
        assert twin == plain and repr(twin) == repr(evaluation)


def test_a_long_summary_is_cut(evaluation):
    lines, whole = repr(evaluation).splitlines(), evaluation.summary().splitlines()
    assert lines == [*whole[:MOST_LINES], f"... and {len(whole) - MOST_LINES} more lines"]


def test_an_edited_result_prints_as_a_dict(evaluation):
    edited = copy.copy(evaluation)
    del edited["score"]
    assert repr(edited) == repr(dict(edited))


def test_an_object_that_is_half_made_prints():
    assert "TrainedPolicy object" in repr(TrainedPolicy.__new__(TrainedPolicy))


def test_secrets_stay_hidden():
    result = Sweep(finished=[], failed={"seed=0": "cannot reach https://me:hunter2hunter2@robot.example"})
    policy = as_policy(partial(print, token="hunter2hunter2"))
    assert "robot.example" in repr(result) and "hunter2" not in f"{result} {policy}"


def test_a_run_and_what_it_learned(airl_run):
    steps, shapes = airl_run.config.steps, "for Pendulum-v1: observations Box(3,), actions Box(1,)"
    assert repr(airl_run).startswith(
        f"<Run {airl_run.path}: airl + sac on Pendulum-v1. Finished {steps} steps"
    )
    assert repr(airl_run).endswith(f"return {airl_run.eval_return:.2f}, score {airl_run.score:.2f}.>")
    assert repr(irl.load_policy(airl_run)).startswith(f"<TrainedPolicy {shapes}")
    assert repr(irl.load_reward(airl_run)).startswith(f"<RewardFunction {shapes}, reads state")


def test_a_run_that_is_missing_unfinished_or_damaged(airl_run, tmp_path):
    run = irl.Run(tmp_path)
    assert "not a run folder" in repr(run)
    shutil.copy(airl_run.path / "config.json", tmp_path)
    assert "No metrics yet" in repr(run)
    (tmp_path / "metrics.jsonl").write_text('{"step": 7, "seconds": 2}\n')
    assert "Reached 7 steps in 2 s." in repr(run)
    (tmp_path / "metrics.jsonl").write_text("{\n")
    assert "is damaged" in repr(run)


def test_spaces_print_without_their_bounds():
    box = spaces.Box(-np.arange(50.0), np.arange(50.0) + 1, dtype=float)
    given = box, spaces.Discrete(3), spaces.Dict(a=box, b=box), spaces.Tuple([box])
    assert [*map(_outline, given)] == ["Box(50,)", "Discrete(3)", "Dict(a, b)", "Tuple"]

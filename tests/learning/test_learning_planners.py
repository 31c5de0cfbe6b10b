"""Quick versions of the planners' tables in docs/results.md."""

import shutil

import numpy as np
import pytest

import irl
from tests.support import envs
from tests.support.runs import needs_compiler

pytestmark = [pytest.mark.learning, needs_compiler]

TWICE = {"eval": {"episodes": 2}}  # an evaluation plans too


def leftwards(obs, action, next_obs):
    return -np.abs(next_obs[:, 0] + 0.5)


def last_position(policy, **options):
    return irl.record(policy, episodes=1, **options).next_observations[-1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["mpc", "hybrid"])
def test_planners_swing_the_pendulum_up_in_a_few_episodes(agent, train_expert):
    assert train_expert("Pendulum-v1", agent=agent, steps=600, **TWICE).eval_return > -500


@pytest.mark.slow
def test_a_saved_planner_needs_only_its_file_and_can_plan_on_another_reward(train_expert, tmp_path):
    run = train_expert("Homing-v0", agent="mpc", steps=400, **TWICE)
    file = shutil.move(run.path / "policy.safetensors", tmp_path)
    assert last_position(file) == pytest.approx(0.8, abs=0.3)
    assert last_position(file, reward=leftwards) == pytest.approx(-0.5, abs=0.2)
    with pytest.raises(irl.InputError, match="no policy network"):
        irl.evaluate(file, planning=False)


def test_a_planner_imitates_and_a_fresh_one_needs_only_the_learned_reward(record, train, train_expert):
    demos = record(envs.go_home, "Homing-v0", episodes=10)
    imitator = train(demos, method="concave", agent="mpc", steps=400, **TWICE)
    assert imitator.score > 0.65

    fresh = train_expert("Homing-v0", agent="mpc", reward=imitator, steps=300, **TWICE)
    shutil.rmtree(imitator.path)
    assert last_position(irl.resume(fresh, steps=310)) == pytest.approx(0.8, abs=0.35)


def test_a_planner_that_has_seen_terminations_avoids_them(train_expert):
    run = train_expert(
        "StayAlive-v0", env_kwargs={"drift": 0.2}, agent="mpc", steps=300, eval={"episodes": 4}
    )
    assert run.eval_return > 32

import numpy as np
import pytest

import irl
from irl.envs.factory import EnvFactory
from irl.tasks.mujoco_arms import ARMS
from tests.support.resuming import assert_resumes_exactly
from tests.support.runs import tiny_expert

ID = "irl/Arms-v0"


def inverse_kinematics(obs):
    """By damped least squares."""
    jacobian, error = obs["observation"][:, 2:].T, obs["desired_goal"] - obs["achieved_goal"]
    speeds = 3 * jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 0.003 * np.eye(3), error)
    return speeds / max(1, abs(speeds).max())


def test_the_body_is_described_and_missing_joints_are_zero():
    env, met = EnvFactory(ID).make(), set()
    for seed in range(30):
        env.reset(seed=seed)
        obs = env.step(np.ones(6))[0]
        joints = int(obs["body"][:, 0].sum())
        met.add(tuple(obs["body"][:joints, 1].astype(float).round(2)))
        assert obs["observation"][:joints].any(1).all() and not obs["observation"][joints:].any()
    assert met == set(ARMS)


def test_the_tip_is_where_the_lengths_and_angles_put_it():
    env = EnvFactory(ID, {"arms": [[0.3, 0.2]]}).make()
    env.reset(seed=0)
    obs = env.step(np.ones(6))[0]
    yaw, pitch = obs["observation"][:2, 0]
    reach = 0.3 + 0.2 * np.cos(pitch)
    expected = reach * np.cos(yaw), reach * np.sin(yaw), -0.2 * np.sin(pitch)
    np.testing.assert_allclose(obs["achieved_goal"], expected, atol=1e-6)


def test_goals_are_reached_by_the_observed_jacobian_and_not_by_standing_still():
    assert irl.evaluate(inverse_kinematics, ID, episodes=12)["success_rate"] > 0.6
    assert irl.evaluate(lambda obs: np.zeros(6), ID, episodes=6)["success_rate"] < 0.2


@pytest.mark.parametrize("arms", [[], [[]], [0.1, 0.2], [[0.1] * 7], [[0.1, -0.1]], [["long"]], 4])
def test_bad_arms_are_refused(arms):
    with pytest.raises(irl.InputError, match="the lengths of its 1 to 6 links"):
        EnvFactory(ID, {"arms": arms})


def test_its_preset_resumes_exactly(tmp_path):
    assert_resumes_exactly(irl.train_expert, tmp_path, ID, config="arms", **tiny_expert())


@pytest.mark.slow
@pytest.mark.learning
def test_one_policy_reaches_goals_with_every_arm(train_expert):
    run = train_expert(config="arms")
    assert (
        min(irl.evaluate(run, env_kwargs={"arms": [arm]}, episodes=50)["success_rate"] for arm in ARMS) > 0.6
    )

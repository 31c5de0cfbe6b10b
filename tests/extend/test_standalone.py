"""The discriminator in someone else's training loop."""

import multiprocessing
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import irl
from tests.support import envs


def transitions(demos):
    return demos.observations, demos.actions, demos.next_observations, demos.terminated


@pytest.fixture(scope="module")
def other():
    return irl.record(envs.run_right, "StayAlive-v0", episodes=8)


@pytest.mark.parametrize("method", ["gail", "airl", "dac", "w1"])
def test_it_learns_to_prefer_the_demos_and_is_saved_as_it_is(method, line_demos, other, tmp_path):
    reward = irl.AdversarialReward(line_demos, gym.make("StayAlive-v0"), method=method)
    env = irl.LearnedReward(gym.make("StayAlive-v0"), reward)
    for _ in range(150):
        metrics = reward.update(*transitions(other), log_prob=lambda obs, action: np.zeros(len(obs)))
    expert, policy = (reward(*transitions(side)[:3]) for side in (line_demos, other))
    assert metrics["expert_logit"] > metrics["learner_logit"] + 0.5 and expert.mean() > policy.mean() + 0.2

    obs, _ = env.reset(seed=0)
    next_obs, given, *_ = env.step(np.zeros(1, np.float32))
    assert given == reward(obs, [0.0], next_obs)
    reward.save(tmp_path / "new" / "reward.safetensors")
    loaded = irl.load_reward(tmp_path / "new" / "reward.safetensors")
    np.testing.assert_array_equal(loaded(*transitions(other)[:3]), policy)


def test_the_first_loss_is_the_cross_entropy_of_its_logits(line_demos, other):
    one = irl.Demos.from_arrays(
        np.array([[0.1]]), actions=np.array([[0.5]]), next_observations=np.array([[0.2]])
    )
    reward = irl.AdversarialReward(one, "StayAlive-v0", method="dac")
    expert, policy = reward([0.1], [0.5], [0.2]), reward(*transitions(other)[:3])
    expected = np.logaddexp(0, -expert) + np.logaddexp(0, policy).mean()
    assert reward.update(*transitions(other))["loss"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "env", [None, "StayAlive-v0", lambda: gym.make("StayAlive-v0"), gym.make_vec("StayAlive-v0", 2)]
)
def test_any_form_of_the_env_and_any_batch_shape_give_the_same(env, line_demos, other):
    flat, shaped = irl.AdversarialReward(line_demos), irl.AdversarialReward(line_demos, env)
    columns = [column[:12] for column in transitions(other)]
    assert flat.update(*columns) == shaped.update(*(c.reshape(6, 2, *c.shape[1:]) for c in columns))


def test_bad_input_is_named_and_changes_nothing(line_demos, other, tmp_path):
    reward, (obs, *rest) = irl.AdversarialReward(line_demos, method="airl"), transitions(other)
    before = reward(obs, *rest)
    for arguments, cause in [
        ((obs, *rest), "log_prob"),
        ((obs * np.nan, *rest), "finite"),
        ((obs[1:], *rest), "shape"),
        ((obs, *rest[:2], rest[2][:, None]), rf"shape.*\({len(obs)}, 1\)"),
    ]:
        with pytest.raises(irl.InputError, match=cause):
            reward.update(*arguments)
    np.testing.assert_array_equal(reward(obs, *rest), before)
    (tmp_path / "mine").write_text("notes")
    with pytest.raises(irl.InputError, match="would be lost"):
        reward.save(tmp_path / "mine")
    with pytest.raises(irl.InputError, match="Choose from: gail"):
        irl.AdversarialReward(line_demos, method="bc")


def test_actions_may_be_left_out_where_the_demos_have_none(line_demos, other):
    obs, action, *rest = transitions(other)
    first, second = (irl.AdversarialReward(replace(line_demos, actions=None)) for _ in range(2))
    assert first.update(obs, None, *rest) == second.update(obs, action, *rest)
    np.testing.assert_array_equal(first(obs, None, *rest), second(obs, action, *rest))


def test_a_copy_in_a_subprocess_is_refused_since_it_would_never_learn(line_demos, monkeypatch):
    env = irl.LearnedReward(gym.make("StayAlive-v0"), irl.AdversarialReward(line_demos))
    env.reset()
    monkeypatch.setattr("multiprocessing.parent_process", multiprocessing.current_process)
    with pytest.raises(irl.InputError, match="subprocess"):
        env.reset()

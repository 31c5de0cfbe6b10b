import os
import signal
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.errors import InputError, Interrupted, TrainingError
from irl.runs import folder
from irl.training.trainer import Trainer
from tests.support import envs
from tests.support.batches import Device
from tests.support.runs import flags, learned_arrays, tiny, tiny_expert

gym.register("Device-v0", lambda **kwargs: Device(**kwargs))
ONE = {"single_env": True, "ppo": {"n_envs": 1}}
from_scratch = partial(tiny_expert, random_actions=True)


@pytest.fixture(autouse=True)
def free_device():
    Device.open = None


def replay_rows(run):
    with folder.CHECKPOINT_FORMAT.read(run.path / folder.CHECKPOINT_FILE) as state:
        return np.array(state["training"]["replay"]["rows"])


def require_unbroken(rows):
    """Each row of a one-column env follows from the last, unless that ended its episode."""
    goes_on = ~rows[:-1, -2:].any(1)
    assert goes_on.any() and np.array_equal(rows[1:, 0][goes_on], rows[:-1, 2][goes_on])


@pytest.mark.parametrize("agent", ["sac", "ppo"])
@pytest.mark.parametrize(
    "given", [lambda: Device, Device, lambda: "Device-v0"], ids=["function", "instance", "id"]
)
def test_one_instance_serves_a_run_and_its_resuming(line_demos, tmp_path, given, agent):
    run = irl.train(line_demos, given(), out=tmp_path, **tiny(agent=agent, eval={"every": 48}, **ONE))
    assert Device.open is None
    irl.resume(run, given(), steps=144)
    assert Device.open is None and run.metrics[-1]["step"] == 144
    assert irl.evaluate(run, given(), episodes=1)["match"] is None and not Device.open
    assert (
        np.isfinite(irl.evaluate(run, given(), episodes=1, random_actions=True)["match"]) and not Device.open
    )


def test_an_evaluation_ends_the_training_episode_as_truncated(line_demos, tmp_path):
    settings = tiny(eval={"every": 24}, single_env=True)
    rows = replay_rows(irl.train(line_demos, Device(drift=-0.5), out=tmp_path, **settings))
    require_unbroken(rows)
    assert np.flatnonzero(rows[:, -1]).tolist() == [23, 47, 71, 95]


def test_the_command_line_has_the_flag(cli, tmp_path):
    assert (
        cli("expert", "--env", "Device-v0", "--single-env", "--out", tmp_path, *flags(from_scratch()))[0] == 0
    )
    assert cli("eval", tmp_path, "--single-env", "--episodes", 1)[0] == 0 and not Device.open


def test_without_random_play_a_device_takes_only_the_policys_actions(line_demos, tmp_path):
    env = Device(drift=-0.5)
    run = irl.train(line_demos, env, out=tmp_path, **tiny(single_env=True, eval={"random_episodes": 0}))
    assert sum(env.log) == 96 + 2 * 40 and run.metrics[-1]["match"] is None
    env = Device(drift=-0.5)
    assert irl.evaluate(run, env, episodes=1, demos=line_demos, single_env=True)["match"] is None
    assert env.log == [40]


def fail(row):
    raise KeyError("mine")


@pytest.mark.parametrize(
    ("env", "settings", "error"),
    [
        ({}, {"callback": fail}, KeyError),
        ({}, {"callback": lambda row: os.kill(os.getpid(), signal.SIGTERM)}, Interrupted),
        ({}, {"steps": -1}, InputError),
        ({}, {"sac": {"n_envs": 2}}, InputError),
        ({"env_id": "Faulty-v0", "fault": "exception", "after": 100}, {}, TrainingError),
    ],
)
def test_the_env_is_closed_on_any_exit(tmp_path, env, settings, error):
    with pytest.raises(error):
        irl.train_expert(Device(**env), out=tmp_path, **from_scratch(single_env=True, **settings))
    assert Device.open is None


def test_an_instance_without_the_flag_is_told_of_it(tmp_path):
    with pytest.raises(InputError, match="single_env=True"):
        irl.train_expert(Device(), out=tmp_path)


def test_with_overlap_the_env_steps_during_the_updates(tmp_path, monkeypatch):
    stepped, learn, waits = threading.Event(), Trainer._learn, []

    def wait_for_a_step(self, steps):
        waits.append(steps.stop == 4 or stepped.wait(30))  # no step follows the last round
        learn(self, steps)
        stepped.clear()

    class Signalling(gym.Wrapper):
        def step(self, action):
            stepped.set()
            return self.env.step(action)

    monkeypatch.setattr(Trainer, "_learn", wait_for_a_step)
    settings = from_scratch(single_env=True, overlap=True, steps=4)
    irl.train_expert(Signalling(Device()), out=tmp_path, **settings)
    assert waits == [True, True]


@pytest.mark.parametrize("agent", ["sac", "ppo"])
def test_an_overlapping_run_resumes_exactly(line_demos, tmp_path, agent):
    settings = tiny(agent=agent, overlap=True)
    whole = irl.train(line_demos, out=tmp_path / "whole", **settings)

    def interrupt(row):
        if row["step"] == 48:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(Interrupted):
        irl.train(line_demos, out=tmp_path / "broken", callback=interrupt, **settings)
    assert learned_arrays(irl.resume(tmp_path / "broken")) == learned_arrays(whole)


def drive(outside, env, most=np.inf):
    obs, steps = env.reset(seed=0)[0], 0
    while outside.training and steps < most:
        obs, reward, terminated, truncated, _ = env.step(outside.act(obs))
        outside.report(obs, reward, terminated, truncated)
        obs, steps = env.reset()[0] if terminated or truncated else obs, steps + 1


def external(time_limit=40):
    env = gym.make("StayAlive-v0")
    return irl.ExternalEnv(env.observation_space, env.action_space, time_limit), env


@pytest.mark.parametrize("time_limit", [40, None])
def test_a_program_that_drives_the_env_trains_and_then_gets_the_policy(line_demos, tmp_path, time_limit):
    outside, env = external(time_limit)
    with outside:
        outside.train(line_demos, out=tmp_path, **tiny(eval={"every": 48}))
        drive(outside, env)
    require_unbroken(replay_rows(outside.run))
    obs = np.float32([0.2])
    assert (
        outside.run.finished
        and outside.act(obs) == irl.load_policy(tmp_path).predict(obs, deterministic=True)[0]
    )


def test_a_program_gets_the_correction_of_its_own_function(line_demos, tmp_path):
    outside, env = external()
    with outside:
        outside.train(line_demos, base=envs.balance, out=tmp_path, **tiny(cloning={"steps": 0}))
        drive(outside, env)
    corrected, obs = irl.load_policy(tmp_path, base=envs.balance), np.float32([0.2])
    assert outside.act(obs) == corrected.predict(obs, deterministic=True)[0]


def test_a_program_that_leaves_early_can_resume(tmp_path):
    outside, env = external()
    with outside:
        outside.train_expert(out=tmp_path, **from_scratch(steps=300))
        drive(outside, env, most=200)
    assert not outside.run.finished and len(replay_rows(outside.run)) >= 160
    with external()[0] as outside:
        outside.resume(tmp_path)
        drive(outside, env)
    assert outside.run.finished
    require_unbroken(replay_rows(outside.run))


def test_a_driving_program_hears_of_errors_and_of_calls_out_of_turn(tmp_path):
    outside, env = external()
    obs = env.reset(seed=0)[0]
    with pytest.raises(InputError, match="Call train or resume before act"):
        outside.act(obs)
    with outside:
        outside.train_expert(out=tmp_path, **from_scratch())
        with pytest.raises(InputError, match="follows a call of act"):
            outside.report(obs)
        outside.act(obs)
        with pytest.raises(InputError, match="Call report"):
            outside.act(obs)
    with pytest.raises(InputError, match="steps"), external()[0] as outside:
        outside.train_expert(out=tmp_path / "other", steps=-1)
        outside.act(obs)


def test_an_error_in_training_does_not_pass_for_its_end(tmp_path):
    outside, env = external()
    with pytest.raises(InputError, match="steps"), outside:
        outside.train_expert(out=tmp_path, steps=-1, single_env=True)
        outside._thread.join()  # as when the device is slow
        drive(outside, env)


def test_a_driven_episode_that_training_began_is_no_evaluation(tmp_path):
    env = gym.make("StayAlive-v0", max_episode_steps=5, drift=0)
    with irl.ExternalEnv(env.observation_space, env.action_space) as outside:
        outside.train_expert(out=tmp_path, **from_scratch(eval={"every": 32}))
        drive(outside, env)
    assert {row["eval_return"] for row in outside.run.metrics if "eval_return" in row} == {5}

"""An env's faults are reported as the env's, and cost nothing that was finished."""

import signal
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import irl
from irl.core.spaces import Spaces
from irl.runs import folder as runs
from tests.support import envs
from tests.support.runs import learned_arrays, tiny, tiny_expert, untimed


def altered(**methods):
    wrapper = type("Altered", (gym.Wrapper,), methods)
    return lambda: wrapper(gym.make("StayAlive-v0"))


def paying(reward):
    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, reward, *rest

    return altered(step=step)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (altered(step=lambda self, action: self.env.step(action)[:4]), "five values.*truncated"),
        (altered(reset=lambda self: self.env.reset()), "must take `seed`"),
        (altered(reset=lambda self, **given: self.env.reset(**given)[0]), "two values"),
        (paying(np.zeros(2)), "one number"),
        (altered(step=lambda self, action: (*self.env.step(action)[:3], np.zeros(2), {})), "one bool"),
    ],
)
def test_an_env_with_another_api_is_named(env, cause):
    with pytest.raises(irl.InputError, match=cause):
        irl.evaluate(envs.balance, env, episodes=1)


def test_a_worker_names_another_api_in_one_line(tmp_path):
    old = type("Old", (gym.Wrapper,), {"step": lambda self, action: self.env.step(action)[:4]})
    with pytest.raises(irl.InputError, match=r"^The env's step must return five values.*$"):
        irl.train_expert(
            lambda: old(gym.make("Pendulum-v1")), out=tmp_path, workers={"enabled": True}, **tiny_expert()
        )


def test_an_env_needs_no_info():
    env = altered(
        reset=lambda self, **given: [self.env.reset(**given)[0], None],
        step=lambda self, action: (*self.env.step(action)[:4], None),
    )
    assert irl.evaluate(envs.balance, env, episodes=1)["mean_return"] == 40


def test_a_reward_in_an_array_of_one_is_a_number():
    assert irl.evaluate(envs.balance, paying(np.full(1, 2.0)), episodes=1)["mean_return"] == 80


@pytest.mark.parametrize("reward", [None, 0.0])
def test_an_env_that_pays_nothing_can_be_imitated_and_has_no_score(reward, line_demos, tmp_path, caplog):
    run = irl.train(line_demos, paying(reward), out=tmp_path, **tiny())
    assert run.finished and run.score is None and "the env gives none" in caplog.text


def test_an_expert_needs_a_reward(tmp_path):
    with pytest.raises(irl.TrainingError, match="env gave no reward"):
        irl.train_expert(paying(None), out=tmp_path, **tiny_expert())


@pytest.mark.parametrize(("fault", "cause"), [("nan-obs", "env gave nan"), ("exception", "gearbox.*envs.py")])
def test_a_recording_that_fails_keeps_its_sound_episodes(fault, cause, tmp_path):
    with pytest.raises(irl.TrainingError, match=cause):
        kwargs = {"fault": fault, "after": 90}
        irl.record(envs.balance, "Faulty-v0", env_kwargs=kwargs, episodes=5, out=tmp_path / "d.h5")
    kept = irl.load_demos(tmp_path / "d.h5")
    assert kept.episodes == 2 and np.isfinite(kept.next_observations).all()


def test_a_stopped_recording_does_not_replace_a_whole_one(tmp_path):
    def stopping(obs):
        if next(calls) == 50:
            signal.raise_signal(signal.SIGTERM)
        return envs.balance(obs)

    calls, out = iter(range(999)), tmp_path / "d.h5"
    irl.record(envs.balance, "StayAlive-v0", episodes=3, out=out)
    with pytest.raises(KeyboardInterrupt):
        irl.record(stopping, "StayAlive-v0", episodes=3, out=out, force=True)
    assert [irl.load_demos(path).episodes for path in (out, tmp_path / "d-partial-1.h5")] == [3, 1]


@pytest.mark.parametrize("name", ["policy.safetensors", "demos-copy.h5"])
def test_a_recording_does_not_replace_a_part_of_its_run(name, line_demos, tmp_path):
    run = irl.train(irl.load_demos(line_demos), out=tmp_path, **tiny(method="bc"))
    with pytest.raises(irl.InputError, match="would be lost"):
        irl.record(run, episodes=1, out=tmp_path / name, force=True)


def test_discrete_actions_have_the_type_of_their_space():
    space = Discrete(3)
    space.dtype = np.dtype(np.int32)
    assert Spaces(space, space).decode_action(np.eye(3)[1]).dtype == np.int32


@pytest.mark.parametrize("agent", ["sac", "ppo"])
@pytest.mark.parametrize("method", ["step", "reset"])
def test_a_run_that_resumes_after_each_failure_of_its_env_equals_an_unbroken_one(
    agent, method, line_demos, tmp_path
):
    def flaky(self, *arguments, **options):
        if next(calls) in failures:
            raise ConnectionError("the simulator went away")
        return getattr(self.env, method)(*arguments, **options)

    settings, env = tiny(agent=agent, eval={"every": 48}), altered(**{method: flaky})
    calls, failures = count(), ()
    unbroken = irl.train(line_demos, env, out=tmp_path / "unbroken", **settings)
    total = next(calls)
    # Counted from the end, since the demos' checks use the env first. The last is in the final evaluation.
    for failing in (total - back for back in ({"step": (150, 60, 1), "reset": (3, 2, 1)}[method])):
        calls, failures, out = count(), [failing], tmp_path / str(failing)
        with pytest.raises(irl.TrainingError, match="went away"):
            irl.train(line_demos, env, out=out, **settings)
        assert method == "reset" or runs.checkpoint_step(irl.Run(out)) > 0
        resumed = irl.resume(out, env)
        assert learned_arrays(resumed) == learned_arrays(unbroken)
        assert untimed(resumed.metrics) == untimed(unbroken.metrics)

import multiprocessing
import signal
import time

import gymnasium as gym
import pytest

import irl
from irl.core import signals
from irl.errors import Interrupted
from irl.runs import folder as runs
from tests.support import killing
from tests.support.envs import Line
from tests.support.runs import learned_arrays, tiny, tiny_expert, untimed


def env_that_calls(action, at_step):
    """An env factory. Only a training env lives to that step, if it is past the time limit."""

    class Calling(Line):
        steps = 0

        def step(self, move):
            self.steps += 1
            if self.steps == at_step:
                action()
            return super().step(move)

    return lambda: gym.wrappers.TimeLimit(Calling(), 5)


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("policy", [{}, {"action_repeat": 2}])
@pytest.mark.parametrize("imitating", [False, True])
def test_a_signal_saves_half_a_rollout_and_the_run_goes_on_exactly(imitating, policy, line_demos, tmp_path):
    settings = {"agent": "ppo", "policy": policy, "ppo": {"n_envs": 1, "rollout_steps": 24}}

    def train(env, out):
        if imitating:
            # As a device, since the check of the demos would otherwise take the step that signals.
            return irl.train(line_demos, env, out=tmp_path / out, **tiny(random_actions=False, **settings))
        return irl.train_expert(env, out=tmp_path / out, **tiny_expert(**settings))

    with pytest.raises(Interrupted, match=r"Saved step (31|38)\b"):
        train(env_that_calls(terminate, 31), "a")
    quiet = env_that_calls(None, 0)
    resumed, unbroken = irl.resume(tmp_path / "a", quiet), train(quiet, "b")
    assert learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)


@pytest.mark.parametrize(("repeats", "grace"), [(1, 0.3), (2, 600)], ids=["once", "twice"])
def test_a_hanging_env_gives_way_to_sigterm(repeats, grace, tmp_path, monkeypatch):
    def hang():
        for _ in range(repeats):
            terminate()
            time.sleep(0.25)
        time.sleep(60)

    monkeypatch.setattr(signals, "GRACE_SECONDS", grace)
    with pytest.raises(Interrupted, match=r"without saving.*of step 30.*irl resume") as stop:
        irl.train_expert(env_that_calls(hang, 35), out=tmp_path, **tiny_expert(checkpoint={"every": 10}))
    assert stop.value.signal_number == signal.SIGTERM and not list(tmp_path.rglob("*.partial"))
    assert irl.resume(tmp_path, env_that_calls(None, 0)).finished


def test_an_env_that_hangs_in_native_code_is_killed_after_one_sigterm(tmp_path):
    settings = tiny_expert(env_kwargs={"fault": "native-hang", "after": 50}, checkpoint={"every": 10})
    killing.killed(killing.terminated_once_it_hangs, tmp_path, settings)
    with runs.CHECKPOINT_FORMAT.read(tmp_path / runs.CHECKPOINT_FILE) as state:
        assert state["training"]["step"] == 40 and not list(tmp_path.rglob("*.partial"))


def test_saving_may_outlast_the_grace_period(monkeypatch):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.5)
    with signals.deferred_signals() as received, signals.unhurried():
        terminate()
        time.sleep(1)
    assert received == [signal.SIGTERM]


def test_the_callers_handler_hears_of_the_signal_once_the_run_is_saved(tmp_path):
    heard = []

    def handler(number, frame):
        with runs.CHECKPOINT_FORMAT.read(tmp_path / runs.CHECKPOINT_FILE) as state:
            heard.append(state["training"]["step"])

    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(Interrupted):
            irl.train_expert(env_that_calls(terminate, 31), out=tmp_path, **tiny_expert())
    finally:
        assert signal.signal(signal.SIGTERM, previous) is handler
    assert heard == [31] and signal.set_wakeup_fd(-1) == -1


def test_a_signal_to_a_forked_simulator_ends_it_and_not_the_run(monkeypatch):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.1)
    with signals.deferred_signals() as received:
        simulator = multiprocessing.get_context("fork").Process(target=terminate)
        simulator.start()
        simulator.join()
        time.sleep(0.4)
    assert simulator.exitcode == -signal.SIGTERM and not received

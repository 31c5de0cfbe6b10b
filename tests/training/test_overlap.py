"""The default's env steps beside the updates of the burst before."""

import signal
import threading
from itertools import pairwise

import gymnasium as gym
import pytest
import torch

import irl
from irl.compile.native.program import Program
from irl.config.layers import merge
from irl.errors import Interrupted, TrainingError
from irl.runs.setup import set_up_imitation
from irl.training.overlap import SecondCoreTrainer
from tests.support.envs import Homing
from tests.support.runs import learned_arrays, needs_compiler, tiny

BURSTS = {agent: {"burst_steps": 8} for agent in ("sac", "td3")}


class Watched(gym.Wrapper):
    def __init__(self, before_step):
        super().__init__(gym.wrappers.TimeLimit(Homing(), 40))
        self.before_step = before_step

    def step(self, action):
        self.before_step()
        return self.env.step(action)


@pytest.mark.parametrize(
    ("changes", "overlaps"),
    [
        ({}, True),
        ({"agent": "td3"}, True),
        ({"overlap": False}, False),
        ({"agent": "ppo"}, False),
        ({"agent": "mpc"}, False),
        ({"single_env": True}, False),
        ({"method": "bc"}, False),
    ],
    ids=str,
)
def test_only_plain_off_policy_runs_overlap_unasked(changes, overlaps, line_demos):
    trainer = set_up_imitation(line_demos, None, tiny(**changes)).build()
    assert isinstance(trainer, SecondCoreTrainer) == overlaps


def test_the_env_acts_with_the_weights_from_before_the_last_updates(line_demos):
    trainer = set_up_imitation(line_demos, None, tiny(**BURSTS, log={"every": 8})).build()
    seen = [
        [torch.nn.utils.parameters_to_vector(actor.parameters()) for actor in (trainer.actor, trainer.acting)]
        for steps in trainer.rounds()
        if steps.stop >= 32 and steps.stop % 8 == 0
    ]
    for (earlier, _), (learned, acting) in pairwise(seen):
        assert acting.equal(earlier) and not acting.equal(learned)


@pytest.mark.parametrize("agent", BURSTS)
def test_no_weight_depends_on_when_the_run_reports(agent, line_demos, tmp_path):
    settings = tiny(agent=agent, **BURSTS, exploration={"random_steps": 60}, cloning={"restarts": 0})
    runs = [
        irl.train(line_demos, out=tmp_path / str(every), **merge(settings, {"log": {"every": every}}))
        for every in (3, 1000)
    ]
    assert [row["step"] for row in runs[0].metrics] == list(range(0, 97, 3))
    assert learned_arrays(runs[0]) == learned_arrays(runs[1])


@needs_compiler
def test_the_env_steps_while_native_code_learns(line_demos, monkeypatch):
    stepped, in_turn, waits = threading.Event(), Program.in_turn, []

    def waiting(calls):
        call = in_turn(calls)
        stepped.clear()

        def wait_then_call():
            if threading.current_thread() is not threading.main_thread():
                waits.append(stepped.wait(30))
            call()

        return wait_then_call

    monkeypatch.setattr(Program, "in_turn", waiting)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    settings = tiny(**BURSTS, compile="always", log={"every": 1000})
    list(set_up_imitation(line_demos, lambda: Watched(stepped.set), settings).build().rounds())
    assert len(waits) >= 7 and all(waits)


@needs_compiler
def test_no_weight_depends_on_the_number_of_cores(line_demos, tmp_path, monkeypatch):
    settings, learned = tiny(**BURSTS, compile="always", log={"every": 1000}), []
    for cores in (1, 2):
        monkeypatch.setattr("joblib.cpu_count", lambda cores=cores: cores)
        learned.append(learned_arrays(irl.train(line_demos, out=tmp_path / str(cores), **settings)))
    assert learned[0] == learned[1]


@needs_compiler
def test_an_env_that_fails_during_the_updates_loses_nothing(line_demos, tmp_path, monkeypatch):
    def env():
        return Watched(lambda: trainers and trainers[0].step == 61 and 1 / 0)

    trainers, build = [], SecondCoreTrainer.__init__
    settings = tiny(**BURSTS, compile="always", log={"every": 1000}, cloning={"restarts": 0})
    whole = irl.train(line_demos, env, out=tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="ZeroDivisionError"):
        patch.setattr(SecondCoreTrainer, "__init__", lambda *own: (build(*own), trainers.append(own[0]))[0])
        irl.train(line_demos, env, out=tmp_path / "broken", **settings)
    trainers.clear()
    assert learned_arrays(irl.resume(tmp_path / "broken", env=env)) == learned_arrays(whole)


def test_a_run_that_is_stopped_after_a_burst_owes_no_updates(line_demos, tmp_path, monkeypatch):
    """They would otherwise learn from any demos that are added."""
    store, saved = SecondCoreTrainer._store, []

    def interrupting(self, *step):
        store(self, *step)
        if self.context.replay.added == 48:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(SecondCoreTrainer, "_store", interrupting)
    for every in (8, 1000):
        with pytest.raises(Interrupted, match="Saved step 48"):
            irl.train(line_demos, out=tmp_path / str(every), **tiny(**BURSTS, log={"every": every}))
        saved.append(learned_arrays(tmp_path / str(every)))
    assert saved[0] == saved[1]

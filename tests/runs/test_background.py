"""Evaluation in a fork of the run."""

import multiprocessing
import os
import signal
import sys
from functools import partial

import gymnasium as gym
import psutil
import pytest

import irl
from irl.config.schema import Config, EvalConfig
from irl.envs.factory import choose_env
from irl.errors import EnvError, Interrupted, TrainingError
from irl.runs.background import suits_background
from irl.runs.evaluator import Evaluator
from irl.runs.finals import Finals
from irl.training.trainer import Trainer
from tests.support.runs import learned_arrays, tiny, untimed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def run(line_demos, tmp_path):
    def start(name, background=True):
        settings = tiny(eval={"every": 24, "background": background}, log={"every": 8})
        return irl.train(line_demos, out=tmp_path / name, **settings)

    return start


def in_forks(monkeypatch, action):
    measure, parent = Evaluator.measure, os.getpid()
    monkeypatch.setattr(
        Evaluator, "measure", lambda self: (os.getpid() != parent and action(), measure(self))[1]
    )


def test_it_changes_no_result(run, monkeypatch, tmp_path):
    in_forks(monkeypatch, lambda: (tmp_path / f"fork-{os.getpid()}").touch())
    runs = run("forked"), run("in place", background=False)
    assert len(list(tmp_path.glob("fork-*"))) == 3, "all but the first evaluation and the last"
    assert untimed(runs[0].metrics) == untimed(runs[1].metrics)
    assert learned_arrays(runs[0]) == learned_arrays(runs[1])
    assert len({(each.path / "best.safetensors").read_bytes() for each in runs}) == 1


@pytest.mark.parametrize("fails", [False, True])
def test_the_final_comparison_is_the_same_in_forks(fails, line_demos, monkeypatch, tmp_path):
    play = Finals._played_apart

    def marked(*arguments):
        (tmp_path / f"fork-{os.getpid()}").touch()
        return 1 / 0 if fails else play(*arguments)

    monkeypatch.setattr(Finals, "_played_apart", marked)
    files = []
    for background in (True, False):
        settings = tiny(eval={"background": background, "final_episodes": 3})
        files.append(
            irl.train(line_demos, out=tmp_path / str(background), **settings).path / "comparison.json"
        )
    assert list(tmp_path.glob("fork-*")) and files[0].read_text() == files[1].read_text()


def test_a_signal_to_both_processes_loses_no_row(run, monkeypatch, tmp_path):
    unbroken, store, stopped = run("unbroken"), Trainer._store, multiprocessing.Event()

    def interrupting(self, *step):
        store(self, *step)
        if self.step == 40:
            signal.raise_signal(signal.SIGINT)
            stopped.set()

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="Saved step 40"):
        in_forks(patch, lambda: stopped.wait(30) and signal.raise_signal(signal.SIGINT))
        patch.setattr(Trainer, "_store", interrupting)
        run("broken")
    assert untimed(irl.resume(tmp_path / "broken").metrics) == untimed(unbroken.metrics)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (partial(os._exit, 1), "Its process was killed")],
)
def test_a_failure_stops_the_run_which_can_go_on(fault, message, run, monkeypatch, tmp_path):
    others = set(psutil.Process().children())
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=f"step 24 failed. {message}"):
        in_forks(patch, fault)
        run("broken")
    assert set(psutil.Process().children()) <= others
    assert untimed(irl.resume(tmp_path / "broken").metrics) == untimed(run("unbroken").metrics)


def test_an_env_that_fails_in_the_fork_costs_no_training(run, monkeypatch, tmp_path):
    def fault():
        raise EnvError("The simulator is gone.")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"is gone.\n.*irl resume"):
        in_forks(patch, fault)
        run("broken")
    assert irl.Run(tmp_path / "broken").metrics[-1]["step"] >= 24
    assert learned_arrays(irl.resume(tmp_path / "broken")) == learned_arrays(run("unbroken"))


def test_by_default_no_code_of_the_users_runs_in_a_fork(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    envs = [
        "Pendulum-v1",
        "irl/Recall-v0",
        "StayAlive-v0",
        lambda: gym.make("Pendulum-v1"),
        "Pendulum-v1,Pendulum-v1",
    ]
    config = Config(agent="sac", eval=EvalConfig(episodes=1000))
    suited = [suits_background(config, choose_env(env, None)) for env in envs]
    assert suited == [True, True, False, False, False]

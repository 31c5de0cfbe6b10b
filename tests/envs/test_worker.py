import subprocess
import sys

import gymnasium as gym
import pytest

import irl
from irl.envs.factory import EnvFactory
from irl.envs.worker import WorkerEnv
from irl.errors import TrainingError
from tests.support.envs import Line
from tests.support.runs import learned_arrays, tiny_expert


def test_workers_give_the_same_weights_even_for_a_lambda_and_across_a_resume(tmp_path):
    def make():
        return gym.wrappers.TimeLimit(Line(drift=0.1), 20)

    settings = tiny_expert(sac={"n_envs": 2})
    local = irl.train_expert(make, out=tmp_path / "local", **settings)
    remote = irl.train_expert(
        make, out=tmp_path / "remote", workers={"enabled": True}, **settings | {"steps": 50}
    )
    assert learned_arrays(irl.resume(remote, make, steps=96)) == learned_arrays(local)


@pytest.mark.parametrize(
    ("fault", "after", "timeout", "report"),
    [
        ("exception", 50, 60, "the gearbox is stuck"),
        ("kill", 50, 60, "killed by signal 9"),
        ("kill", 1, 60, "killed by signal 9"),
        ("hang", 50, 5, "no answer for 5 s"),
    ],
)
def test_a_failing_worker_is_reported_and_nothing_hangs(tmp_path, monkeypatch, fault, after, timeout, report):
    """A fault at the first step strikes the first evaluation; one at the 50th, training."""
    monkeypatch.setattr("irl.envs.worker.CLOSE_SECONDS", 0.5)
    env_kwargs, workers = {"fault": fault, "after": after}, {"enabled": True, "timeout": timeout}
    with pytest.raises(TrainingError, match=report):
        irl.train_expert("Faulty-v0", env_kwargs=env_kwargs, out=tmp_path, workers=workers, **tiny_expert())


@pytest.mark.parametrize("fault", ["hang", "native-hang"])
def test_a_hanging_worker_dies_with_its_parent_even_in_an_unguarded_script(fault, tmp_path):
    kwargs = {"fault": fault, "after": 1}
    (tmp_path / "script.py").write_text(
        "import tests.support.envs\n"
        "from irl.envs import factory, worker\n"
        "worker.CLOSE_SECONDS = 0.1\n"
        f"env = worker.WorkerEnv(factory.EnvFactory('Faulty-v0', {kwargs}), 99)\n"
        "env.reset(seed=0)\n"
        "env.step([0.0])\n"
    )
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stderr=subprocess.PIPE) as parent:
        assert b"hanging\n" in parent.stderr
        parent.kill()
        parent.communicate(timeout=30)  # the pipe stays open for as long as the worker lives


def test_what_an_env_or_pythons_start_prints_is_not_taken_for_an_answer(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('welcome', end='', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with WorkerEnv(EnvFactory("Faulty-v0", {"fault": "chatter"}), 60) as env:
        env.reset(seed=0)
        assert len(env.step([0.0])) == 5
    assert "chatter" in capfd.readouterr().err

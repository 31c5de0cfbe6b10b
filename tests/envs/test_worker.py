import gymnasium as gym
import pytest

import irl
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

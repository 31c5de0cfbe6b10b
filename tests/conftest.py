import gc
import os

import pytest
import torch
from hypothesis import settings

import irl
from irl.cli.main import main
from irl.experiments.monitor import Monitor
from tests.support import envs
from tests.support.runs import ROOT, tiny

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_collection_finish():
    """A full collection would walk every object of torch and the other libraries, for half a second."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory, worker_id):
    """Tests leave the user's step cache alone, and child processes can import the test envs."""
    own = tmp_path_factory.getbasetemp()
    shared_by_workers = own if worker_id == "master" else own.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IRL_CACHE_DIR", str(shared_by_workers / "cache"))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def skip_curves(request, monkeypatch):
    """Drawing takes longer than a tiny run."""
    if "curves" not in request.keywords:
        monkeypatch.setattr(Monitor, "_plot", lambda self, last_row: None)


@pytest.fixture(autouse=True)
def small_recovery(request, monkeypatch):
    """Its samples and pictures take many times as long as a tiny run."""
    monkeypatch.setattr("irl.experiments.recovery.behaviour.SAMPLE_SIZE", 400)
    if "pictures" not in request.keywords:
        for drawing in ("_scatter", "_heat_maps"):
            monkeypatch.setattr(f"irl.experiments.recovery.page.{drawing}", lambda figures: b"")


@pytest.fixture(scope="session")
def line_demos():
    return irl.record(envs.balance, "StayAlive-v0", episodes=4)


@pytest.fixture(scope="session")
def pendulum_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "pendulum.h5"
    irl.record("Pendulum-v1", episodes=12, out=path)
    return path


@pytest.fixture(scope="session")
def airl_run(tmp_path_factory, pendulum_file):
    """A finished run that tests only read."""
    return irl.train(pendulum_file, out=tmp_path_factory.mktemp("airl"), **tiny(method="airl", episodes=2))


@pytest.fixture
def cli(capsys):
    """Run a command in this process: its exit code, standard output and standard error."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run

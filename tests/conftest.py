import gc
import os
import random
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import settings

import irl
from irl.cli.main import main
from irl.compile import serving
from irl.config.layers import merge
from irl.evaluation import match
from irl.runs.monitor import Monitor
from tests.support import envs
from tests.support.runs import ROOT, tiny

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

# Tests that judge a distance, or compare it with that of another process.
READ_DISTANCES = {"evaluation", "learning", "released", "sweeps", "test_resume.py", "test_distributed.py"}


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, metavar="N", help="run each learning test on N seeds")


def pytest_configure():
    """For the workers, which inherit it. With every core busy, NumPy's threads wait on each other."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("learning"):
        seeds = range(metafunc.config.getoption("seeds"))
        if not seeds:
            raise pytest.UsageError("--seeds must be 1 or more.")
        metafunc.parametrize("seed", seeds, ids="seed{}".format, indirect=True, scope="module")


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
        patch.setattr(serving, "MODE", "never")  # each new shape of network would take half a second
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def repeatable_entropy(monkeypatch):
    """Generators without a seed still differ from each other, and are the same in every run of a test."""
    monkeypatch.setattr(np.random.bit_generator, "randbits", random.Random(0).getrandbits)
    torch.default_generator.manual_seed(0)  # or its state depends on which tests came before


@pytest.fixture(autouse=True)
def skip_curves(request, monkeypatch):
    """Drawing takes longer than a tiny run."""
    if "curves" not in request.keywords:
        monkeypatch.setattr(Monitor, "_plot", lambda self, last_row: None)


@pytest.fixture(autouse=True)
def small_recovery(request, monkeypatch):
    """Its samples and pictures take many times as long as a tiny run."""
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 400)
    if "pictures" not in request.keywords:
        for drawing in ("_scatter", "_heat_maps"):
            monkeypatch.setattr(f"irl.recovery.page.{drawing}", lambda figures: b"")


@pytest.fixture(autouse=True, scope="module")
def few_transported_points(request):
    """Matching hundreds of states takes a fifth of a tiny run, and few tests read the distance."""
    with pytest.MonkeyPatch.context() as patch:
        if READ_DISTANCES.isdisjoint(request.path.parts):
            exact = match.wasserstein
            patch.setattr(match, "wasserstein", lambda first, second, points: exact(first, second, 64))
        yield


@pytest.fixture
def trainers(monkeypatch):
    """Those of the runs that the test trains."""
    seen, train = [], Monitor.train
    monkeypatch.setattr(Monitor, "train", lambda self, *rest: (seen.append(self.trainer), train(self, *rest)))
    return seen


@pytest.fixture(scope="module")
def seed(request):
    """Each of `--seeds` in a test that is marked `learning`, and otherwise 0."""
    return getattr(request, "param", 0)


@pytest.fixture(scope="module")
def record(seed):
    """`irl.record` on the test's seed."""
    return partial(irl.record, seed=seed)


@pytest.fixture(scope="module")
def train(seed, tmp_path_factory):
    """`irl.train` on the test's seed, into a new folder. It evaluates twice, and distills nothing."""
    return partial(run_job, irl.train, seed, tmp_path_factory, distill=False)


@pytest.fixture(scope="module")
def train_expert(seed, tmp_path_factory):
    """The same for `irl.train_expert`."""
    return partial(run_job, irl.train_expert, seed, tmp_path_factory)


def run_job(job, seed, folders, *arguments, **settings):
    # Runs of one shape share their compiled steps, so compiling pays where it would not for one alone.
    quick = {"compile": "always", "eval": {"every": 10**6, "random_episodes": 10, "final_episodes": 0}}
    return job(*arguments, seed=seed, out=folders.mktemp("run"), **merge(quick, settings))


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

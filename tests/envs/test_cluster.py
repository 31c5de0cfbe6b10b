import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client, LocalCluster

import irl
from irl.config.schema import WorkersConfig
from irl.core.batch import Batch
from irl.envs import cluster as clusters
from irl.envs.cluster import ClusterEnv
from irl.envs.factory import EnvFactory
from irl.envs.opening import begin_step, open_env
from irl.errors import EnvError, InputError, TrainingError
from irl.evaluation.rollouts import play_at_random
from irl.runs.setup import Given, set_up_expert
from tests.support.runs import learned_arrays, tiny, tiny_expert, write_sweep
from tests.support.traced_env import Traced, open_in

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with LocalCluster(n_workers=2, local_directory=tmp_path_factory.mktemp("dask"), **LOCAL) as cluster:
        yield cluster


@pytest.fixture
def address(dask):
    """Of a cluster whose nannies have replaced any worker that an earlier test killed."""
    dask.wait_for_workers(2)
    return dask.scheduler_address


@pytest.fixture
def deaf_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{unused.getsockname()[1]}"


def traced(folder, kills=0, **kwargs):
    for number in range(kills):
        (folder / f"kill{number}").touch()
    return {"folder": str(folder), **kwargs}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_run_that_loses_a_worker_equals_a_local_one_on_one_connection(
    address, tmp_path, monkeypatch, caplog
):
    settings = tiny_expert(env="Traced-v0", env_kwargs=traced(tmp_path, fatal_step=27), sac={"n_envs": 3})
    local = irl.train_expert(out=tmp_path / "local", **settings)
    (tmp_path / "kill").touch()
    calls, connect = [], clusters.connect
    monkeypatch.setattr(clusters, "connect", lambda address: calls.append(address) or connect(address))
    remote = irl.train_expert(out=tmp_path / "remote", workers={"scheduler": address}, **settings)
    assert "replayed on another" in caplog.text and not (tmp_path / "kill").exists()
    assert learned_arrays(remote) == learned_arrays(local)
    assert remote.metrics[-1]["eval_return"] == local.metrics[-1]["eval_return"]
    assert calls == [address] and not clusters._clusters


def test_an_episode_that_does_not_repeat_is_truncated_with_no_false_transition(address, tmp_path):
    kwargs = traced(tmp_path, kills=1, fatal_step=7, repeats=False)
    settings = tiny_expert(env_kwargs=kwargs, workers={"scheduler": address}, sac={"n_envs": 2})
    setup = set_up_expert("Traced-v0", settings, Given())
    trainer = setup.build()
    list(trainer.rounds())
    steps = Batch.unpack(trainer.context.replay.latest(96), setup.env.spaces).unflatten(-1, 2)
    change = steps.next_obs - steps.obs
    assert (change[..., 0] == 0).all() and (change[..., 1] == 1).all()
    assert np.allclose(change[..., 2], steps.action[..., 0], atol=1e-5)
    breaks = (steps.obs[1:] != steps.next_obs[:-1]).any(-1)
    assert (breaks == steps.truncated[:-1].bool()).all() and not steps.terminated.any()
    assert (steps.next_obs[:-1][breaks][:, 1] < 20).sum() == 1


def test_an_evaluation_starts_a_lost_episode_again_on_a_cluster_without_nannies(tmp_path):
    factory = EnvFactory("Traced-v0", traced(tmp_path, kills=1, fatal_step=7, repeats=False))
    with LocalCluster(n_workers=0, **LOCAL) as cluster, ExitStack() as stack:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--local-directory", tmp_path]
        workers = [stack.enter_context(subprocess.Popen(command, cwd=tmp_path)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        with ClusterEnv(factory, cluster.scheduler_address, 60) as env:
            assert [len(episode) for episode in play_at_random(factory, env, 2)] == [20, 20]
        assert {worker.poll() for worker in workers} == {None, -9}


@pytest.mark.slow
def test_an_env_that_kills_every_worker_stops_the_run(address, tmp_path):
    factory = EnvFactory("Traced-v0", traced(tmp_path, kills=9, fatal_step=3))
    with ClusterEnv(factory, address, 60) as env, pytest.raises(EnvError, match="3 Dask workers were lost"):
        list(play_at_random(factory, env, 1))


def test_envs_spread_over_the_workers_step_at_once_and_are_closed(address, tmp_path):
    factory = EnvFactory(lambda: Traced(tmp_path, company=4))
    with Client(address) as own, ExitStack() as stack:
        envs = [stack.enter_context(ClusterEnv(factory, address, 60)) for _ in range(4)]
        for env in envs:
            env.reset(seed=0)
        assert sorted(open_in(tmp_path)) == sorted([*own.run(os.getpid).values()] * 2)
        waiting = [begin_step(env, [0.5]) for env in envs]
        assert [finish()[1] for finish in waiting] == [-0.5] * 4
    assert not open_in(tmp_path)


@pytest.mark.parametrize("on_dask", [False, True])
def test_the_entry_of_info_that_the_factory_names_comes_back(on_dask, address, tmp_path):
    factory = EnvFactory("Traced-v0", traced(tmp_path))
    factory.info_key = "pose"
    with open_env(factory, WorkersConfig(enabled=True, scheduler=address if on_dask else None)) as env:
        assert env.reset(seed=0)[1].keys() == {"pose"}
        obs, *_, info = env.step([0.5])
    assert info.keys() == {"pose", "is_success"} and np.array_equal(info["pose"], obs)


def test_a_scripts_own_family_runs_and_is_closed_when_the_script_is_killed(address, tmp_path):
    (tmp_path / "beside.py").write_text("from tests.support.traced_env import Traced")
    (tmp_path / "script.py").write_text(
        "import os, gymnasium as gym\n"
        "from irl.envs import cluster, factory\n"
        "for name in ('A-v0', 'B-v0'):\n"
        f"    gym.register(name, 'beside:Traced', kwargs={traced(tmp_path)})\n"
        f"env = cluster.ClusterEnv(factory.EnvFactory('A-v0,B-v0'), {address!r}, 60)\n"
        "env.reset(seed=0)\n"
        f"print(os.listdir({str(tmp_path)!r}), flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    script = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert "open-" in script.stdout, script.stderr
    until(lambda: not open_in(tmp_path))


@pytest.mark.parametrize("fault", ["exception", "hang"])
def test_a_failing_env_is_reported(fault, address, tmp_path):
    def make():
        def reward(value):
            if fault == "exception":
                raise RuntimeError("the gearbox is stuck")
            time.sleep(4)

        return gym.wrappers.TransformReward(Traced(tmp_path), reward)

    report, timeout = ("the gearbox is stuck", 60) if fault == "exception" else ("no answer for 2 s", 2)
    workers = {"scheduler": address, "timeout": timeout}
    with pytest.raises(TrainingError, match=report):
        irl.train_expert(make, out=tmp_path / "run", workers=workers, **tiny_expert())
    until(lambda: not open_in(tmp_path))


def test_a_run_waits_for_its_first_worker_but_not_for_ever(tmp_path, caplog):
    factory = EnvFactory("Pendulum-v1")
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOCAL) as cluster:
        address = cluster.scheduler_address
        with ClusterEnv(factory, address, 0.2) as env, pytest.raises(EnvError, match="no free worker for"):
            env.reset(seed=0)
        caplog.clear()
        with ClusterEnv(factory, address, 60) as env, ThreadPoolExecutor() as threads:
            start = threads.submit(env.reset, seed=0)
            until(lambda: "Waiting for workers" in caplog.text)
            cluster.scale(1)
            assert np.array_equal(start.result()[0], factory.make().reset(seed=0)[0])


def test_a_lost_scheduler_stops_the_run_with_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 1)
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOCAL) as cluster:
        settings = tiny_expert(workers={"scheduler": cluster.scheduler_address})
        with pytest.raises(TrainingError, match=r"(?s)does not answer.*--workers.scheduler tcp"):
            irl.train_expert(
                "Pendulum-v1", out=tmp_path, callback=lambda row: row["step"] and cluster.close(), **settings
            )
    assert irl.resume(tmp_path).finished


def test_no_scheduler_or_no_dask_is_reported_before_anything_is_written(deaf_address, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    settings = tiny_expert(out=tmp_path / "run", workers={"scheduler": deaf_address})
    with pytest.raises(InputError, match="No Dask scheduler answers at"):
        irl.train_expert("Pendulum-v1", **settings)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install ".\[dask\]"'):
        irl.train_expert("Pendulum-v1", **settings)
    assert not (tmp_path / "run").exists()


def test_an_address_in_a_file_is_never_called(
    address, deaf_address, pendulum_file, tmp_path, monkeypatch, cli, caplog
):
    run = irl.train(pendulum_file, out=tmp_path / "run", **tiny(compile="never"))
    file = run.path / "config.json"
    record = json.loads(file.read_text())
    record["workers"]["scheduler"] = deaf_address
    file.write_text(json.dumps(record))
    with monkeypatch.context() as patch:
        patch.setattr(clusters, "Cluster", pytest.fail)
        with pytest.raises(InputError, match="name it yourself: --workers"):
            irl.train(config=file, out=tmp_path / "again")
        sweep = write_sweep(tmp_path / "s.toml", tiny(env="Pendulum-v1", workers=record["workers"]), "")
        with pytest.raises(InputError, match="A sweep file cannot set workers"):
            irl.sweep(sweep, out=tmp_path / "sweep")
        irl.measure_recovery(run, retrain_steps=24, controls=False)
        assert irl.resume(run, steps=100).config.workers.scheduler is None
    assert f"name it yourself: --workers.scheduler {deaf_address}" in caplog.text
    cli("resume", run.path, "--steps", 104, "--workers.scheduler", address)
    assert run.finished and run.config.steps == 104 and run.config.workers.scheduler == address

import csv
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster

import irl
from irl.runs import folder as runs
from tests.support.runs import IRL, learned_arrays, tiny, untimed, write_sweep


def until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def cluster_of(workers, folder):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **options)


def run_processes(parent, recursive=False):
    found = []
    for child in psutil.Process(parent).children(recursive):
        with suppress(psutil.Error):
            found += [child] * ("irl.sweeps.job" in child.cmdline())
    return found


@pytest.mark.slow
def test_dask_waits_for_its_first_worker_whose_one_thread_runs_everything(pendulum_file, tmp_path, caplog):
    settings = tiny(demos=str(pendulum_file), method="bc")
    file = write_sweep(tmp_path / "s.toml", settings, "grid.episodes = [99, 1]")
    with ThreadPoolExecutor() as threads, cluster_of(0, tmp_path) as cluster, Client(cluster) as client:
        sweep = threads.submit(irl.sweep, file, out=tmp_path / "out", scheduler=cluster.scheduler_address)
        until(lambda: "Waiting for workers" in caplog.text or sweep.done())
        assert not sweep.done() and not list(tmp_path.glob("out/logs/*"))
        cluster.scale(1)
        (worker,) = until(lambda: client.run(os.getpid)).values()
        started = set()
        until(lambda: started.update(run_processes(worker)) or sweep.done())
    assert worker != os.getpid() and len(started) == 2
    assert sweep.result()["finished"] == ["episodes=1"]
    assert "the demos hold 12" in sweep.result()["failed"]["episodes=99"]


@pytest.mark.parametrize("on_dask", [False, True], ids=["local", "dask"])
def test_an_interrupt_saves_the_run_under_way_and_starts_no_other(on_dask, pendulum_file, tmp_path):
    settings, out = tiny(demos=str(pendulum_file), steps=10**6, compile="never"), tmp_path / "out"
    command = [*IRL, "sweep", write_sweep(tmp_path / "s.toml", settings, "grid.seed = [0, 1]"), "--out", out]
    with cluster_of(1, tmp_path) if on_dask else nullcontext() as cluster:
        command += ["--scheduler", cluster.scheduler_address] if on_dask else ["--jobs", "1"]
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        sweep = subprocess.Popen(command, start_new_session=True, preexec_fn=listen)
        try:
            run = irl.Run(until(lambda: list(out.glob("*/metrics.jsonl")))[0].parent)
            until(lambda: len(run.metrics) > 1)
        finally:
            os.killpg(sweep.pid, signal.SIGINT)  # as a terminal does
        assert sweep.wait() == 130
        until(lambda: not run_processes(os.getpid(), recursive=True))
    assert runs.checkpoint_step(run) >= run.metrics[-1]["step"] > 0
    assert len(list(out.glob("logs/*"))) == 1


@pytest.mark.slow
def test_dask_gives_the_local_weights_though_a_worker_is_killed(pendulum_file, tmp_path, cli):
    settings, remote = tiny(demos=str(pendulum_file), steps=150), tmp_path / "remote"
    file = write_sweep(tmp_path / "s.toml", settings, "[grid]\nmethod = ['gail', 'airl']")

    with cluster_of(2, tmp_path) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))

        def kill_once_both_are_training():
            deadline = time.monotonic() + 120
            while len(list(remote.glob("*/config.json"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            os.kill(victim, signal.SIGKILL)

        killer = threading.Thread(target=kill_once_both_are_training)
        killer.start()
        code, output, _ = cli(
            "sweep", file, "--out", remote, "--scheduler", cluster.scheduler_address, "--json"
        )
        killer.join()
        assert victim not in client.run(os.getpid).values()

    names = json.loads(output)["finished"]
    assert code == 0 and len(names) == 2
    for name in names:
        local = irl.train(method=name.removeprefix("method="), out=tmp_path / name, **settings)
        assert learned_arrays(remote / name) == learned_arrays(local)
        assert untimed(irl.Run(remote / name).metrics) == untimed(local.metrics)
    assert cli("report", remote, "--out", tmp_path / "report.html")[0] == 0
    with (tmp_path / "report-summary.csv").open() as summary:
        found = [(row["variant"], row["runs"]) for row in csv.DictReader(summary)]
    assert found == [("airl + sac", "1"), ("gail + sac", "1")]

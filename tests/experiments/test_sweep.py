import csv
import json
import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster

import irl
from irl.config.resolve import dotted
from irl.experiments.sweeps.grid import read_grid
from tests.support import killing
from tests.support.runs import learned_arrays, tiny, untimed


def write_sweep(path, settings, rest):
    path.write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in dotted(settings).items()) + rest
    )
    return path


def test_cases_cross_a_grid_of_nested_settings(tmp_path):
    rest = """
        [grid]
        seed = [0, 1]
        sac.lr = [0.1]
        "policy.hidden" = [[8, 8]]
        [[case]]
        name = "a/b"
        steps = 5
        [[case]]
        name = "rl"
        command = "expert"
    """
    points = read_grid(write_sweep(tmp_path / "s.toml", {"steps": 9, "sac": {"tau": 0.5}}, rest))
    assert [(point.command, point.settings["steps"]) for point in points] == [("train", 5)] * 2 + [
        ("expert", 9)
    ] * 2
    assert points[1].name == "a_b,seed=1,sac.lr=0.1,policy.hidden=8x8"
    assert points[1].settings["sac"] == {"tau": 0.5, "lr": 0.1}


def test_reading_options_and_minari_ids_reach_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr("irl.experiments.sweeps.runner.run_job", lambda job: (job.point.name, None))
    (tmp_path / "lab/logs-v0").mkdir(parents=True)
    (tmp_path / "lab/logs-v0/a.csv").write_text("x,y,z\n0,1,0\n0,1,0\n")
    settings = {"env": "Pendulum-v1", "demos": "lab/logs-v0", "read": {"observations": ["x", "y", "z"]}}
    file = write_sweep(tmp_path / "s.toml", settings, "")
    assert irl.sweep(file, out=tmp_path / "out", jobs=1)["finished"] == ["run"]


def test_axes_over_env_kwargs_keep_the_other_kwargs(tmp_path):
    (tmp_path / "s.toml").write_text(
        'env_kwargs = {a = 0}\n[grid]\nenv_kwargs.b = [1, 2]\n"env_kwargs.c" = [3]'
    )
    assert [p.settings["env_kwargs"] for p in read_grid(tmp_path / "s.toml")] == [
        {"a": 0, "b": b, "c": 3} for b in (1, 2)
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid]\nseed = 3", "list of values"),
        ("[grid]\nsede = [3]", "Did you mean 'seed'"),
        ("[grid]\nmethod = ['gail', 'gial']", "Unknown method 'gial'"),
        ("[grid]\nseed = [1, 1]", "twice"),
        ("[[case]]\nseed = 1", "with a name"),
        ("env = 'Pendulum-v11'", "Pendulum-v11"),
        ("demos = 'absent.h5'", "No demo file"),
    ],
)
def test_a_faulty_sweep_file_exits_2_before_any_run(text, cause, tmp_path, cli):
    (tmp_path / "s.toml").write_text(text)
    code, _, errors = cli("sweep", tmp_path / "s.toml", "--out", tmp_path / "out")
    assert code == 2 and cause in errors and not (tmp_path / "out").exists()


def test_a_rerun_skips_what_finished_resumes_what_broke_and_outlives_a_failure(
    pendulum_file, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr("irl.experiments.sweeps.job._spawn", killing.forked_job)
    file = write_sweep(tmp_path / "s.toml", tiny(demos=str(pendulum_file)), "[grid]\nepisodes = [99, 1, 2]")
    out = tmp_path / "out"
    code, output, _ = cli("sweep", file, "--out", out, "--jobs", "2", "--json")
    assert code == 1 and json.loads(output)["finished"] == ["episodes=1", "episodes=2"]
    assert "the demos hold 12" in json.loads(output)["failed"]["episodes=99"]

    def stop(row):
        if row["step"] == 48:
            os.kill(os.getpid(), signal.SIGTERM)

    unbroken = learned_arrays(out / "episodes=2")
    with pytest.raises(KeyboardInterrupt):
        irl.train(pendulum_file, out=out / "episodes=2", force=True, callback=stop, **tiny(episodes=2))
    file.write_text(file.read_text().replace("99, ", ""))
    assert irl.sweep(file, out=out) == {"finished": ["episodes=2"], "skipped": ["episodes=1"], "failed": {}}
    assert learned_arrays(out / "episodes=2") == unbroken
    assert "Resuming at step 48" in (out / "logs/episodes=2.log").read_text()

    file.write_text("gamma = 0.5\n" + file.read_text())
    with pytest.raises(irl.InputError, match="differs in gamma"):
        irl.sweep(file, out=out)


def test_dask_gives_the_local_weights_though_a_worker_is_killed(pendulum_file, tmp_path, cli):
    settings, remote = tiny(demos=str(pendulum_file), steps=150), tmp_path / "remote"
    file = write_sweep(tmp_path / "s.toml", settings, "[grid]\nmethod = ['gail', 'airl']")

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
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

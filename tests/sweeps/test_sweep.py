import json
import os
import signal

import pytest

import irl
from irl.sweeps.grid import read_grid
from tests.support import killing
from tests.support.runs import learned_arrays, tiny, write_sweep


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
    monkeypatch.setattr("irl.sweeps.pool.run_job", lambda job, stopped: None)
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
        ("env = 'Pendulum-v1'\nstart.actor = 'absent'", "start.actor names absent"),
        ("env = 'Pendulum-v1'\nmethod = 'airl'\ngrid.agent = ['sac', 'td3']", "In the run agent=td3"),
    ],
)
def test_a_faulty_sweep_file_exits_2_before_any_run(text, cause, tmp_path, cli):
    (tmp_path / "s.toml").write_text(text)
    code, _, errors = cli("sweep", tmp_path / "s.toml", "--out", tmp_path / "out")
    assert code == 2 and cause in errors and not (tmp_path / "out").exists()


def test_a_rerun_skips_what_finished_resumes_what_broke_and_outlives_a_failure(
    pendulum_file, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr("irl.sweeps.job._spawn", killing.forked_job)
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

"""What a sweep makes of the runs that it finds, once its file, its inputs or its place have changed."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import irl
from irl.runs import folder as runs
from irl.sweeps import job as jobs
from tests.support.runs import ROOT, learned_arrays, tiny, tiny_expert, write_sweep


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working folder, and jobs that run in this process."""

    def run_here(job, stopped):
        try:
            return jobs._finish(job)
        except irl.InputError as error:
            return str(error)

    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("irl.sweeps.pool.run_job", run_here)


def record(out, torque):
    kwargs = {"max_episode_steps": 20}
    irl.record(lambda obs: [torque], "Pendulum-v1", env_kwargs=kwargs, episodes=1, out=out, force=True)


def sweep(rest="", force=False, **settings):
    file = write_sweep(Path("s.toml"), tiny(**{"demos": "d.h5", "steps": 48, **settings}), rest)
    return irl.sweep(file, out="study", jobs=1, force=force)


def move_project():
    os.chdir(Path.cwd().rename(Path.cwd().with_name("renamed")))


def interrupted(run, **settings):
    def stop(row):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        for name in ("train", "train_expert"):
            patch.setattr(f"irl.commands.train.{name}", partial(getattr(irl, name), callback=stop))
        assert "KeyboardInterrupt" in run(**settings)["failed"]["run"]


def test_force_costs_no_run_whose_successor_is_refused_or_fails():
    record("d.h5", 0.0)
    sweep(method="airl")
    before = learned_arrays("study/run")
    with pytest.raises(irl.InputError, match=r"In the run run: airl needs"):
        sweep(method="airl", agent="td3", force=True)
    assert "run" in sweep(method="airl", episodes=9, force=True)["failed"]
    assert "run" in sweep(method="airl", episodes=9)["failed"]  # the old run does not pass for the new one
    assert sweep(method="airl")["skipped"] == ["run"] and learned_arrays("study/run") == before


def test_an_interrupted_replacement_goes_on_only_with_its_own_settings():
    record("d.h5", 0.0)
    sweep(gamma=0.5)
    interrupted(sweep, gamma=0.6, force=True)
    assert irl.Run("study/run").finished and runs.pending("study/run").config.gamma == 0.6
    assert sweep(gamma=0.5)["skipped"] == ["run"]
    with pytest.raises(irl.InputError, match="differs in gamma"):
        sweep(gamma=0.7)

    interrupted(sweep, gamma=0.7, force=True)
    assert sweep(gamma=0.7)["finished"] == ["run"] and irl.Run("study/run").config.gamma == 0.7
    assert sweep(gamma=0.7)["skipped"] == ["run"]

    interrupted(sweep, gamma=0.8, force=True)
    irl.resume("study/run")
    assert sweep(gamma=0.8)["skipped"] == ["run"]


def test_demos_are_known_by_their_content_wherever_the_project_lies():
    grid = 'grid.demos = ["a/d.h5", "b/d.h5"]'  # the runs' names need digests
    record("a/d.h5", 0.0)
    record("b/d.h5", 1.0)
    names = sweep(grid, method="bc")["finished"]
    record("a/d.h5", -1.0)
    with pytest.raises(irl.InputError, match=r"1 runs .* differs in demos"):
        sweep(grid, method="bc")
    record("a/d.h5", 0.0)
    move_project()
    assert sorted(sweep(grid, method="bc")["skipped"]) == names and len(names) == 2


@pytest.mark.parametrize("key", ["start.actor", "start.critic", "expert", "reward"])
def test_models_are_known_by_their_content(key):
    record("d.h5", 0.0)
    irl.train("d.h5", out="source", **tiny(steps=48))
    file = Path("s.toml")
    settings = {"env": "Pendulum-v1", "steps": 48, "env_kwargs.max_episode_steps": 20, key: "source"}
    if key == "reward":
        write_sweep(file, tiny_expert(command="expert", **settings))
    else:
        write_sweep(file, tiny(demos="d.h5", method="dagger" if key == "expert" else "dac", **settings))
    interrupted(irl.sweep, file=file, out="study")
    move_project()
    Path("source/notes.txt").write_text("no part of the model")
    assert irl.sweep(file, out="study")["finished"] == ["run"]
    irl.train("d.h5", out="source", force=True, **tiny(steps=48, seed=1))
    with pytest.raises(irl.InputError, match=f"differs in {key}"):
        irl.sweep(file, out="study")


def test_demos_that_change_while_a_run_waits_fail_it(monkeypatch):
    record("d.h5", 0.0)
    finish = jobs._finish
    monkeypatch.setattr(jobs, "_finish", lambda job: (record("d.h5", 1.0), finish(job)))
    assert "demos has changed" in sweep()["failed"]["run"]


def test_a_sweep_of_version_1_goes_on_and_notices_other_demos():
    shutil.copytree(ROOT / "tests/released/sweep-v1", ".", dirs_exist_ok=True)
    Path("d.h5").write_bytes(Path("demos.h5").read_bytes())
    record("demos.h5", 1.0)
    with pytest.raises(irl.InputError, match=r"2 runs .* differs in demos"):
        irl.sweep("sweep.toml", out="study")

    Path("d.h5").replace("demos.h5")
    logged = irl.Run("study/small,seed=1").metrics
    result = irl.sweep("sweep.toml", out="study")
    assert (result["skipped"], result["finished"]) == (["small,seed=0"], ["small,seed=1"])
    assert irl.Run("study/small,seed=1").metrics[:2] == logged
    assert json.loads(Path("study/sweep.json").read_text())["format_version"] == 2
    assert len(irl.sweep("sweep.toml", out="study")["skipped"]) == 2


def test_adding_to_a_sweep_of_an_earlier_release_warns_that_the_defaults_differ(caplog):
    shutil.copytree(ROOT / "tests/released/sweep-v1", ".", dirs_exist_ok=True)
    shutil.rmtree("study/small,seed=1")
    assert irl.sweep("sweep.toml", out="study")["finished"] == ["small,seed=1"]
    assert "other defaults" in caplog.text

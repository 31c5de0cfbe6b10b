"""A forced run costs nothing but the earlier run, and that only once it has finished."""

import shutil
from pathlib import Path

import pytest

import irl
from irl.runs import folder as runs
from tests.support.runs import learned_arrays, tiny


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fail_at(step, error):
    def callback(row):
        if row["step"] >= step:
            raise error

    return callback


def test_a_forced_run_that_fails_at_once_changes_nothing(line_demos, tmp_path):
    before = contents(irl.train(line_demos, out=tmp_path, **tiny()))
    with pytest.raises(ZeroDivisionError):
        irl.train(
            line_demos, out=tmp_path, force=True, callback=fail_at(0, ZeroDivisionError), **tiny(seed=1)
        )
    assert contents(tmp_path) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_broken_off_replacement_leaves_the_old_run_and_resumes(error, line_demos, tmp_path):
    out, settings = tmp_path / "run", tiny(seed=1, checkpoint={"every": 24})
    before = contents(irl.train(line_demos, out=out, **tiny()))
    with pytest.raises(error):
        irl.train(line_demos, out=out, force=True, callback=fail_at(72, error), **settings)
    assert before.items() <= contents(out).items() and runs.pending(out).config.seed == 1

    unbroken = irl.train(line_demos, out=tmp_path / "unbroken", **settings)
    assert irl.resume(out).path == out and learned_arrays(out) == learned_arrays(unbroken)
    assert {path.name for path in out.iterdir()} == {path.name for path in unbroken.path.iterdir()}


@pytest.mark.parametrize("moves", [0, 3, 5])
def test_a_kill_while_the_runs_change_places_is_mended_by_resume(moves, line_demos, tmp_path, monkeypatch):
    def replace(path, target):
        if path.parent.name == ".moving" and next(count) == moves:
            raise KeyboardInterrupt
        return real(path, target)

    irl.train(line_demos, out=tmp_path, **tiny())
    real, count = Path.replace, iter(range(99))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        irl.train(line_demos, out=tmp_path, force=True, **tiny(seed=1))
    assert not irl.Run(tmp_path).finished
    assert irl.resume(tmp_path).config.seed == 1 and irl.Run(tmp_path).finished


@pytest.mark.parametrize("own", ["best.safetensors", "checkpoint/state.safetensors", "demos-copy.h5"])
def test_a_users_file_with_one_of_a_runs_names_is_kept(own, line_demos, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / own).write_text("mine")
    with pytest.raises(irl.InputError, match="would be lost"):
        irl.train(irl.load_demos(line_demos), out=tmp_path, force=True, **tiny())
    assert contents(tmp_path) == {tmp_path / own: b"mine"}


def test_only_a_killed_writers_leftovers_are_cleared(tmp_path):
    for name in (".download.partial", ".policy.safetensors.0123abcd.partial"):
        (tmp_path / name).touch()
    with runs.holding(tmp_path):
        assert [path.name for path in tmp_path.glob(".*.partial")] == [".download.partial"]


def test_demos_that_a_user_put_in_a_run_are_not_taken_for_its_copy(pendulum_file, tmp_path):
    irl.train(pendulum_file, out=tmp_path, **tiny(method="bc"))
    shutil.copy(pendulum_file, tmp_path / "demos-copy.h5")
    with pytest.raises(irl.InputError, match="not this run's own copy"):
        irl.train(irl.load_demos(pendulum_file), out=tmp_path, force=True, **tiny(method="bc"))


def test_forced_runs_may_switch_between_a_file_and_memory(pendulum_file, tmp_path):
    in_memory = irl.load_demos(pendulum_file)
    for demos in (in_memory, pendulum_file, in_memory):
        assert irl.train(demos, out=tmp_path, force=True, **tiny(method="bc")).finished


def test_a_run_does_not_replace_the_policy_that_it_starts_from(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny(method="bc"))
    for actor in (run.path, run.path / "best.safetensors"):
        with pytest.raises(irl.InputError, match="is an input"):
            irl.train(line_demos, out=run, force=True, **tiny(start={"actor": str(actor)}))

import shutil

import pytest

import irl
from tests.support import envs
from tests.support.runs import learned_arrays, tiny


def test_demos_from_memory_travel_with_the_run(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path / "a", **tiny(episodes=3))
    assert learned_arrays(irl.train(config=run.path / "config.json", out=tmp_path / "b")) == learned_arrays(
        run
    )
    found = irl.measure_recovery(shutil.move(run, tmp_path / "moved"))
    assert found["sources"]["expert"]["transitions"] == 40
    assert found["pearson"] is None and "same on every step" in found["notes"][0]


@pytest.mark.parametrize(("subsample", "held_out"), [(1, None), (4, 120)])
def test_only_rows_that_training_never_saw_are_held_out(subsample, held_out, line_demos, tmp_path):
    found = irl.measure_recovery(irl.train(line_demos, out=tmp_path, **tiny(subsample=subsample)))
    assert found["sources"].get("expert", {}).get("transitions") == held_out


def test_another_env_or_other_demos_are_not_taken_for_the_runs_own(tmp_path):
    irl.record(envs.balance, "StayAlive-v0", episodes=2, out=tmp_path / "d.h5")
    run = irl.train(tmp_path / "d.h5", out=tmp_path / "run", **tiny(episodes=1))
    with pytest.raises(irl.InputError, match="trained on StayAlive-v0, not on FinishFast-v0"):
        irl.measure_recovery(run, "FinishFast-v0")
    irl.record(envs.run_right, "StayAlive-v0", episodes=2, out=tmp_path / "d.h5", force=True)
    found = irl.measure_recovery(run)
    assert "expert" not in found["sources"] and "does not hold the demos" in found["notes"][0]

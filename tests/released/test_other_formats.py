"""The formats beside runs, as the release of run format 7 wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import irl

FOLDER = Path(__file__).parent / "others-v7"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The working folder holds a copy of the files."""
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))


@pytest.mark.parametrize("name", ["demos.h5", "flat.h5", "minari-v0"])
def test_demos_open_whole(name):
    demos = irl.load_demos(FOLDER / name).with_arrays()
    for field, values in EXPECTED["demos"].items():
        np.testing.assert_array_equal(getattr(demos, field), values, err_msg=field)
    assert (demos.env_id, demos.env_kwargs) == ("Pendulum-v1", {"max_episode_steps": 6})


@pytest.mark.parametrize("kind", EXPECTED["policies"])
def test_each_kind_of_policy_acts_as_it_did(kind):
    policy, expected = irl.load_policy(FOLDER / f"policies/{kind}.safetensors"), EXPECTED["policies"][kind]
    state = None
    for observation, wanted in zip(expected["observations"], expected["actions"], strict=True):
        action, state = policy.predict(observation, state, deterministic=True)
        np.testing.assert_allclose(action, wanted, atol=1e-5)


def test_a_distilled_reward_gives_what_it_gave():
    steps = (EXPECTED["demos"][field] for field in ("observations", "actions", "next_observations"))
    rewards = irl.load_reward(FOLDER / "distilled.safetensors")(*steps)
    np.testing.assert_allclose(rewards, EXPECTED["distilled"], rtol=1e-5, atol=1e-5)


def test_a_motion_prior_gives_what_it_gave_and_goes_on(copy):
    frames = [EXPECTED["demos"][field] for field in ("observations", "next_observations")]
    rewards = irl.load_reward("motion")(np.stack(frames, axis=1)[..., :2])
    np.testing.assert_allclose(rewards, EXPECTED["motion"], rtol=1e-5, atol=1e-5)
    assert irl.resume("motion", steps=48).metrics[-1]["step"] == 48


def test_an_encoder_starts_a_run_and_goes_on(copy):
    quick = {"method": "bc", "cloning": {"steps": 2}, "eval": {"episodes": 1, "random_episodes": 0}}
    run = irl.train("lamp.h5", out="run", start={"encoder": "encoder.safetensors"}, **quick)
    kept = {array.tobytes() for array in load_file(run.path / "policy.safetensors").values()}
    towers = [array for name, array in load_file("encoder.safetensors").items() if name.startswith("towers/")]
    assert towers and all(array.tobytes() in kept for array in towers)
    assert irl.pretrain("lamp.h5", out="encoder.safetensors", resume=True, steps=6)["steps"] == 6


def test_a_sweep_knows_its_finished_runs(copy):
    assert irl.sweep("sweep.toml", out="study") == {"finished": [], "skipped": ["small,seed=0"], "failed": {}}


def test_a_reports_files_are_known_as_ours_until_one_is_edited(copy):
    figure = Path("report-figures/scores.svg")
    drawn = figure.read_bytes()
    figure.write_bytes(drawn + b"<!-- edited -->")
    with pytest.raises(irl.InputError, match="none edited or added"):
        irl.report("study", out="report.html", force=True)
    figure.write_bytes(drawn)
    irl.report("study", out="report.html", force=True)
    assert "small" in Path("report.html").read_text()


def test_the_numbers_of_a_recovery_page_are_known_as_ours(copy):
    run = FOLDER.parent / "v7/sac"
    with pytest.raises(irl.InputError, match="pass --force"):
        irl.measure_recovery(run, out="recovery.html")
    irl.measure_recovery(run, out="recovery.html", force=True)
    assert Path("recovery.html").exists()

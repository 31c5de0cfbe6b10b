"""Saving or forcing costs no other file, and the commands that messages print can be pasted."""

import re
import shlex
import shutil

import pytest

import irl
from tests.support.runs import ROOT, tiny, tiny_expert

RELEASED = ROOT / "tests/released"
CLONE = {"method": "bc", "cloning": {"steps": 2}, "eval": {"episodes": 1, "random_episodes": 0}}


@pytest.mark.parametrize("kind", ["policy", "reward"])
def test_save_replaces_only_a_file_of_its_own_kind(kind, tmp_path):
    run = shutil.copytree(RELEASED / "v1/sac", tmp_path / "run")
    (run / "notes.txt").write_text('Our {"format": "irl-policy"} and irl-reward files are in the lab.')
    loaded = getattr(irl, f"load_{kind}")(run)
    for path in filter(lambda path: path.is_file() and path.stem != kind, run.rglob("*")):
        before = path.read_bytes()
        with pytest.raises(irl.InputError, match=f"is not a {kind} file"):
            loaded.save(path)
        assert path.read_bytes() == before
    for path in (run / f"{kind}.safetensors", tmp_path / "new folder/saved.safetensors"):
        loaded.save(path)
        assert getattr(irl, f"load_{kind}")(path).spaces.description == loaded.spaces.description


def test_a_forced_run_sets_aside_what_was_made_from_the_old_one(line_demos, tmp_path, caplog):
    run = shutil.copytree(RELEASED / "v7/sac", tmp_path / "run")
    for number in (1, 2):
        shutil.copy(RELEASED / "others-v7/distilled.safetensors", run / "readable.safetensors")
        shutil.copy(RELEASED / "others-v7/recovery.json", run / "study.json")
        for name in ("study.html", "policy.onnx", "notes.txt"):
            (run / name).write_text(name)
        irl.train(line_demos, out=run, force=True, **CLONE)
        moved = {path.name for path in (run / f"earlier-run-{number}").iterdir()}
        assert moved == {"readable.safetensors", "study.json", "study.html", "policy.onnx"}
        assert not any((run / name).exists() for name in moved) and (run / "notes.txt").exists()
        assert f"are now in {run / f'earlier-run-{number}'}" in caplog.text


def test_a_reward_that_the_new_run_learns_from_stays(tmp_path):
    run = shutil.copytree(RELEASED / "v7/sac", tmp_path / "run")
    reward = shutil.copy(RELEASED / "others-v7/distilled.safetensors", run)
    short = tiny_expert(steps=24, env_kwargs={"max_episode_steps": 6})
    irl.train_expert("Pendulum-v1", out=run, force=True, reward=reward, **short)
    assert (run / "distilled.safetensors").exists()


def test_the_advice_to_resume_quotes_the_folder(line_demos, tmp_path):
    run = shutil.copytree(RELEASED / "v7/sac", tmp_path / "it's $HOME; mine")
    with pytest.raises(irl.InputError) as caught:
        irl.train(line_demos, out=run, **tiny())
    assert shlex.split(re.search("`(.*)`", str(caught.value))[1]) == ["irl", "resume", str(run)]


@pytest.mark.parametrize("key", ["env", "reward", "agent"])
def test_advice_quotes_what_a_file_names(key, tmp_path):
    name = "some.module:thing; touch $HOME/x"
    (tmp_path / "c.toml").write_text(f'{key} = "{name}"')
    with pytest.raises(irl.InputError) as caught:
        irl.train_expert(
            None if key == "env" else "Pendulum-v1", config=tmp_path / "c.toml", out=tmp_path / "r"
        )
    assert shlex.split(str(caught.value).rpartition("yourself: ")[2]) == [f"--{key}", name]

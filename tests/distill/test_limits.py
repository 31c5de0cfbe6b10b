"""What a fit costs in memory, and what is refused for its size."""

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.distill.bradley_terry import fit_weights
from tests.support import envs
from tests.support.runs import tiny


def test_more_answers_about_the_same_clips_add_no_features(homing_run, tmp_path, monkeypatch):
    sizes = set()

    def measured(features, *others):
        sizes.add(features.nbytes)
        return fit_weights(features, *others)

    monkeypatch.setattr("irl.distill.fitting.fit_weights", measured)
    for count in (1, 5000):
        (file := tmp_path / "answers.csv").write_text("first,second,better\n" + "0,1,first\n" * count)
        result = irl.distill_reward(homing_run, preferences=file, out=tmp_path / f"{count}.safetensors")
        assert result["preferences"] == count
    assert len(sizes) == 1


def test_the_size_of_the_pieces_does_not_change_the_fit(homing_run, tmp_path, monkeypatch):
    whole = irl.distill_reward(homing_run, out=tmp_path / "whole.safetensors")["terms"][0]
    monkeypatch.setattr("irl.distill.fitting.NUMBERS_AT_ONCE", 999)
    pieces = irl.distill_reward(homing_run, out=tmp_path / "pieces.safetensors")["terms"][0]
    assert pieces["rewards"] == pytest.approx(whole["rewards"], abs=1e-5)


@pytest.fixture
def nothing_is_played(monkeypatch):
    monkeypatch.setattr("irl.distill.material.play_spoiled", lambda *_: pytest.fail("it was played"))


@pytest.mark.usefixtures("nothing_is_played")
def test_too_many_columns_are_refused(tmp_path):
    def wide():
        space = gym.spaces.Box(-np.inf, np.inf, (4097,))
        return gym.wrappers.TransformObservation(gym.make("Homing-v0"), lambda obs: obs.repeat(4097), space)

    demos = irl.record(lambda obs: envs.go_home(obs[:1]), wide, episodes=1)
    run = irl.train(
        demos, wide, out=tmp_path / "run", **tiny(method="bc", steps=0, eval={"random_episodes": 0})
    )
    with pytest.raises(irl.InputError, match="up to 4096 columns"):
        irl.distill_reward(run, wide, out=tmp_path / "r.safetensors")


@pytest.mark.usefixtures("nothing_is_played")
def test_too_many_answers_and_too_large_clips_are_refused(homing_run, tmp_path, monkeypatch):
    (file := tmp_path / "answers.csv").write_text("first,second,better\n" + "0,1,first\n" * 1_000_000)
    with pytest.raises(irl.InputError, match="the limit is"):
        irl.distill_reward(homing_run, preferences=file, out=tmp_path / "r.safetensors")
    monkeypatch.setattr("irl.recovery.asking.MOST_NUMBERS", 99)
    with pytest.raises(irl.InputError, match="--clip-steps"):
        irl.ask_preferences(homing_run, pairs=10, clip_steps=5, out=tmp_path / "ask.html")

import json
import os
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest

import irl
from tests.support.runs import IRL


def frames_of(path):
    frames = imageio_ffmpeg.read_frames(str(path))
    next(frames)
    return [np.frombuffer(frame, np.uint8) for frame in frames]


@pytest.mark.parametrize("name", ["film.mp4", "film.gif"])
def test_a_video_holds_every_step_and_leaves_the_result_alone(tmp_path, name):
    short = {"env_kwargs": {"max_episode_steps": 6}, "episodes": 2}
    assert irl.evaluate("Pendulum-v1", video=tmp_path / name, **short) == irl.evaluate("Pendulum-v1", **short)
    frames = frames_of(tmp_path / name)
    assert len(frames) == pytest.approx(14, abs=name.endswith("gif")) and (frames[0] != frames[5]).any()
    with pytest.raises(irl.InputError, match="--force"):
        irl.evaluate("Pendulum-v1", video=tmp_path / name, **short)


@pytest.mark.parametrize("steps", [1, 50])
def test_a_video_that_ffmpeg_fails_to_finish_does_not_replace_a_whole_one(steps, tmp_path, monkeypatch):
    short = {"env_kwargs": {"max_episode_steps": steps}, "episodes": 1, "video": tmp_path / "film.mp4"}
    irl.evaluate("Pendulum-v1", **short)
    whole = short["video"].read_bytes()
    monkeypatch.setattr("irl.envs.video._H264", "-vcodec missing")
    with pytest.raises(OSError, match=r"Cannot write .*film\.mp4"):
        irl.evaluate("Pendulum-v1", force=True, **short)
    assert short["video"].read_bytes() == whole and len(list(tmp_path.iterdir())) == 1


def test_mujoco_films_without_a_screen_or_names_what_to_install(tmp_path):
    headless = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "MUJOCO_GL")}
    command = [
        *IRL,
        "eval",
        "Hopper-v5",
        "--episodes",
        "1",
        "--env-kwargs",
        json.dumps({"max_episode_steps": 3}),
    ]
    done = subprocess.run(
        [*command, "--video", tmp_path / "h.mp4"], env=headless, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    if done.returncode == 0:
        assert [frame.std() > 10 for frame in frames_of(tmp_path / "h.mp4")] == [True] * 4
    else:
        assert done.returncode == 2 and "libosmesa6" in done.stderr and not list(tmp_path.iterdir())


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(irl.InputError, match=r'pip install "\.\[video\]"'):
        irl.evaluate("Pendulum-v1", video=tmp_path / "film.mp4")

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irl
from irl.demos.read.videos import FOOTAGE, Filmed, Video
from tests.support.cameras import CAMERA, STATE, write_filmed, write_video

LENGTHS = [5, 9, 7]


def greys(levels):
    return np.broadcast_to(np.uint8(levels)[:, None, None, None], (len(levels), 16, 32, 3)).copy()


def write(root, version=3, state=True):
    """A frame's brightness is ten times its action."""
    steps = np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1])
    films, actions = [greys(10 * own) for own in steps], [own[:, None] + 0.0 for own in steps]
    write_filmed(root, films, actions, version, state)


@pytest.mark.parametrize(("version", "state"), [(2, True), (3, True), (3, False)])
def test_each_step_gets_its_own_frame_and_the_next(version, state, tmp_path):
    write(tmp_path, version, state)
    for demos in (irl.load_demos(tmp_path), irl.load_demos([tmp_path, tmp_path], select=[5, 1])):
        seen, following = demos.observations[CAMERA], demos.next_observations[CAMERA]
        assert seen.shape[1:] == (16, 32, 3) and not demos.unread and (STATE in demos.observations) == state
        np.testing.assert_allclose(seen.mean((1, 2, 3)), 10 * demos.actions.ravel(), atol=3)
        steps = (following.mean((1, 2, 3)) - seen.mean((1, 2, 3)))[demos.has_successor]
        np.testing.assert_allclose(steps, 10, atol=4)


@pytest.mark.parametrize("codec", ["libx264", "libsvtav1"])
def test_frames_are_found_in_any_order(codec, tmp_path):
    film = np.tile(greys(3 * np.arange(80)), (1, 4, 2, 1))
    with ThreadPoolExecutor(1) as apart:  # as root, SVT-AV1 leaves its caller at real-time priority
        apart.submit(write_video, tmp_path / "v.mp4", film, codec).result()
    video, numbers = Video.at(tmp_path / "v.mp4"), np.random.default_rng(0).integers(80, size=40)
    frames = Filmed(np.array([(video, number) for number in numbers], FOOTAGE))[:]
    assert (frames.mean((1, 2, 3)) / 3).round().tolist() == numbers.tolist()


def test_videos_that_are_left_out_or_too_large_are_not_decoded(tmp_path):
    write(tmp_path)
    assert irl.load_demos(tmp_path, without=[CAMERA]).observations.shape == (21, 2)
    large = irl.load_demos(tmp_path, max_gb=2e-5)
    assert large.unread == (CAMERA,) and large.observations.shape == (21, 2)
    with pytest.raises(irl.InputError, match=r"--encoder\.backbone"):
        irl.train(tmp_path, method="bc", read={"max_gb": 2e-5}, explain=True)
    assert irl.load_demos(tmp_path, observations=[STATE]).observations.shape == (21, 2)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "file-000.mp4 is cut off or damaged"),
        (lambda path: path.write_text("#EXTM3U\n#EXTINF:1,\nother.ts\n"), "file-000.mp4 is cut off or"),
        (lambda path: write_video(path, greys(range(8))), "file-000.mp4 .* lacks frame 8"),
        (lambda path: path.unlink(), f"lacks the video of {CAMERA} for episode 0"),
    ],
)
def test_a_damaged_video_is_named(damage, cause, tmp_path):
    write(tmp_path)
    damage(tmp_path / f"videos/{CAMERA}/chunk-000/file-000.mp4")
    with pytest.raises(irl.InputError, match=cause):
        irl.load_demos(tmp_path)

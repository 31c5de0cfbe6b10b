import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import interpolate

import irl
from irl.core import keypoints
from irl.demos.read.videos import Filmed
from tests.support.cameras import CAMERA, STATE, write_backbone, write_filmed, write_vit
from tests.support.envs import point_at_lamp
from tests.support.runs import tiny


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def lamp_demos():
    return irl.record(point_at_lamp, "Lamp-v0", episodes=6)


def spots(places):
    """A white square at each of these columns."""
    frames = np.zeros((len(places), 32, 48, 3), np.uint8)
    for frame, place in zip(frames, places, strict=True):
        frame[12:20, place : place + 8] = 255
    return frames


def test_a_keypoint_is_where_its_channel_responds():
    layer = torch.zeros(1, 4, 5, 5)
    layer[0, 0, 1, 4], layer[0, 1, 2, :2] = 3, 1
    expected = torch.tensor([[1, -0.75, 0, 0, -0.5, 0, 0, 0]]) / 2  # each x, then each y
    tokens = torch.cat([torch.ones(1, 1, 4), layer.flatten(2).transpose(1, 2)], 1)
    for own in (layer, tokens):
        torch.testing.assert_close(keypoints.centres(own), expected)


@pytest.mark.parametrize("size", [10, 64, 150])
def test_resizing_is_torchs(size):
    image = torch.rand(1, 1, size, 64)
    expected = interpolate(image, (64, 64), mode="bilinear", antialias=True)
    torch.testing.assert_close(keypoints._resampling(size, 64) @ image, expected)


@pytest.mark.parametrize("write", [write_backbone, write_vit])
def test_videos_train_a_policy_that_takes_pixels_in_python_and_onnx(write, tmp_path, monkeypatch):
    backbone = write(tmp_path / "backbone")
    places = np.random.default_rng(0).integers(40, size=(10, 12))
    write_filmed(tmp_path / "d", [*map(spots, places)], places[..., None] / 20 - 0.975)
    decoded, decode = [], Filmed.__getitem__
    monkeypatch.setattr(Filmed, "__getitem__", lambda *given: decoded.append(decode(*given)) or decoded[-1])
    settings = {"encoder": {"backbone": backbone, "features": 4}, "read": {"max_gb": 1e-4}, "steps": 300}
    run = irl.train(tmp_path / "d", method="bc", out=tmp_path / "run", **settings)
    assert max(map(len, decoded)) <= 8

    new = np.arange(2, 38, 5)
    seen = {CAMERA: spots(new), STATE: np.zeros((len(new), 2), np.float32)}
    actions, _ = irl.load_policy(run).predict(seen, deterministic=True)
    assert np.abs(actions[:, 0] - (new / 20 - 0.975)).mean() < 0.2  # a blind policy's is 0.5
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    (exported,) = session.run(None, {f"observation.{name}": value for name, value in seen.items()})
    np.testing.assert_allclose(exported, actions, atol=1e-3)


def test_an_online_run_holds_features_and_goes_on(backbone, lamp_demos, tmp_path):
    own = shutil.copytree(backbone, tmp_path / "own")
    settings = tiny(steps=48, encoder={"backbone": str(own)}, select=["2-5"])
    run = irl.train(lamp_demos, out=tmp_path / "run", **settings)
    irl.resume(run, steps=72, add_demos=irl.record(point_at_lamp, "Lamp-v0", episodes=1, seed=9))
    assert irl.load_policy(run).spaces.obs_size == 3 and irl.evaluate(run, episodes=1)["episodes"] == 1
    pictures = lamp_demos.observations[:2]
    assert irl.load_reward(run)(pictures, lamp_demos.actions[:2], pictures).shape == (2,)
    later = irl.train(lamp_demos, out=tmp_path / "later", **tiny(steps=24, start={"actor": run.path}))
    assert irl.load_policy(later).spaces.backbone.sees_as(irl.load_policy(run).spaces.backbone)

    assert irl.evaluate(run, episodes=1, demos=lamp_demos)["match"] is not None
    with pytest.raises(irl.InputError, match="an encoder of its own"):
        other = tiny(start={"actor": run.path}, encoder={"backbone": backbone})
        irl.train(lamp_demos, out=tmp_path / "other", **other)

    write_backbone(own, seed=1)
    keypoints.load_keypoints.cache_clear()
    with pytest.raises(irl.InputError, match="other weights"):
        irl.evaluate(run, episodes=1)


def test_what_a_backbone_cannot_do_is_refused(backbone, lamp_demos, tmp_path):
    def train(demos, name=backbone, **settings):
        irl.train(demos, out=tmp_path / "run", encoder={"backbone": name}, steps=10, **settings)

    with pytest.raises(irl.InputError, match="Cannot load the backbone"):
        train(lamp_demos, str(tmp_path))
    with pytest.raises(irl.InputError, match="hold no image"):
        train(None, env="Pendulum-v1")
    with pytest.raises(irl.InputError, match="keeps no pixels"):
        train(lamp_demos, base=point_at_lamp)
    with pytest.raises(irl.InputError, match="do not fit"):
        train(replace(lamp_demos, observations=lamp_demos.observations[:, 1:]))

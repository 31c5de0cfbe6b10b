import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest

import irl
from irl.core.trees import named_leaves
from tests.support import oracle
from tests.support.runs import tiny_expert


@pytest.mark.parametrize(
    ("env_id", "kwargs"), [("Pendulum-v1", {}), ("Nested-v0", {}), ("Nested-v0", {"discrete": True})]
)
def test_the_export_maps_raw_observations_to_predicts_actions(env_id, kwargs, tmp_path):
    untrained = tiny_expert(steps=0, policy={"hidden": [32], "activation": "tanh"})
    policy = irl.load_policy(irl.train_expert(env_id, env_kwargs=kwargs, out=tmp_path / "run", **untrained))
    oracle.scramble(policy.actor, seed=1)
    session = onnxruntime.InferenceSession(irl.export(policy, out=tmp_path / "policy.onnx"))
    for size in (1, 200):
        space = gym.vector.utils.batch_space(gym.make(env_id, **kwargs).observation_space, size)
        space.seed(0)
        obs = space.sample()
        if env_id == "Pendulum-v1":
            obs[::2] *= 50  # far enough out for the normaliser's clip
        leaves = zip(session.get_inputs(), named_leaves(obs, ""), strict=True)
        feed = {
            given.name: leaf.astype("int64" if "int" in given.type else "float32")
            for given, (_, leaf) in leaves
        }
        expected = policy.predict(obs, deterministic=True)[0]
        np.testing.assert_allclose(session.run(["action"], feed)[0], expected, atol=1e-5, rtol=0)
    assert len(np.unique(expected)) > 1
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()


def test_images_go_in_as_bytes_and_a_state_goes_round(tmp_path):
    shape = {"frames": 2, "action_repeat": 2, "memory": 3}
    settings = tiny_expert(steps=0, agent="ppo", policy=shape, env_kwargs={"observed": "image"})
    policy = irl.load_policy(irl.train_expert("Anything-v0", out=tmp_path / "run", **settings))
    oracle.scramble(policy.actor.net)
    session = onnxruntime.InferenceSession(irl.export(policy, out=tmp_path / "policy.onnx"))
    ours, theirs = None, np.zeros((3, session.get_inputs()[1].shape[1]), np.float32)
    for pictures in np.random.default_rng(0).integers(256, size=(5, 3, 5, 6, 3), dtype=np.uint8):
        expected, ours = policy.predict(pictures, ours, deterministic=True)
        actions, theirs = session.run(["action", "next_state"], {"observation": pictures, "state": theirs})
        np.testing.assert_allclose(actions, expected, atol=1e-5, rtol=0)
    assert len(np.unique(expected)) == expected.size


def test_an_export_replaces_only_an_earlier_export(tmp_path):
    run = irl.train_expert("Pendulum-v1", out=tmp_path, **tiny_expert(steps=0))
    exported, policy = irl.export(run, out=tmp_path / "policy.onnx"), tmp_path / "policy.safetensors"
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "mine.onnx")
    (tmp_path / "notes.txt").write_text("Keep the gripper open.")
    for source, out in [(policy, policy), (run, policy), (run, "mine.onnx"), (run, "notes.txt")]:
        before = (tmp_path / out).read_bytes()
        with pytest.raises(irl.InputError, match="would be lost"):
            irl.export(source, out=tmp_path / out, force=True)
        assert (tmp_path / out).read_bytes() == before
    with pytest.raises(irl.InputError, match="--force"):
        irl.export(run, out=exported)
    assert irl.export(run, out=exported, force=True) == exported

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import irl
from irl.core.actions import ActionCoding, Reach
from irl.demos.rotations import in_one_spelling, wrapped_angles

SPELLINGS = [(-np.pi, 2 * np.pi), (0, 2 * np.pi), (-180, 360), (0, 360)]


def swaying(seed, size=0.1):
    """A share of a turn, about zero."""
    return size * np.sin(np.arange(400) / 20) + np.random.default_rng(seed).normal(0, 0.002, 400)


def as_demos(actions):
    time = np.arange(len(actions))[:, None] / 20
    observations = np.hstack([np.sin(time), np.cos(time)])
    return irl.Demos.from_arrays(observations, actions=actions, truncated=np.arange(len(actions)) % 50 == 49)


@given(st.integers(0, 99), st.sampled_from(SPELLINGS), st.floats(0, 0.4), st.sampled_from([None, 0]))
def test_an_angle_across_its_seam_is_coded_without_jumps(seed, spelling, size, margin):
    first, turn = spelling
    actions = np.float32(first + turn * (swaying(seed, size) % 1))[:, None]
    space = Box(first, first + turn, (1,))
    reach = Reach.of(actions, wrapped_angles(actions))._replace(margin=margin)
    coding = ActionCoding(space, reach=reach)
    coded = coding.encode(actions)
    missed = (coding.decode(coded) - actions) / turn
    assert abs(missed - missed.round()).max() < 1e-5
    assert abs(np.diff(coded * coding.scale / turn, axis=0)).max() < 0.05


@pytest.mark.parametrize(
    "column",
    [
        np.pi * np.sign(swaying(0)),
        3 * np.sign(swaying(0)) + swaying(1, 0),
        (40 * swaying(0)).clip(-np.pi, np.pi),
        np.random.default_rng(0).uniform(-np.pi, np.pi, 400),
        30 * swaying(0),
    ],
    ids=["bang-bang", "noisy bang-bang", "saturating", "random", "smooth"],
)
def test_other_numbers_of_that_size_are_no_angles(column):
    assert not wrapped_angles(column[:, None])


def test_a_clone_and_its_export_give_the_angle_and_not_its_mean(tmp_path):
    demos = as_demos((2 * np.pi * (swaying(0, 0.02) % 1) - np.pi)[:, None])
    run = irl.train(demos, method="bc", steps=100, out=tmp_path)
    angles, _ = irl.load_policy(run).predict(demos.observations, deterministic=True)
    assert np.cos(angles - demos.actions).min() > 0.95 and abs(angles).max() <= np.pi
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    (exported,) = session.run(["action"], {"observation": np.float32(demos.observations)})
    assert np.cos(exported - angles).min() > 0.9999 and abs(exported).max() <= np.pi


@pytest.mark.parametrize(
    ("spell", "read"),
    [
        (lambda turned: turned.as_quat(canonical=True), Rotation.from_quat),
        (Rotation.as_rotvec, Rotation.from_rotvec),
    ],
)
def test_a_rotation_keeps_its_meaning_in_one_spelling(spell, read):
    turned = Rotation.from_rotvec(np.outer(np.pi + swaying(0), [0.6, 0.0, 0.8]) + swaying(1, 0)[:, None])
    logged = np.column_stack([swaying(2), spell(turned), np.sign(swaying(3))])
    actions = in_one_spelling(as_demos(logged)).actions
    assert abs(np.diff(logged, axis=0))[:, 1:-1].max() > 1 > abs(np.diff(actions, axis=0))[:, 1:-1].max()
    assert (read(actions[:, 1:-1]) * turned.inv()).magnitude().max() < 1e-5
    assert np.allclose(actions[:, [0, -1]], logged[:, [0, -1]])


@pytest.mark.parametrize(
    "last", [np.sign(swaying(3)), 2 * np.pi * (swaying(3, 0.02) % 1) - np.pi], ids=["gripper", "yaw"]
)
def test_a_number_that_flips_beside_small_moves_leaves_them_alone(last):
    logged = np.column_stack([*(swaying(seed, 0.01) for seed in range(3)), last])
    assert np.allclose(in_one_spelling(as_demos(logged)).actions, logged)


def test_a_rotation_vector_that_would_be_clipped_is_refused(tmp_path):
    turned = Rotation.from_rotvec(np.outer(np.pi + swaying(0, 0.9), [0.95, 0.31, 0]))
    with (
        pytest.raises(irl.InputError, match="widen"),
        irl.ExternalEnv(Box(-1, 1, (2,)), Box(-np.pi, np.pi, (3,))) as env,
    ):
        env.train(as_demos(turned.as_rotvec()), out=tmp_path)
        env.act(np.zeros(2))

"""A column's units never change the result."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

import irl
from irl.envs.factory import choose_env
from tests.support import envs
from tests.support.runs import tiny, tiny_expert

UNITS = {"micro": (1e-6, 0), "far": (1, 1e9), "huge": (1e9, 0), "small-and-far": (1e-7, 5)}
STATES = np.linspace(-0.3, 0.3, 7)[:, None]


def measured_in(scale, offset):
    def make():
        env = choose_env("StayAlive-v0", None).make()
        return TransformObservation(
            env, lambda obs: obs.astype(float) * scale + offset, Box(-np.inf, np.inf, (1,), float)
        )

    return make


def imitate(scale, offset, out, **settings):
    env = measured_in(scale, offset)
    demos = irl.record(lambda obs: envs.balance((obs - offset) / scale), env, episodes=4)
    return irl.train(demos, env, out=out, **tiny(**settings))


def behaviour(run, scale, offset):
    obs = STATES * scale + offset
    actions = irl.load_policy(run).predict(obs, deterministic=True)[0]
    return np.hstack([actions.ravel(), irl.load_reward(run)(obs, actions, obs)])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return behaviour(imitate(1, 0, tmp_path_factory.mktemp("plain")), 1, 0)


@pytest.mark.parametrize("units", UNITS)
def test_imitation_learns_the_same_policy_and_reward_across_a_resume(units, plain, tmp_path):
    imitate(*UNITS[units], tmp_path, steps=48)
    run = irl.resume(tmp_path, measured_in(*UNITS[units]), steps=96)
    np.testing.assert_allclose(behaviour(run, *UNITS[units]), plain, atol=5e-3)


def test_an_expert_far_from_zero_starts_from_an_actor_with_another_offset(tmp_path):
    first, env = imitate(1, 1e9, tmp_path / "a", method="bc"), measured_in(1, 1e9)
    second = irl.train_expert(
        env, out=tmp_path / "b", **tiny_expert(steps=2, start={"actor": str(first.path)})
    )
    policies = [irl.load_policy(run) for run in (first, second)]
    assert 0 != policies[0].spaces.offset != policies[1].spaces.offset != 0
    np.testing.assert_allclose(*(p.predict(STATES + 1e9, deterministic=True)[0] for p in policies), atol=1e-5)


def test_an_export_takes_far_columns_as_float64(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    run = imitate(1, 1e9, tmp_path / "run", method="bc", cloning={"steps": 100})
    session = runtime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    expected = irl.load_policy(run).predict(STATES + 1e9, deterministic=True)[0]
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(session.run(None, {"observation": STATES + 1e9})[0], expected, atol=1e-5)

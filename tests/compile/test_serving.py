import copy
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.compile import serving
from tests.support.runs import needs_compiler

pytestmark = needs_compiler


@pytest.fixture(autouse=True)
def compiling(monkeypatch):
    monkeypatch.setattr(serving, "MODE", "always")
    built, build = [], serving.Backend._build
    monkeypatch.setattr(serving.Backend, "_build", lambda *given: built.append(given[3]) or build(*given))
    return built


def test_a_loaded_policy_gives_a_batchs_actions_one_by_one_in_any_thread_or_copy(compiling):
    policy = irl.load_policy("Pendulum-v1")
    observations = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    expected, _ = policy.predict(observations, deterministic=True)
    assert not compiling
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda obs: policy.predict(obs, deterministic=True)[0], observations))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert compiling == ["acting"]
    other = cloudpickle.loads(cloudpickle.dumps(policy))
    assert other.predict(observations[0], deterministic=True)[0] == found[0]


def test_a_compiled_reward_learns_as_an_eager_one_and_its_env_keeps_up(pendulum_file, compiling):
    compiled, eager = (irl.AdversarialReward(pendulum_file, discriminator={"hidden": [8]}) for _ in range(2))
    compiled._update.eager_calls = 2
    env = irl.LearnedReward(gym.make("Pendulum-v1"), compiled)
    obs, action = env.reset(seed=0)[0], np.float32([0.5])
    batch = np.random.default_rng(0).uniform(-1, 1, (2, 16, 3))
    for _ in range(5):
        ours, theirs = (own.update(batch[0], batch[0, :, :1], batch[1]) for own in (compiled, eager))
        assert ours == pytest.approx(theirs, abs=1e-4)
        following, paid, *_ = env.step(action)
        assert paid == pytest.approx(eager(obs, action, following), abs=1e-4)
        obs = following
    assert compiling == ["reward", "discriminator"]
    compiled.net.share_memory()  # as sending it to another process does
    for own in (compiled, eager):
        own.update(batch[0], batch[0, :, :1], batch[1])
    following, paid, *_ = env.step(action)
    assert paid == pytest.approx(eager(obs, action, following), abs=1e-4)
    assert copy.deepcopy(env).step(action)[1] == pytest.approx(env.step(action)[1])

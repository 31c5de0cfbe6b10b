import numpy as np
import pytest

import irl


def test_recording_follows_its_seed_and_samples_only_when_asked():
    def actions(**options):
        return irl.record("Pendulum-v1", episodes=1, **options).actions.tolist()

    assert actions() == actions() != actions(seed=1)
    assert actions() != actions(stochastic=True) == actions(stochastic=True)


def test_a_scripted_policy_may_give_a_bool_or_a_bare_number(tmp_path):
    assert irl.record(lambda obs: obs[2] > 0, "CartPole-v1", episodes=1).actions.dtype == np.int64
    irl.record(lambda obs: 1, "Pendulum-v1", env_kwargs={"g": np.float32(3)}, episodes=1, out=tmp_path / "d")
    assert irl.load_demos(tmp_path / "d").actions.shape == (200, 1)


@pytest.mark.parametrize(
    ("env_id", "action"),
    [("CartPole-v1", 2), ("CartPole-v1", 0.5), ("Pendulum-v1", np.nan), ("Pendulum-v1", None)],
)
def test_an_action_that_the_env_cannot_take_is_named(env_id, action):
    with pytest.raises(irl.InputError, match=f"gave the action {action}"):
        irl.evaluate(lambda obs: action, env_id)

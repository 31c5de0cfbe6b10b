"""A vector env whose envs are devices, of which none may be sent what was meant for another."""

import gymnasium as gym
import numpy as np
import pytest

import irl
from tests.support.batches import MODES
from tests.support.envs import balance
from tests.support.runs import tiny


class Obedient(gym.Wrapper):
    """It takes only the action that the policy gives for its own state."""

    def __init__(self):
        super().__init__(gym.make("StayAlive-v0", max_episode_steps=8, drift=3))

    def reset(self, **arguments):
        self.obs, info = self.env.reset(**arguments)
        return self.obs, info

    def step(self, action):
        assert np.allclose(action, np.clip(balance(self.obs), -1, 1))
        self.obs, *outcome = self.env.step(action)
        return self.obs, *outcome


def fleet(mode):
    return gym.vector.SyncVectorEnv([Obedient] * 5, autoreset_mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_spare_and_finished_devices_get_the_policys_own_actions(mode):
    def policy(obs):
        return np.clip(balance(obs), -1, 1)

    assert irl.evaluate(policy, fleet(mode), episodes=7, single_env=True)["episodes"] == 7
    with pytest.raises(irl.TrainingError, match="AssertionError"):  # simulators may repeat them
        irl.evaluate(policy, fleet(mode), episodes=7)


def test_work_that_steps_one_env_refuses_several_devices(line_demos, tmp_path):
    settings = tiny(method="dagger", single_env=True)
    with pytest.raises(irl.InputError, match=r"would repeat its actions.*--random-actions"):
        irl.train(line_demos, fleet(MODES[0]), expert=balance, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()

import gymnasium as gym
import numpy as np
import pytest
import torch

import irl
from irl.core.batch import Batch
from irl.rewards.saved import save_reward
from irl.runs.setup import set_up_imitation
from tests.support.runs import tiny


def test_airls_saved_reward_is_g_and_shares_the_agents_discount(airl_run, pendulum_file):
    reward, demos = irl.load_reward(airl_run), irl.load_demos(pendulum_file)
    obs, actions = demos.observations[:5], demos.actions[:5]
    paid = reward(obs, actions, demos.next_observations[:5])
    assert paid.shape == (5,) and np.ptp(paid) > 0
    np.testing.assert_array_equal(paid, reward(obs, actions, -obs))
    assert reward.gamma == airl_run.config.gamma
    assert reward(obs[0], actions[0], obs[0]) == pytest.approx(paid[0], abs=1e-6)


def test_batches_of_different_sizes_are_refused(airl_run):
    with pytest.raises(irl.InputError, match="share a batch shape"):
        irl.load_reward(airl_run)(np.zeros((4, 3)), np.zeros((5, 1)), np.zeros((4, 3)))


def test_the_wrapper_pays_the_learned_reward_terminations_included(line_demos, tmp_path):
    reward = irl.load_reward(irl.train(line_demos, out=tmp_path, **tiny()))
    env = irl.LearnedReward(gym.make("StayAlive-v0"), reward)
    obs, action, terminated = env.reset(seed=0)[0], np.ones(1, np.float32), False
    while not terminated:
        next_obs, paid, terminated, _, info = env.step(action)
        ending = 2 * np.arcsinh(-10 / 2) * 0.98 / 0.02
        assert paid == pytest.approx(reward(obs, action, next_obs) + terminated * ending, rel=1e-5)
        assert info["true_reward"] == 1
        obs = next_obs
    with pytest.raises(irl.InputError, match="observation space"):
        irl.LearnedReward(gym.make("Pendulum-v1"), reward)


@pytest.mark.parametrize("norm", ["batch", "spectral"])
def test_a_saved_reward_pays_what_the_network_paid(norm, line_demos, tmp_path):
    trainer = set_up_imitation(line_demos, None, tiny(discriminator={"norm": norm})).build()
    list(trainer.rounds())
    save_reward(trainer.signal.saved, None, tmp_path / "reward")
    batch = Batch.unpack(trainer.context.replay.latest(96), trainer.actor.spaces)
    torch.testing.assert_close(irl.load_reward(tmp_path / "reward").net(batch), trainer.signal.saved(batch))
    assert b"parametrizations" not in (tmp_path / "reward").read_bytes()

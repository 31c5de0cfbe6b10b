"""A reward that reads actions gives an agent what it gives for the same raw actions."""

import numpy as np
import pytest
import torch

import irl
from irl.core.batch import REWARD, Batch
from irl.envs.factory import choose_env
from irl.policies.given_rewards import given_reward, reward_to_train_on
from tests.support.experts import homing_pilot

TASK = "irl/Homing-v0", {"actions": "unbounded"}


@pytest.mark.parametrize("agent", ["new", "planner"])
def test_unbounded_actions_keep_their_units(agent):
    demos = irl.record(homing_pilot("unbounded"), TASK[0], env_kwargs=TASK[1], episodes=2)
    learned, env = irl.AdversarialReward(demos, discriminator={"inputs": "state-action"}), choose_env(*TASK)
    assert not learned.spaces.coding.codes_as(env.spaces.coding)
    if agent == "new":
        method = reward_to_train_on(learned, None, env, learned.gamma)
    else:
        method = given_reward(learned, None, env.spaces, learned.gamma)

    obs, action = env.spaces.encode_obs(demos.observations), env.spaces.encode_action(demos.actions)
    rows = Batch(*map(torch.from_numpy, (obs, action, obs)), *torch.zeros(3, len(obs))).pack()
    if method.row_reward:
        method.row_reward(rows.numpy())
    else:
        rows[:, REWARD] = method.reward(Batch.unpack(rows, env.spaces)).detach()
    expected = learned(demos.observations, demos.actions, demos.observations)
    assert np.allclose(rows[:, REWARD], expected, atol=1e-3)

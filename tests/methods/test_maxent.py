import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.special import logsumexp

import irl
from irl.config.default import RewardConfig
from irl.config.methods import MaxEntConfig
from irl.core.spaces import Spaces
from irl.envs.finite import FiniteMDP
from irl.methods.maxent import Likelihood, soft_log_policy
from irl.rewards.network import RewardNet
from irl.tasks.gridworld import Gridworld

GAMMA = 0.9


def by_backups(rewards, continuing):
    value = np.zeros(len(rewards))
    for _ in range(400):
        q = rewards + GAMMA * continuing @ value
        value = logsumexp(q, axis=1)
    return q - value[:, None]


@pytest.mark.parametrize("env", [Gridworld(slip=0.3), gym.make("FrozenLake-v1"), gym.make("CliffWalking-v1")])
def test_the_policy_is_that_of_soft_bellman_backups(env):
    mdp = FiniteMDP.of(env)
    np.testing.assert_allclose(mdp.transitions.sum(-1), 1)
    rewards = (mdp.rewards * mdp.transitions).sum(-1)
    found = soft_log_policy(torch.from_numpy(rewards), torch.from_numpy(mdp.continuing), GAMMA)
    np.testing.assert_allclose(found, by_backups(rewards, mdp.continuing), atol=1e-8)


def test_the_loss_is_the_likelihood_and_its_gradient_is_exact():
    env, rng = Gridworld([[0, 0], [0, 0]], slip=0.2), np.random.default_rng(0)
    mdp, states, actions = FiniteMDP.of(env), rng.integers(4, size=30), rng.integers(5, size=30)
    config = RewardConfig(inputs="state", hidden=(), reward="logit", absorbing=False)
    net = RewardNet(Spaces(env.observation_space, env.action_space), config, GAMMA)
    loss, _ = Likelihood(net, mdp, mdp.batch(states, actions, states), MaxEntConfig()).loss()
    loss.backward()

    def likelihood(by_state):
        return -by_backups(np.tile(by_state[:, None], 5), mdp.continuing)[states, actions].mean()

    table = net.g[0].weight[0].detach().double().numpy()
    slopes = [(likelihood(table + step) - likelihood(table - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert loss.item() == pytest.approx(likelihood(table), abs=1e-5)
    np.testing.assert_allclose(net.g[0].weight.grad[0], slopes, atol=1e-5)


def test_a_wrapper_that_may_change_the_task_hides_its_table():
    assert FiniteMDP.of(gym.wrappers.TransformReward(Gridworld(), lambda reward: -reward)) is None


@pytest.mark.parametrize("table", [np.full((25, 5, 25), 1 / 25), {}, 0.5, [[[]] * 5] * 25])
def test_another_kind_of_p_is_no_finite_mdp(table):
    env = Gridworld()
    env.P = table
    assert FiniteMDP.of(env) is None


def test_a_reward_for_arriving_is_paid_only_on_arrival():
    mdp = FiniteMDP.of(gym.make("FrozenLake-v1"))
    assert mdp.rewards[14, 2, [15, 14, 10]].tolist() == [1, 0, 0]


@pytest.mark.learning
def test_a_goal_that_ends_the_episode_is_told_from_a_hole(train):
    way = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    task = {"env": "FrozenLake-v1", "env_kwargs": {"is_slippery": False}}
    demos = irl.record(lambda obs: way[int(obs)], episodes=50, **task)
    quick = {"maxent": {"iterations": 150}, "cloning": {"steps": 300}}
    assert train(demos, method="maxent", **quick).eval_return == 1

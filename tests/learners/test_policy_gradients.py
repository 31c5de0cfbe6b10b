import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.special import log_softmax
from scipy.stats import zscore

import irl
from irl.config.default import PolicyConfig
from irl.config.more import A2CConfig, PGConfig
from irl.core.spaces import Spaces
from irl.more.a2c import A2C, PG
from irl.nets.actor import Actor
from tests.support import envs, oracle
from tests.support.runs import NO_CLONING, assert_resumes_exactly, tiny, tiny_expert

AGENTS = "a2c", "pg"


def make(kind, config):
    actor = Actor(Spaces(Box(-1, 1, (3,)), Discrete(2)), PolicyConfig(hidden=(4,), activation="tanh"))
    window = oracle.random_batch(np.random.default_rng(0), (6, 2), 3, 2)
    goes_on = (window.terminated + window.truncated)[:-1] == 0
    window.next_obs[:-1][goes_on] = window.obs[1:][goes_on]
    return oracle.scramble(kind(actor, config, gamma=0.9)), window


def test_reinforce_measures_returns_against_a_constant_that_also_stands_for_their_cut_off_rest():
    agent, window = make(PG, PGConfig())
    b = oracle.numpy_batch(window)
    constant = b.reward.mean() / (1 - 0.9 * np.mean(b.terminated == 0))
    cut = (b.terminated == 0) & ((b.truncated == 1) | (np.arange(6)[:, None] == 5))
    returns = oracle.discounted_sums(b.reward + 0.9 * constant * cut, b, 0.9)
    np.testing.assert_allclose(agent.targets(window)[0], zscore(returns, axis=None), atol=1e-5)


def test_a2c_matches_numpy():
    agent, window = make(A2C, A2CConfig(critic_hidden=(4,), entropy_weight=0.1))
    w, b = oracle.as_float64(agent), oracle.numpy_batch(window)

    def net(w, name, obs):
        return oracle.tanh_net(w, name, oracle.standardise(w, "actor.normalizer", obs))

    value, later = (
        net(w, "critic", x)[..., 0] * w["returns.scale"] + w["returns.mean"] for x in (b.obs, b.next_obs)
    )
    cut = (b.terminated == 0) & ((b.truncated == 1) | (np.arange(6)[:, None] == 5))
    returns = oracle.discounted_sums(b.reward + 0.9 * later * cut, b, 0.9)
    expected = (returns - value) / returns.std(), zscore(returns, axis=None)
    with torch.no_grad():
        advantage, target = agent.targets(window)
    np.testing.assert_allclose([advantage, target], expected, atol=1e-5)

    def actor_loss(w):
        log_probs = log_softmax(net(w, "actor.net", b.obs), axis=-1)
        entropy = -(np.exp(log_probs) * log_probs).sum(-1)
        return -np.mean(log_probs[..., 1] * expected[0] + 0.1 * entropy)

    def critic_loss(w):
        return np.mean((net(w, "critic", b.obs)[..., 0] - expected[1]) ** 2)

    second = torch.tensor([0.0, 1.0]).expand(6, 2, 2)
    oracle.assert_matches(agent.actor_loss(window.obs, second, advantage)[0], actor_loss, agent, w, "actor.")
    oracle.assert_matches(agent.critic_loss(window.obs, target), critic_loss, agent, w, "critic.")


@pytest.mark.parametrize("agent", AGENTS)
def test_it_resumes_exactly_as_the_generator(agent, line_demos, tmp_path):
    settings = tiny(agent=agent, **{agent: {"n_envs": 2, "rollout_steps": 6}})
    assert_resumes_exactly(irl.train, tmp_path, demos=line_demos, **settings)


@pytest.mark.parametrize("agent", AGENTS)
def test_it_names_what_it_cannot_do(agent, tmp_path):
    with pytest.raises(irl.InputError, match=f"{agent} has no replay"):
        irl.train_expert(
            "irl/GoalReach-v0", out=tmp_path, **tiny_expert(agent=agent, replay={"hindsight": 1})
        )
    with pytest.raises(irl.InputError, match=r"policy\.memory needs --agent ppo"):
        irl.train_expert("CartPole-v1", out=tmp_path, **tiny_expert(agent=agent, policy={"memory": 3}))


@pytest.mark.learning
@pytest.mark.parametrize("agent", AGENTS)
def test_it_imitates_without_cloning(agent, record, train):
    demos = record(envs.go_home, "Homing-v0", episodes=10)
    assert train(demos, agent=agent, steps=12_000, compile="never", **NO_CLONING).score > 0.6

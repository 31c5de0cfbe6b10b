"""Discrete SAC, TD3, DDPG and DQN against NumPy, and what the off-policy agents share."""

from itertools import combinations

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.special import log_softmax, logsumexp, softmax

from irl.agents.dqn import DQN
from irl.agents.off_policy import clipped_double_q, td_loss
from irl.agents.sac import SAC
from irl.agents.td3 import TD3
from irl.config.agents import DDPGConfig, DQNConfig, TD3Config
from irl.config.default import PolicyConfig, SACConfig
from irl.config.presets import PLAIN_SAC
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces

GAMMA, ROWS = 0.9, 12
NOISE = 2 * torch.randn(ROWS, 2, generator=torch.Generator().manual_seed(1))
CHOICES = Spaces(Box(-1, 1, (3,)), Discrete(2))


def built(kind, spaces, config):
    actor = Actor(spaces, PolicyConfig(hidden=(4,), activation="tanh", state_dependent_std=False))
    agent = oracle.scramble(kind(actor, config))
    batch = oracle.random_batch(np.random.default_rng(0), (ROWS,), 3, 2)
    if spaces.discrete:
        batch = batch._replace(action=torch.eye(2)[batch.action.argmax(-1)])
    return agent, batch, oracle.numpy_batch(batch)


def seen(w, obs):
    return oracle.standardise(w, "actor.normalizer", obs)


def outputs(w, actor, obs):
    return oracle.tanh_net(w, f"{actor}.net", seen(w, obs))


def squared_error(q, b, next_value):
    return ((q - b.reward - GAMMA * np.where(b.terminated, 0, next_value)) ** 2).mean()


def test_discrete_sacs_losses_take_the_exact_expectation():
    agent, batch, b = built(
        SAC, CHOICES, SACConfig(critic_hidden=(5,), discrete_entropy=0.25, **PLAIN_SAC["sac"])
    )
    w = oracle.as_float64(agent)

    def soft_value(w, critics, obs):
        log_pi, q = log_softmax(outputs(w, "actor", obs), -1), oracle.ensemble(w, critics, seen(w, obs))
        return (np.exp(log_pi) * (q.min(0) - np.exp(w["temperature.log_value"]) * log_pi)).sum(-1)

    def critic_loss(w):
        q = oracle.ensemble(w, "critics", seen(w, b.obs))[:, np.arange(ROWS), b.action.argmax(-1)]
        return squared_error(q, b, soft_value(w, "target_critics", b.next_obs))

    oracle.assert_matches(
        agent.critic_loss(oracle.one_step(batch, GAMMA), NOISE)[0], critic_loss, agent, w, "critics"
    )
    loss, _ = agent.actor_loss(batch.obs, NOISE)
    oracle.assert_matches(loss, lambda w: -soft_value(w, "critics", b.obs).mean(), agent, w, "actor.")
    assert agent.target_entropy == pytest.approx(0.25 * np.log(2))


@pytest.mark.parametrize(("kind", "critics", "blur"), [(TD3Config, 2, 0.2), (DDPGConfig, 1, 0)])
def test_td3s_and_ddpgs_losses(kind, critics, blur):
    agent, batch, b = built(TD3, box_spaces(), kind(critic_hidden=(5,), saturation_weight=0.3))
    w = oracle.as_float64(agent)

    def q(w, name, obs, action):
        return oracle.ensemble(w, name, np.hstack([seen(w, obs), action]))[..., 0]

    def critic_loss(w):
        noise = (blur * NOISE.numpy()).clip(-0.5, 0.5)
        action = (np.tanh(outputs(w, "target_actor", b.next_obs)) + noise).clip(-1, 1)
        next_value = q(w, "target_critics", b.next_obs, action).min(0)
        return squared_error(q(w, "critics", b.obs, b.action), b, next_value)

    def actor_loss(w):
        mean = outputs(w, "actor", b.obs)
        return 0.3 * (mean**2).mean() - q(w, "critics", b.obs, np.tanh(mean))[0].mean()

    assert len(q(w, "critics", b.obs, b.action)) == critics
    oracle.assert_matches(
        agent.critic_loss(oracle.one_step(batch, GAMMA), NOISE)[0], critic_loss, agent, w, "critics"
    )
    oracle.assert_matches(agent.actor_loss(batch.obs), actor_loss, agent, w, "actor.net")


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_dqns_loss_is_that_of_the_papers(double, temperature):
    agent, batch, b = built(
        DQN, CHOICES, DQNConfig(critic_hidden=(5,), double=double, temperature=temperature)
    )
    w, each = oracle.as_float64(agent), np.arange(ROWS)

    def q(w, prefix, obs):
        logits = outputs(w, f"{prefix}actor", obs)
        advantage = temperature * log_softmax(logits, -1) if temperature else logits - logits.max(-1)[:, None]
        return oracle.ensemble(w, f"{prefix}value", seen(w, obs))[0] + advantage

    online, target = q(w, "", b.next_obs), q(w, "target_", b.next_obs)
    assert (online.argmax(-1) != target.argmax(-1)).any()
    if not temperature:
        next_value = target[each, online.argmax(-1)] if double else target.max(-1)
    elif double:
        policy = softmax(online / temperature, -1)
        next_value = (policy * (target - temperature * np.log(policy))).sum(-1)
    else:
        next_value = temperature * logsumexp(target / temperature, -1)

    def loss(w):
        return squared_error(q(w, "", b.obs)[each, b.action.argmax(-1)], b, next_value)

    oracle.assert_matches(agent.loss(oracle.one_step(batch, GAMMA))[0], loss, agent, w, ("actor.", "value."))


def test_target_actors_follow_the_weights_and_share_the_statistics():
    agent, batch, _ = built(TD3, box_spaces(), TD3Config(critic_hidden=(5,), tau=0.25))
    before = oracle.as_float64(agent)
    agent.update_actor(batch.obs, NOISE, torch.tensor(0.01))
    after = oracle.as_float64(agent)
    expected = 0.75 * before["target_actor.net.1.weight"] + 0.25 * after["actor.net.1.weight"]
    np.testing.assert_allclose(after["target_actor.net.1.weight"], expected, atol=1e-6)
    assert agent.target_actor.normalizer is agent.actor.normalizer


def test_a_larger_ensemble_is_the_mean_of_its_pairs():
    q = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    pairs = torch.stack([torch.minimum(first, second) for first, second in combinations(q, 2)])
    torch.testing.assert_close(clipped_double_q(q), pairs.mean(0))


def test_importance_weights_scale_each_rows_loss_and_not_its_error():
    batch = oracle.random_batch(np.random.default_rng(0), (2,), 1, 1)._replace(reward=torch.zeros(2))
    loss, metrics = td_loss(
        torch.tensor([[1.0, -2], [3, 4]]),
        torch.zeros(2),
        oracle.one_step(batch, GAMMA),
        torch.tensor([1.5, 0.5]),
    )
    assert loss == (1.5 * (1 + 9) + 0.5 * (4 + 16)) / 4 and metrics["errors"].tolist() == [2, 3]

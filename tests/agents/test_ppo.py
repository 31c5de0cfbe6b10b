import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.special import log_softmax
from scipy.stats import norm

from irl.agents.ppo import PPO, Rollout, gae
from irl.config.agents import PPOConfig
from irl.config.default import PolicyConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from tests.support import oracle


def make_agent(discrete):
    spaces = Spaces(Box(-np.inf, np.inf, (3,)), Discrete(2) if discrete else Box(-1, 1, (2,)))
    actor = Actor(spaces, PolicyConfig(hidden=(4,), activation="tanh"))
    return oracle.scramble(PPO(actor, PPOConfig(critic_hidden=(4,), entropy_weight=0.1, gae_lambda=0.8), 0.9))


def test_gae_by_hand_bootstraps_a_time_limit_and_stops_at_a_termination():
    def column(*values):
        return torch.tensor(values, dtype=torch.float32)[:, None]

    window = Batch(None, None, None, column(1, 2, 3, 4, 5), column(0, 0, 0, 1, 0), column(0, 1, 0, 0, 0))
    advantage = gae(window, column(1, 1, 1, 1, 1), column(2, 4, 6, 8, 10), gamma=0.5, lam=0.5)
    # One-step errors: 1, 3 (bootstrapped), 5, 3 (not bootstrapped), 9.
    assert advantage.flatten().tolist() == [1 + 0.25 * 3, 3, 5 + 0.25 * 3, 3, 9]


def test_rollout_targets_match_numpy():
    agent, window = make_agent(discrete=False), oracle.random_batch(np.random.default_rng(0), (6, 2), 3, 2)
    w, b = oracle.as_float64(agent), oracle.numpy_batch(window)

    def value(obs):
        raw = oracle.tanh_net(w, "critic", oracle.standardise(w, "actor.normalizer", obs))[..., 0]
        return raw * w["returns.scale"] + w["returns.mean"]

    errors = b.reward + 0.9 * np.where(b.terminated, 0, value(b.next_obs)) - value(b.obs)
    advantage = np.zeros_like(errors)
    for start, env in np.ndindex(errors.shape):
        for t in range(start, 6):
            advantage[start, env] += (0.9 * 0.8) ** (t - start) * errors[t, env]
            if b.terminated[t, env] or b.truncated[t, env]:
                break

    rollout = agent.rollout(window)
    for found, raw in [(rollout.advantage, advantage), (rollout.value_target, advantage + value(b.obs))]:
        np.testing.assert_allclose(found, ((raw - raw.mean()) / raw.std()).ravel(), atol=1e-5)
    expected = oracle.squashed_log_prob(*oracle.gaussian(w, b.obs), b.action)
    np.testing.assert_allclose(rollout.log_prob, expected.ravel(), rtol=1e-4)


@pytest.mark.parametrize("discrete", [False, True])
def test_losses_and_gradients_match_numpy(discrete):
    agent, rng = make_agent(discrete), np.random.default_rng(0)
    w, obs = oracle.as_float64(agent), rng.normal(size=(16, 3))
    action = np.eye(2)[rng.integers(2, size=16)] if discrete else rng.uniform(-0.9, 0.9, (16, 2))

    def log_prob_and_entropy(w):
        if not discrete:
            mean, std = oracle.gaussian(w, obs)
            return oracle.squashed_log_prob(mean, std, action), norm.entropy(mean, std).sum(-1)
        logs = log_softmax(
            oracle.tanh_net(w, "actor.net", oracle.standardise(w, "actor.normalizer", obs)), -1
        )
        return logs[np.arange(16), action.argmax(-1)], -(np.exp(logs) * logs).sum(-1)

    # Ratios on both sides of the clip range.
    old = log_prob_and_entropy(w)[0] + np.linspace(-0.6, 0.6, 16)
    advantage, target = rng.normal(size=(2, 16))
    rollout = Rollout(*(torch.tensor(x, dtype=torch.float32) for x in (obs, action, old, advantage, target)))

    def actor_reference(w):
        log_prob, entropy = log_prob_and_entropy(w)
        ratio = np.exp(log_prob - old)
        bounded = np.where(advantage > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8))
        return -(bounded * advantage).mean() - 0.1 * entropy.mean()

    def critic_reference(w):
        value = oracle.tanh_net(w, "critic", oracle.standardise(w, "actor.normalizer", obs))[:, 0]
        return ((value - target) ** 2).mean()

    oracle.assert_matches(agent.actor_loss(rollout)[0], actor_reference, agent, w, "actor.")
    oracle.assert_matches(agent.critic_loss(rollout), critic_reference, agent, w, "critic.")

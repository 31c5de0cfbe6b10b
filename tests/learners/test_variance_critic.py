import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.stats import zscore

import irl
from irl.agents.ppo import VariancePPO
from irl.config.agents import PPOConfig
from irl.config.default import PolicyConfig
from irl.nets.actor import Actor
from irl.runs.setup import set_up_expert
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, box_spaces, tiny_expert

ON = {"agent": "ppo", "ppo": {"variance_critic": True}}


class Chain(gym.Env):
    """Three steps, each of which pays 1 plus noise, whatever the action."""

    observation_space, action_space = Discrete(3), Box(-1, 1, (1,))
    deviations = np.array([3.0, 2.0, 1.5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        reward = self.np_random.normal(1, self.deviations[self.state])
        self.state += 1
        return self.state % 3, reward, self.state == 3, False, {}


def test_its_targets_and_loss_match_numpy():
    actor = Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))
    agent = oracle.scramble(VariancePPO(actor, PPOConfig(critic_hidden=(4,), gae_lambda=0.8), 0.9))
    window = oracle.random_batch(np.random.default_rng(0), (6, 2), 3, 2)
    w, b = oracle.as_float64(agent), oracle.numpy_batch(window)

    def moments(w, obs):
        out = oracle.tanh_net(w, "critic", oracle.standardise(w, "actor.normalizer", obs))
        return out[..., 0], np.logaddexp(0, out[..., 1])

    scale, goes_on = w["returns.scale"], 1 - b.terminated
    (value, variance), (later, later_variance) = (
        (mean * scale + w["returns.mean"], spread * scale**2)
        for mean, spread in (moments(w, b.obs), moments(w, b.next_obs))
    )
    errors = b.reward + 0.9 * goes_on * later - value
    advantage = oracle.discounted_sums(errors, b, 0.9 * 0.8)
    surprises = errors**2 + 0.81 * goes_on * later_variance - variance
    wanted = (variance + oracle.discounted_sums(surprises, b, 0.81 * 0.8)) / np.var(value + advantage)
    returns = zscore(value + advantage, axis=None)

    with torch.no_grad():
        rollout = agent.targets(
            window, window.reward, *map(agent.standardised_value, (window.obs, window.next_obs))
        )
    scaled = advantage / np.sqrt(variance + 0.1 * variance.mean())
    np.testing.assert_allclose(rollout.advantage, zscore(scaled, axis=None), atol=1e-4)
    np.testing.assert_allclose(rollout.value_target, np.stack([returns, wanted], axis=-1), atol=1e-4)

    def loss(changed):
        mean, spread = moments(changed, b.obs)
        return np.mean((mean - returns) ** 2 + moments(w, b.obs)[1] * (np.log(spread) + wanted / spread) / 2)

    oracle.assert_matches(agent.critic_loss(rollout), loss, agent, w, "critic.")


@pytest.mark.learning
def test_it_recovers_the_variance_of_a_chain(seed):
    trainer = set_up_expert(
        Chain, ON | {"steps": 10_240, "gamma": 0.9, "seed": seed, "compile": "never"}
    ).build()
    list(trainer.rounds())
    agent = trainer.modules["agent"]
    found = agent.moments(torch.eye(3))[1].detach() * agent.returns.scale**2
    truth = [9 + 0.81 * 4 + 0.81**2 * 2.25, 4 + 0.81 * 2.25, 2.25]
    np.testing.assert_allclose(found, truth, rtol=0.3)


def test_it_resumes_exactly(tmp_path):
    assert_resumes_exactly(irl.train_expert, tmp_path, env="CartPole-v1", **tiny_expert(**ON))


def test_it_refuses_a_recurrent_policy(tmp_path):
    with pytest.raises(irl.InputError, match="variance_critic has no recurrent state"):
        irl.train_expert("CartPole-v1", out=tmp_path, **tiny_expert(**ON, policy={"memory": 3}))

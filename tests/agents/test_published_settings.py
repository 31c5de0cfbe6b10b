"""The settings that only the papers' configurations turn on."""

import numpy as np
import pytest
import torch

import irl
from irl.agents.ppo import PPO
from irl.agents.sac import SAC
from irl.agents.td3 import TD3
from irl.config.agents import ExplorationConfig, PPOConfig, TD3Config
from irl.config.default import PolicyConfig, RewardConfig, SACConfig
from irl.core.optim import scheduled
from irl.nets.actor import Actor
from irl.nets.exploring import Exploring
from irl.rewards.network import RewardNet
from irl.runs.setup import set_up_imitation
from tests.support import oracle
from tests.support.runs import NO_CLONING, box_spaces, tiny

BATCH = oracle.random_batch(np.random.default_rng(0), (12,), 3, 2)
NOISE, LR = torch.randn(12, 2, generator=torch.Generator().manual_seed(1)), torch.tensor(0.01)


def built(kind, *arguments):
    return oracle.scramble(
        kind(Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh")), *arguments)
    )


def trainer_for(demos, **settings):
    return set_up_imitation(demos, None, tiny(**NO_CLONING, **settings)).build()


def test_a_critic_without_norm_is_a_plain_relu_network():
    agent = built(SAC, SACConfig(critic_hidden=(5,), critic_norm=False, critic_scale=1))
    w, x = oracle.as_float64(agent), torch.cat([BATCH.obs, BATCH.action], -1)
    hidden = np.maximum(x.numpy() @ w["critics.0.0.weight"] + w["critics.0.0.bias"], 0)
    expected = hidden @ w["critics.1.weight"] + w["critics.1.bias"]
    np.testing.assert_allclose(agent.critics(x).detach(), expected, atol=1e-5)


def test_a_fixed_temperature_stays_while_the_actor_learns():
    agent = SAC(
        Actor(box_spaces(), PolicyConfig()), SACConfig(initial_temperature=2, learn_temperature=False)
    )
    before = agent.actor.log_std.clone()
    assert agent.update_actor(BATCH.obs, NOISE, LR)["temperature"] == pytest.approx(2)
    assert (agent.actor.log_std != before).all()


def test_td3_clips_the_actors_gradient():
    agent = built(TD3, TD3Config(critic_hidden=(5,), max_grad_norm=1e-3))
    agent.update_actor(BATCH.obs, NOISE, LR)
    # Adam's first moment is a tenth of the first gradient.
    assert agent.actor_optimizer.mean.norm() == pytest.approx(1e-4, rel=1e-2)


EVERY_STEP = {"burst_steps": 1, "updates_per_step": 1}


def test_the_actor_has_a_rate_of_its_own(line_demos):
    rates = {"lr": 0.01, "actor_lr": 0.001, "actor_lr_schedule": "linear", "lr_schedule": "constant"}
    trainer = trainer_for(line_demos, agent="td3", steps=21, td3=rates | EVERY_STEP)
    before = oracle.as_float64(agent := trainer.modules["agent"])
    list(trainer.rounds())
    # Adam's first step is as long as its rate. This one begins at step 20 of 21.
    for name, rate in [("critics.1.bias", 0.01), ("actor.net.1.bias", 0.001 / 21)]:
        assert np.abs(oracle.as_float64(agent)[name] - before[name]).max() == pytest.approx(rate, rel=1e-2)


def test_the_step_schedule_halves_every_hundred_thousand_steps():
    assert [scheduled(8, "step", step, 10**6) for step in (0, 99_999, 100_000, 350_000)] == [8, 8, 4, 1]


def test_dqn_copies_its_target_once_in_a_period():
    dqn = {"tau": 0, "target_period": 3} | EVERY_STEP
    trainer = trainer_for(
        irl.record("CartPole-v1", episodes=1), agent="dqn", steps=27, dqn=dqn, overlap=False
    )
    agent = trainer.modules["agent"]
    pairs = [(agent.target_actor.net, agent.actor.net), (agent.target_value, agent.value)]
    copied = [
        steps.stop
        for steps in trainer.rounds()
        if steps.stop > 20 and all(torch.equal(old[-1].weight, new[-1].weight) for old, new in pairs)
    ]
    assert copied == [23, 26]


@pytest.mark.parametrize(("step", "std"), [(9, 3**-0.5), (10, 0)])
def test_the_first_actions_are_uniform(step, std):
    class Still:
        def act(self, obs, carry, rng):
            return np.zeros_like(obs), carry

    config, obs = ExplorationConfig(std=0, random_share=0, uniform_steps=10), np.zeros((5000, 1))
    policy = Exploring(Still(), box_spaces(1, 1), config, lambda: step, sample=False)
    assert policy.act(obs, obs, np.random.default_rng(0))[0].std() == pytest.approx(std, abs=0.02)


def test_ppos_temperature_takes_log_pi_from_the_reward():
    agent = built(PPO, PPOConfig(critic_hidden=(4,), temperature=0.7), 0.0)
    window = oracle.random_batch(np.random.default_rng(0), (6, 2), 3, 2)
    w, b = oracle.as_float64(agent), oracle.numpy_batch(window)
    # With no discount, the value's target is the reward.
    reward = b.reward - 0.7 * oracle.squashed_log_prob(*oracle.gaussian(w, b.obs), b.action)
    found = agent.returns.restore(agent.rollout(window).value_target)
    np.testing.assert_allclose(found, reward.ravel(), rtol=1e-4, atol=1e-4)


def test_the_discriminator_draws_from_the_kept_rollouts(line_demos):
    trainer = trainer_for(line_demos, agent="ppo", steps=96, ppo={"kept_rollouts": 3})
    list(trainer.rounds())
    drawn = trainer.context.replay.draw(2000, np.random.default_rng(0))
    assert set(drawn) == set(range(96 - 3 * 24, 96))


def test_a_linear_reward_keeps_a_deep_potential():
    config = RewardConfig(network="linear", inputs="state", shaped=True, hidden=(4,), absorbing=False)
    net = oracle.scramble(RewardNet(box_spaces(), config, 0.9))
    w, b = oracle.as_float64(net), oracle.numpy_batch(BATCH)
    state, after = (oracle.standardise(w, "normalizer", obs) for obs in (b.obs, b.next_obs))
    value, next_value = (oracle.tanh_net(w, "potential", x)[:, 0] for x in (state, after))
    expected = state @ w["g.0.weight"][0] + w["g.0.bias"] + 0.9 * (1 - b.terminated) * next_value - value
    np.testing.assert_allclose(net.f(net.features(BATCH), BATCH.terminated).detach(), expected, atol=1e-4)

import numpy as np
import pytest
import torch

from irl.agents.ppo import RecurrentPPO, gae
from irl.config.agents import PPOConfig
from irl.config.default import PolicyConfig
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces

STEPS, ENVS, SIZE = 7, 2, 3


def gru(w, prefix, obs, state):
    x = np.tanh(
        oracle.standardise(w, "actor.normalizer", obs) @ w[f"{prefix}.stem.0.weight"].T
        + w[f"{prefix}.stem.0.bias"]
    )
    new, old = (
        np.split(value @ w[f"{prefix}.cell.weight_{side}"].T + w[f"{prefix}.cell.bias_{side}"], 3, axis=-1)
        for value, side in ((x, "ih"), (state, "hh"))
    )
    reset, keep = (1 / (1 + np.exp(-new[gate] - old[gate])) for gate in (0, 1))
    return (1 - keep) * np.tanh(new[2] + reset * old[2]) + keep * state


def states(w, prefix, b):
    state, found = np.zeros((ENVS, SIZE)), []
    for obs, terminated, truncated in zip(b.obs, b.terminated, b.truncated, strict=True):
        found.append(gru(w, prefix, obs, state))
        state = np.where((terminated + truncated > 0)[:, None], 0, found[-1])
    return np.array(found)


def log_prob(w, b):
    mean = oracle.tanh_net(w, "actor.net", states(w, "actor.memory", b))
    return oracle.squashed_log_prob(mean, np.exp(w["actor.log_std"]), b.action)


def built(sequence_steps):
    policy = PolicyConfig(hidden=(4,), activation="tanh", state_dependent_std=False, memory=SIZE)
    config = PPOConfig(critic_hidden=(4,), n_envs=ENVS, sequence_steps=sequence_steps)
    window = oracle.random_batch(np.random.default_rng(1), (STEPS, ENVS), 3, 2)
    window = window._replace(terminated=window.terminated * window.truncated.roll(1, 0))
    return oracle.scramble(RecurrentPPO(Actor(box_spaces(), policy), config, 0.9)), window


def test_both_losses_reach_back_through_the_memory_and_stop_at_an_episodes_end():
    agent, window = built(sequence_steps=STEPS)
    w, b = oracle.as_float64(agent), oracle.numpy_batch(window)
    rollout = agent.rollout(window)

    def value(w, state):
        return oracle.tanh_net(w, "critic", state)[..., 0]

    held = states(w, "critic_memory", b)
    both = (value(w, state) for state in (held, gru(w, "critic_memory", b.next_obs, held)))
    values = [torch.tensor(v * w["returns.scale"] + w["returns.mean"]) for v in both]
    advantage = gae(window, *values, 0.9, 0.95).numpy()
    advantage = (advantage - advantage.mean()) / advantage.std()
    acted, target = log_prob(w, b), rollout.value_target.T.numpy()

    def actor_loss(w):  # shifted, since at the weights that acted its value is zero
        return -(np.exp(log_prob(w, b) - acted) * advantage).mean() + 1

    def critic_loss(w):
        return ((value(w, states(w, "critic_memory", b)) - target) ** 2).mean()

    oracle.assert_matches(agent.actor_loss(rollout)[0] + 1, actor_loss, agent, w, "actor.")
    oracle.assert_matches(agent.critic_loss(rollout), critic_loss, agent, w, "critic")


@pytest.mark.parametrize("cut", [2, 4])
def test_states_carry_over_between_sequences_and_rollouts(cut):
    agent, window = built(sequence_steps=2)
    expected = log_prob(oracle.as_float64(agent), oracle.numpy_batch(window))
    for steps in (slice(cut), slice(cut, None)):
        rollout = agent.rollout(type(window)(*(field[steps] for field in window)))
        again = agent.policy(rollout.obs).log_prob(rollout.action).detach()
        np.testing.assert_allclose(again, rollout.log_prob, atol=1e-4)
        nearest = np.abs(expected[steps].ravel()[:, None] - again.numpy().ravel()).min(1)
        assert nearest.max() < 1e-4, "every step is in some sequence"

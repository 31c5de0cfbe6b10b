import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy import stats

import irl
from irl.agents.sac import SAC, SACAgent
from irl.config.default import PolicyConfig, SACConfig
from irl.config.presets import PLAIN_SAC
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces, tiny

GAMMA = 0.9


@pytest.fixture
def agent():
    actor = Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))
    return oracle.scramble(
        SAC(actor, SACConfig(critic_hidden=(5,), tau=0.25, target_entropy=-1.5, **PLAIN_SAC["sac"]))
    )


@pytest.fixture
def batch():
    return oracle.random_batch(np.random.default_rng(0), (12,), 3, 2)


@pytest.fixture
def noise():
    return torch.randn(2, 12, 2, generator=torch.Generator().manual_seed(1))


def q_values(w, prefix, obs, action):
    x = np.concatenate([oracle.standardise(w, "actor.normalizer", obs), action], axis=-1)
    return oracle.ensemble(w, prefix, x)[..., 0]


def soft_value(w, prefix, obs, noise):
    mean, std = oracle.gaussian(w, obs)
    action = np.tanh(mean + std * noise.double().numpy())
    log_prob = oracle.squashed_log_prob(mean, std, action)
    return q_values(w, prefix, obs, action).min(0) - np.exp(w["temperature.log_value"]) * log_prob, log_prob


def test_critic_loss_and_gradients_match_numpy(agent, batch, noise):
    b = oracle.numpy_batch(batch)
    assert (b.truncated > b.terminated).any()  # time limits, which must bootstrap

    def reference(w):
        next_value, _ = soft_value(w, "target_critics", b.next_obs, noise[0])
        target = b.reward + GAMMA * np.where(b.terminated, 0, next_value)
        return ((q_values(w, "critics", b.obs, b.action) - target) ** 2).mean()

    oracle.assert_matches(
        agent.critic_loss(oracle.one_step(batch, GAMMA), noise[0])[0],
        reference,
        agent,
        oracle.as_float64(agent),
        "critics",
    )


def test_scaled_critics_without_the_entropy_backup_match_numpy(batch, noise):
    actor = Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))
    agent = oracle.scramble(
        SAC(actor, SACConfig(critic_hidden=(5,), critic_scale=3, backup_entropy=False, centering=False))
    )
    b = oracle.numpy_batch(batch)

    def reference(w):
        mean, std = oracle.gaussian(w, b.next_obs)
        next_action = np.tanh(mean + std * noise[0].double().numpy())
        next_value = 3 * q_values(w, "target_critics", b.next_obs, next_action).min(0)
        target = b.reward + GAMMA * np.where(b.terminated, 0, next_value)
        return ((3 * q_values(w, "critics", b.obs, b.action) - target) ** 2).mean()

    loss, _ = agent.critic_loss(oracle.one_step(batch, GAMMA), noise[0])
    oracle.assert_matches(loss, reference, agent, oracle.as_float64(agent), "critics")


def test_actor_and_temperature_losses_and_gradients_match_numpy(agent, batch, noise):
    w, obs = oracle.as_float64(agent), batch.obs.double().numpy()
    loss, entropy = agent.actor_loss(batch.obs, noise[1])
    oracle.assert_matches(
        loss, lambda w: -soft_value(w, "critics", obs, noise[1])[0].mean(), agent, w, "actor."
    )

    log_prob = soft_value(w, "critics", obs, noise[1])[1]
    oracle.assert_matches(
        agent.temperature.loss(batch.obs, entropy, agent.target_entropy),
        lambda w: -(w["temperature.log_value"] * (log_prob - 3)).mean(),
        agent,
        w,
        "temperature",
    )


def test_a_gaussian_prior_takes_the_place_of_the_uniform_one(agent, batch, noise):
    w, obs = oracle.as_float64(agent), batch.obs.double().numpy()
    gentle = SAC(agent.actor, replace(agent.config, prior_std=0.3))
    gentle.load_state_dict(agent.state_dict())

    def reference(w):
        mean, std = oracle.gaussian(w, obs)
        action = np.tanh(mean + std * noise[1].double().numpy())
        log_ratio = (stats.norm(0, 0.3).logpdf(action) - stats.uniform(-1, 2).logpdf(action)).sum(-1)
        bonus = np.exp(w["temperature.log_value"]) * log_ratio
        return -(soft_value(w, "critics", obs, noise[1])[0] + bonus).mean()

    oracle.assert_matches(gentle.actor_loss(batch.obs, noise[1])[0], reference, gentle, w, "actor.")


def test_an_update_moves_every_part_and_the_targets_by_tau(agent, batch, noise):
    before = oracle.as_float64(agent)
    agent.update_critics(oracle.one_step(batch, GAMMA), noise[0], torch.tensor(0.01))
    agent.update_actor(batch.obs, noise[1], torch.tensor(0.01))
    after = oracle.as_float64(agent)
    for name in ("actor.net.1.weight", "critics.1.weight", "temperature.log_value"):
        assert np.abs(after[name] - before[name]).max() == pytest.approx(0.01, rel=1e-3)
    expected = 0.75 * before["target_critics.1.weight"] + 0.25 * after["critics.1.weight"]
    np.testing.assert_allclose(after["target_critics.1.weight"], expected, atol=1e-6)


def test_a_clone_explores_less_where_the_demos_hardly_use_an_action(tmp_path, trainers):
    def noise(grip):
        demos = irl.record(lambda obs: grip * np.sign(obs[2:]), "Pendulum-v1", episodes=2)
        irl.train(demos, out=tmp_path / str(grip), **tiny(steps=0))
        explorer = SACAgent().explorer(trainers[-1].context, [])
        (drawn,), _ = explorer._noise((2000,), np.zeros((2000, 0)), np.random.default_rng(0))
        return drawn.std()

    assert noise(2) == pytest.approx(1, abs=0.05)
    assert noise(0.1) == pytest.approx(0.05, abs=0.01)  # the bounds are at 2

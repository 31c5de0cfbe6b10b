"""MARWIL's and IQL's losses, against NumPy."""

import numpy as np
import pytest
import torch

from irl.cloning.offline import Backup
from irl.cloning.prior import NO_NOISE
from irl.config.default import PolicyConfig
from irl.config.methods import IQLConfig, MARWILConfig
from irl.methods.iql import ImplicitQLearning
from irl.methods.marwil import MonteCarloAdvantages
from irl.nets.actor import Actor
from tests.support import oracle
from tests.support.runs import box_spaces

GAMMA, SCALE = 0.9, 0.5
BATCH = oracle.random_batch(np.random.default_rng(0), (16,), 3, 2)
ROWS = oracle.numpy_batch(BATCH)


def scrambled(algorithm, config):
    actor = Actor(box_spaces(), PolicyConfig(hidden=(4,), activation="tanh"))
    module = oracle.scramble(algorithm(actor, config, Backup(GAMMA, SCALE)))
    return module, oracle.as_float64(module)


def values(w, prefix, obs, *action):
    """Each member's, for one SiLU layer."""
    x = np.hstack([oracle.standardise(w, "actor.normalizer", obs), *action])
    hidden = x @ w[f"{prefix}.0.0.weight"] + w[f"{prefix}.0.0.bias"]
    return (hidden / (1 + np.exp(-hidden)) @ w[f"{prefix}.1.weight"] + w[f"{prefix}.1.bias"])[..., 0]


def returns(w):
    return SCALE * ROWS.reward + GAMMA * (1 - ROWS.terminated) * values(w, "value", ROWS.next_obs)[0]


def test_iqls_value_fits_an_expectile_of_the_lesser_target_critic():
    iql, w = scrambled(ImplicitQLearning, IQLConfig(critic_hidden=(5,), expectile=0.8))
    iql.value[-1].bias.data += float(iql.value_loss(BATCH)[1].median())  # so that both signs occur
    w = oracle.as_float64(iql)

    def advantage(w):
        return values(w, "target_critics", ROWS.obs, ROWS.action).min(0) - values(w, "value", ROWS.obs)[0]

    def reference(w):
        return np.mean(abs(0.8 - (advantage(w) < 0)) * advantage(w) ** 2)

    loss, found = iql.value_loss(BATCH)
    oracle.assert_matches(loss, reference, iql, w, "value")
    np.testing.assert_allclose(found, advantage(w), atol=1e-5)


def test_iqls_critics_fit_the_return_that_ends_in_the_value():
    iql, w = scrambled(ImplicitQLearning, IQLConfig(critic_hidden=(5,)))
    target = returns(w)

    def reference(w):
        return np.mean((values(w, "critics", ROWS.obs, ROWS.action) - target) ** 2)

    oracle.assert_matches(iql.critic_loss(BATCH), reference, iql, w, ("critics", "value"))


def test_iqls_target_critics_follow_by_polyak_averaging():
    iql, before = scrambled(ImplicitQLearning, IQLConfig(critic_hidden=(5,), tau=0.25))
    iql.update(BATCH, NO_NOISE, torch.tensor(0.1))
    after = oracle.as_float64(iql)
    expected = 0.75 * before["target_critics.1.weight"] + 0.25 * after["critics.1.weight"]
    np.testing.assert_allclose(after["target_critics.1.weight"], expected, atol=1e-6)


def test_marwils_value_fits_the_return_and_sends_no_gradient_through_it():
    marwil, w = scrambled(MonteCarloAdvantages, MARWILConfig(critic_hidden=(5,)))
    target = returns(w)
    loss, advantage = marwil.value_loss(BATCH)
    oracle.assert_matches(
        loss, lambda w: np.mean((target - values(w, "value", ROWS.obs)[0]) ** 2), marwil, w, "value"
    )
    np.testing.assert_allclose(advantage, target - values(w, "value", ROWS.obs)[0], atol=1e-5)


@pytest.mark.parametrize("beta", [0, 3])
def test_the_actor_clones_by_bounded_exponential_weights(beta):
    marwil, w = scrambled(MonteCarloAdvantages, MARWILConfig(critic_hidden=(5,), beta=beta, max_weight=4))
    advantage = np.linspace(-3, 3, 16, dtype=np.float32)
    marwil.policy.mean_square.fill_(4)

    def reference(w):
        errors = np.mean((np.tanh(oracle.gaussian(w, ROWS.obs)[0]) - ROWS.action) ** 2, axis=1)
        return np.mean(np.minimum(np.exp(beta * advantage / 2), 4) * errors)

    loss, _ = marwil.policy.loss(BATCH, torch.from_numpy(advantage), NO_NOISE)
    oracle.assert_matches(loss, reference, marwil, w, "actor.net")

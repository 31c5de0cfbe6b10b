"""The distributions of the mixture and flow heads, and of actions with several parts."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, Tuple
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.nets import flows, heads
from irl.nets.acting import Deciding
from tests.support import oracle
from tests.support.runs import box_spaces

BATCH = oracle.random_batch(np.random.default_rng(0), (8,), 3, 2)
ROWS = oracle.numpy_batch(BATCH)


def scrambled(spaces=None, **config):
    actor = heads.new_actor(spaces or box_spaces(), PolicyConfig(hidden=(4,), activation="tanh", **config))
    return oracle.scramble(actor), oracle.as_float64(actor)


def outputs(w):
    return oracle.tanh_net(w, "net", oracle.standardise(w, "normalizer", ROWS.obs))


def mixture(w):
    logits, mean, spread = np.split(outputs(w).reshape(8, 3, 5), [1, 3], axis=-1)
    return softmax(logits[..., 0], -1), w["centres"] + mean, heads.LEAST_STD + np.logaddexp(0, spread)


def test_the_mixtures_loss_is_its_negative_log_likelihood():
    actor, w = scrambled(head="mixture", components=3)

    def reference(w):
        shares, mean, std = mixture(w)
        return -np.log((shares * norm.pdf(ROWS.action[:, None], mean, std).prod(-1)).sum(-1)).mean() / 2

    loss = actor.cloning_errors(BATCH.obs, BATCH.action, torch.empty(0)).mean()
    oracle.assert_matches(loss, reference, actor, w, "")


@torch.no_grad()
def test_the_mixture_acts_by_its_likeliest_component_and_samples_from_all():
    actor, w = scrambled(head="mixture", components=3)
    shares, mean, std = mixture(w)
    np.testing.assert_allclose(actor.act(BATCH.obs), mean[range(8), shares.argmax(1)].clip(-1, 1), atol=1e-5)
    samples = actor.act(BATCH.obs.expand(4000, 8, 3), actor.noise(np.random.default_rng(0), (4000, 8)))
    below_zero = (shares[..., None] * norm.cdf(0, mean, std)).sum(1)
    np.testing.assert_allclose((samples < 0).float().mean(0), below_zero, atol=0.04)


def velocity(w, x, t):
    inputs = np.hstack([outputs(w), x / flows.FLOW_STD, np.cos(np.pi * t * flows.TIME_FREQUENCIES)])
    return (oracle.tanh_net(w, "denoiser", inputs) - x) / (1 - t)


def test_the_flows_loss_is_the_weighted_error_of_its_velocity():
    actor, w = scrambled(head="flow")
    noise = actor.cloning_noise(np.random.default_rng(1), 8)
    start, t = flows.FLOW_STD * noise[:, :2].double().numpy(), noise[:, 2:].double().numpy()

    def reference(w):
        straight = ROWS.action - start
        return np.mean((1 - t) ** 2 * (velocity(w, start + t * straight, t) - straight) ** 2)

    oracle.assert_matches(
        actor.cloning_errors(BATCH.obs, BATCH.action, noise).mean(), reference, actor, w, ""
    )


@torch.no_grad()
def test_the_flow_acts_by_eulers_method():
    actor, w = scrambled(head="flow", flow_steps=4)
    noise = actor.noise(np.random.default_rng(1), (8,))
    x = flows.FLOW_STD * noise.numpy()
    for t in (0, 0.25, 0.5, 0.75):
        x = x + velocity(w, x, np.full((8, 1), t)) / 4
    np.testing.assert_allclose(actor.act(BATCH.obs, noise), x.clip(-1, 1), atol=1e-5)


def test_the_parts_of_an_action_are_independent():
    spaces = Spaces(Box(-9, 9, (3,)), Tuple([Discrete(3), Box(-1, 1, (2,)), MultiBinary(1)]))
    actor, w = scrambled(spaces, state_dependent_std=False)
    choice, bit = np.arange(8) % 3, np.arange(8) % 2
    action = torch.from_numpy(spaces.encode_action((choice, ROWS.action, bit[:, None])))

    def choices(w):
        out = outputs(w)
        return log_softmax(out[:, :3], 1)[range(8), choice] + log_softmax(out[:, 5:], 1)[range(8), bit]

    def log_prob(w):
        numbers = oracle.squashed_log_prob(outputs(w)[:, 3:5], np.exp(w["log_std"][3:5]), ROWS.action)
        return np.mean(choices(w) + numbers)

    def cloning_error(w):
        return np.mean(((np.tanh(outputs(w)[:, 3:5]) - ROWS.action) ** 2).sum(1) - choices(w)) / 4

    policy = actor(BATCH.obs)
    oracle.assert_matches(policy.log_prob(action).mean(), log_prob, actor, w, "")
    oracle.assert_matches(policy.cloning_error(action).mean(), cloning_error, actor, w, "net")


@torch.no_grad()
def test_a_chunk_is_played_out_before_the_next_is_predicted_from_the_latest_frames():
    actor, _ = scrambled(chunk=3, frames=2)
    deciding = Deciding(actor)
    state, played = torch.zeros(deciding.state_size), []
    for frame in BATCH.obs[:6]:
        action, state = deciding(frame, state).values()
        played.append(action)
    chunks = actor.act(BATCH.obs[torch.tensor([[0, 0], [2, 3]])].flatten(1))
    np.testing.assert_allclose(torch.cat(played), chunks.flatten(), atol=1e-6)

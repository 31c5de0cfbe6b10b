import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from hypothesis import given
from hypothesis import strategies as st

from irl.agents.sac import SAC
from irl.config.default import PolicyConfig, SACConfig
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from irl.nets.mixture import orthonormal
from irl.tasks.family import Tasks
from tests.support import oracle

SPACES = Spaces(Dict(observation=Box(-9, 9, (2,)), task=Tasks("abc")), Box(-1, 1, (1,)))
TASKS = np.arange(12) % 3
OBS = torch.tensor(np.hstack([np.random.default_rng(0).normal(size=(12, 2)), np.eye(3)[TASKS]])).float()


def agent_of(width=4, **policy):
    actor = Actor(SPACES, PolicyConfig(hidden=(5, width), activation="relu", **{"experts": 3} | policy))
    agent = oracle.scramble(SAC(actor, SACConfig(critic_hidden=(5, width), critic_scale=1)))
    actor.normalizer.observe(OBS)
    return agent


@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from([8, 64]), st.sampled_from([0, 1e-3, 1]))
def test_gram_schmidt_gives_the_orthonormal_basis_of_a_qr_decomposition(seed, count, width, apart):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=width) if apart else 0  # a large common part makes them nearly parallel
    vectors = (shared + (apart or 1) * rng.normal(size=(count, width))).astype(np.float32)
    basis = torch.stack(orthonormal(list(torch.tensor(vectors)))).numpy()
    np.testing.assert_allclose(basis @ basis.T, np.eye(count), atol=1e-4 if apart == 1e-3 else 1e-5)
    q, r = np.linalg.qr(vectors.T.astype(np.float64))
    np.testing.assert_allclose(basis, (q * np.sign(np.diag(r))).T, atol=1e-2 if apart == 1e-3 else 1e-4)


def test_the_experts_of_actor_and_critics_are_orthonormal_and_blind_to_the_task():
    agent = agent_of(width=64, trunk="orthogonal")
    state = agent.actor.normalizer(OBS)
    for trunk, rows in (agent.actor.net[0], state), (agent.critics[0], torch.cat([state, state[:, :1]], 1)):
        outputs = torch.stack(trunk.outputs(rows), -2)
        assert (outputs @ outputs.mT - torch.eye(3)).abs().max() < 1e-5
        rows[:, 2:5] = rows[:, 2:5].roll(1, 0)
        assert torch.equal(torch.stack(trunk.outputs(rows), -2), outputs)


@pytest.mark.parametrize("scale", [1, 0])
def test_gradients_stay_finite_when_experts_coincide(scale):
    agent = agent_of(trunk="orthogonal", experts=8, width=8)
    for network in agent.actor.net, agent.critics:
        for weight in network[0].experts.parameters():
            weight.detach().copy_(scale * weight[:1].clone().expand_as(weight))
    loss, _ = agent.actor_loss(OBS, torch.ones(12, 1))
    gradients = torch.autograd.grad(loss, [*agent.actor.parameters(), *agent.critics.parameters()])
    assert all(gradient.square().isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(("trunk", "heads"), [("shared", True), ("mixture", False), ("orthogonal", True)])
def test_the_critics_match_numpy(trunk, heads):
    critics = agent_of(trunk=trunk, task_heads=heads).critics
    x = np.hstack([OBS[:, :2], 2 * np.eye(3)[TASKS] - 1, np.linspace(-1, 1, 12)[:, None]])

    def reference(w):
        features = oracle.ensemble(w, "0.experts", x if trunk == "shared" else x * [1, 1, 0, 0, 0, 1])
        if trunk != "shared":
            experts = features.reshape(3, 2, 12, 4).transpose(1, 2, 3, 0)  # member, row, feature, expert
            if trunk == "orthogonal":
                q, r = np.linalg.qr(experts)
                experts = q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
            features = np.einsum("mbfe,mbe->mbf", experts, w["0.weights"][:, TASKS])
        centred = features - features.mean(-1, keepdims=True)
        hidden = np.maximum(centred / np.sqrt(features.var(-1, keepdims=True) + 1e-5), 0)
        every_head = hidden @ w["1.linear.weight"] + w["1.linear.bias"]
        return (every_head[:, np.arange(12), TASKS if heads else 0] ** 2).mean()

    loss = critics(torch.tensor(x).float()).square().mean()
    oracle.assert_matches(loss, reference, critics, oracle.as_float64(critics), "")


def test_each_task_has_a_temperature_that_only_its_own_rows_move():
    temperature = agent_of().temperature
    logarithms = temperature.log_value.detach().numpy()
    np.testing.assert_allclose(temperature(OBS), np.exp(logarithms)[TASKS], rtol=1e-6)
    entropy = torch.tensor([2.0, -1, -4])[TASKS]
    (slope,) = torch.autograd.grad(temperature.loss(OBS, entropy, target=-1), temperature.log_value)
    np.testing.assert_allclose(slope, [1, 0, -1], atol=1e-6)

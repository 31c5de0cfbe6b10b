import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.stats import rankdata

import irl
from irl.config.default import PolicyConfig
from irl.config.more import ARSConfig, ESConfig
from irl.more.search import ARS, ES
from irl.nets.actor import Actor
from irl.runs.setup import set_up_expert
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, box_spaces, learned_arrays, tiny, tiny_expert

AGENTS = "es", "ars"
SMALL = {agent: {"n_envs": 2, "directions": 2} for agent in AGENTS}
RETURNS = np.array([[1.0, 5.0], [9.0, 2.0], [2.0, 0.0], [3.0, 7.0]])


def stepped(kind, config):
    """The weights before and after a step, its gradient, and the directions behind it."""
    actor = Actor(box_spaces(), PolicyConfig(hidden=(), state_dependent_std=False))
    search, directions = oracle.scramble(kind(actor, config)), np.random.default_rng(0).normal(size=(4, 8))
    with torch.no_grad():
        before = search.weights().numpy()
        for direction, returns in zip(directions, RETURNS, strict=True):
            search.add(torch.tensor(direction), torch.tensor(returns), torch.tensor(0.1))
        return before, search.weights().numpy(), search.gradient().numpy(), directions


def test_es_climbs_centred_ranks_with_adam():
    before, after, gradient, directions = stepped(ES, ESConfig(directions=4, std=0.2, weight_decay=0.01))
    ranks = (rankdata(RETURNS).reshape(4, 2) - 1) / 7 - 0.5
    estimate = sum(up * each + down * -each for (up, down), each in zip(ranks, directions, strict=True)) / (
        8 * 0.2
    )
    np.testing.assert_allclose(gradient, estimate - 0.01 * after, atol=1e-6)
    np.testing.assert_allclose(after, before + 0.1 * np.sign(estimate - 0.01 * before), atol=1e-5)


def test_ars_steps_along_its_best_directions_in_deviations_of_their_returns():
    before, after, _, directions = stepped(ARS, ARSConfig(directions=4))
    step = 0.1 / (2 * np.std([9, 2, 3, 7])) * ((9 - 2) * directions[1] + (3 - 7) * directions[3])
    np.testing.assert_allclose(after, before + step, atol=1e-6)


def test_each_return_is_that_of_an_episode_with_its_own_weights():
    settings = {"agent": "ars", "steps": 100, "ars": {"n_envs": 2, "directions": 3}}
    trainer = set_up_expert("Homing-v0", settings).build()
    list(trainer.rounds())
    search, steps = trainer.learners[1].search, trainer.context.latest(100).unflatten(50, 2).unflatten(2, 25)
    np.testing.assert_allclose(search.returns[:2], steps.reward.sum(1).T, rtol=1e-5)
    for side, env in np.ndindex(2, 2):
        slope, bias = (search.weights() + (0.1, -0.1)[side] * search.directions[env]).detach()
        np.testing.assert_allclose(
            steps.action[side, :, env], (slope * steps.obs[side, :, env] + bias).tanh(), atol=1e-6
        )


@pytest.mark.parametrize("agent", AGENTS)
def test_it_resumes_exactly_as_the_generator(agent, tmp_path):
    demos = irl.record(lambda obs: -obs, "StayAlive-v0", env_kwargs={"max_episode_steps": 7}, episodes=3)
    assert_resumes_exactly(irl.train, tmp_path, demos=demos, **tiny(agent=agent, **{agent: SMALL[agent]}))


def test_a_team_is_told_that_it_needs_one_joint_policy(tmp_path):
    with pytest.raises(irl.InputError, match=r"policy\.agents must be joint"):
        irl.train_expert("pettingzoo:tests.support.teams", agent="es", out=tmp_path)


def test_workers_give_the_same_result(tmp_path):
    settings = tiny_expert(agent="ars", ars=SMALL["ars"], env_kwargs={"max_episode_steps": 7})
    here, there = (
        irl.train_expert("CartPole-v1", out=tmp_path / str(enabled), workers={"enabled": enabled}, **settings)
        for enabled in (False, True)
    )
    assert learned_arrays(here) == learned_arrays(there)


def test_it_refuses_a_vector_env(tmp_path):
    with pytest.raises(irl.InputError, match="es needs envs that it resets itself"):
        irl.train_expert(lambda: gym.make_vec("CartPole-v1", 2), agent="es", out=tmp_path)


@pytest.mark.learning
@pytest.mark.parametrize("agent", AGENTS)
def test_it_learns(agent, train_expert):
    run = train_expert("Homing-v0", agent=agent, steps=10_000, compile="never")
    assert run.metrics[-1]["eval_return"] > -10  # standing still gives -20

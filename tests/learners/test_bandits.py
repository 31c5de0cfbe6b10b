import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.stats import zscore

import irl
from irl.config.default import PolicyConfig
from irl.config.more import BanditConfig
from irl.core.spaces import Spaces
from irl.more.bandits import Arms
from irl.nets.actor import Actor
from irl.runs.setup import set_up_expert
from tests.support.runs import assert_resumes_exactly

AGENTS, ENV = ("linucb", "lints"), "irl/LinearBandit-v0"


def test_the_bounds_are_those_of_a_ridge_regression_for_each_arm():
    rng, actor = (
        np.random.default_rng(0),
        Actor(Spaces(Box(-1, 1, (2,)), Discrete(3)), PolicyConfig(hidden=())),
    )
    obs, pulled, reward = rng.normal(size=(20, 2)), rng.integers(2, size=20), rng.normal(3, 2, 20)
    arms = Arms(actor, BanditConfig(ridge=0.5, exploration=2))
    arms.fit(*(torch.tensor(each).float() for each in (obs, np.eye(3)[pulled], reward)))
    bounds = arms(torch.tensor([[0.3, -1.0]]), torch.ones(1, 3))["values"][0]

    x = np.array([0.3, -1, 1])
    for arm in range(3):  # the last was never pulled
        design = np.vstack([np.c_[obs, np.ones(20)][pulled == arm], np.sqrt(0.5) * np.eye(3)])
        weights = np.linalg.lstsq(design, np.r_[zscore(reward)[pulled == arm], 0, 0, 0], rcond=None)[0]
        width = np.linalg.norm(x @ np.linalg.pinv(design))
        assert bounds[arm].item() == pytest.approx(weights @ x + 2 * width, abs=1e-5)


@pytest.mark.learning
@pytest.mark.parametrize("agent", AGENTS)
def test_regret_grows_more_slowly_than_the_steps(agent, seed):
    trainer = set_up_expert(ENV, {"agent": agent, "steps": 1600, "seed": seed, "compile": "never"}).build()
    list(trainer.rounds())
    steps = trainer.context.latest(1600)
    means = steps.obs.numpy() @ gym.make(ENV).unwrapped.weights.T
    regret = np.cumsum(means.max(1) - (means * steps.action.numpy()).sum(1))
    assert regret[-1] < 4 * regret[199]  # in eight times the steps


@pytest.mark.parametrize("agent", AGENTS)
def test_it_resumes_exactly(agent, tmp_path):
    quick = {"steps": 96, "log": {"every": 24}, "eval": {"episodes": 2, "random_episodes": 2, "every": 1000}}
    assert_resumes_exactly(irl.train_expert, tmp_path, env=ENV, agent=agent, **quick)


@pytest.mark.parametrize(
    ("env", "need"),
    [("CartPole-v1", "needs episodes of one step"), ("Pendulum-v1", "needs discrete actions")],
)
def test_an_unfit_env_is_told_what_is_needed(env, need, tmp_path):
    with pytest.raises(irl.InputError, match=f"linucb .*{need}"):
        irl.train_expert(env, agent="linucb", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

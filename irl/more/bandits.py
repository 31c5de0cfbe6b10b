"""Linear contextual bandits, with a ridge regression for each arm.

LinUCB (Li et al., 2010) plays the arm with the highest upper confidence bound, and linear Thompson sampling
(LinTS; Agrawal and Goyal, 2013) the best of a draw from the posterior. The actor is the greedy policy.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.more import BanditConfig
from irl.config.schema import Config
from irl.context import Context
from irl.core.protocols import Metrics, Policy
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.interfaces import Agent, Collection, Learner, Signal
from irl.nets.actor import Actor

Deviations = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


class LinUCBAgent(Agent):
    keeps_statistics = True

    def collection(self, config: Config) -> Collection:
        return Collection(1, None, warmup=0, replay_size=config.steps)

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        _require_single_steps(context.env, str(context.config.agent))
        return [BanditLearner(context, signal)]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        learner = learners[0]
        assert isinstance(learner, BanditLearner)
        return Optimism(learner.arms, context, self.deviations)

    def deviations(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """How many of its posterior's deviations are added to each arm's mean."""
        return np.ones(shape, np.float32)


class LinTSAgent(LinUCBAgent):
    def deviations(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """In one context, a draw of an arm's weights is a draw of its value."""
        return rng.standard_normal(shape, np.float32)


class BanditLearner(Learner):
    """Refits to all of the replay, so that the reward and the observation statistics may change.

    It does so only as the data grow by a share, which keeps the order of the regret (Abbasi-Yadkori et al.,
    2011) and makes the cost linear in the steps.
    """

    name = "agent"

    def __init__(self, context: Context[Any], signal: Signal) -> None:
        assert signal.reward
        self.context, self.reward = context, signal.reward
        self.arms = Arms(context.actor, context.config.agent_settings)

    @torch.no_grad()
    def update(self, steps: range) -> Metrics:
        context, arms, fitted = self.context, self.arms, int(self.arms.fitted)
        if steps.stop < (1 + arms.config.refit_growth) * fitted:
            return {}
        batch = context.latest(steps.stop)
        if not context.expert_data:
            arms.actor.normalizer.observe(batch.obs[fitted:])
        return arms.fit(batch.obs, batch.action, self.reward(batch))


class Arms(nn.Module):
    """Each arm's posterior, whose mean is a row of the actor's one layer. Rewards are standardised."""

    covariance: Tensor  # [arms, D, D]
    fitted: Tensor  # to how many steps

    def __init__(self, actor: Actor, config: BanditConfig) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        prior = torch.eye(actor.obs_size + 1) / config.ridge
        self.register_buffer("covariance", prior.repeat(actor.action_size, 1, 1))
        self.register_buffer("fitted", torch.zeros((), dtype=torch.int64))

    def features(self, obs: Tensor) -> Tensor:
        return torch.cat([self.actor.normalizer(obs), torch.ones_like(obs[:, :1])], dim=-1)

    @torch.no_grad()
    def forward(self, obs: Tensor, deviations: Tensor) -> Metrics:
        x = self.features(obs)
        std = ((x @ self.covariance) * x).sum(-1).clamp(min=0).sqrt().T
        return {"values": self.actor.net(x[:, :-1]) + self.config.exploration * deviations * std}

    @torch.no_grad()
    def fit(self, obs: Tensor, action: Tensor, reward: Tensor) -> Metrics:
        x, y = self.features(obs).double(), reward.double()
        y = (y - y.mean()) / (y.std(correction=0) + 1e-8)
        pulls = [arm > 0 for arm in action.T]
        prior = self.config.ridge * torch.eye(x.shape[1]).to(x)
        covariance = torch.stack([prior + x[own].T @ x[own] for own in pulls]).inverse()
        mean = torch.stack([each @ (y[own] @ x[own]) for each, own in zip(covariance, pulls, strict=True)])
        layer = cast(nn.Linear, self.actor.net[-1])
        layer.weight.copy_(mean[:, :-1])
        layer.bias.copy_(mean[:, -1])
        self.covariance.copy_(covariance)
        self.fitted.fill_(len(obs))
        return {"loss": F.mse_loss((x @ mean.T * action).sum(-1), y)}


class Optimism:
    carry_size = 0

    def __init__(self, arms: Arms, context: Context[Any], deviations: Deviations) -> None:
        self.deviations, self.one_hot = deviations, np.eye(context.spaces.action_size, dtype=np.float32)
        calls = context.budget / context.replay.n_envs
        self._values = context.backend.compile_for_arrays(arms, "acting", calls)

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = len(obs), len(self.one_hot)
        deviations = np.zeros(shape, np.float32) if rng is None else self.deviations(rng, shape)
        return self.one_hot[self._values(obs, deviations)["values"].argmax(-1)], carry


def _require_single_steps(factory: EnvFactory, agent: str) -> None:
    if factory.time_limit == 1 or factory.driven or not factory.gate.open:  # a device cannot be tried out
        return
    with closing(factory.make()) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
    if not (terminated or truncated):
        raise InputError(
            f"{agent} is a bandit, and needs episodes of one step. Those of {factory.name} go on, so an "
            "action may matter later. Use --agent ppo or dqn."
        )

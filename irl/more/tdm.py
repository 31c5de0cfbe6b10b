"""Temporal difference models (TDM; Pong et al., 2018), trained as TD3 is.

The critic f(s, a, g, tau) predicts the goal that will be achieved tau steps after this one, by a policy that
aims to be at g then. For each dimension of the goal,

    Q(s, a, g, tau) = -|f - g|,  whose target is  -|s' - g|  if tau = 0, and otherwise  Q(s', a', g, tau - 1).

No reward is read, and a transition teaches any goal and any horizon, so both are drawn anew for each batch.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import flatdim
from torch import Tensor

from irl.agents.off_policy import ActorCriticLearner, clipped_double_q
from irl.agents.td3 import TD3, TD3Agent
from irl.cloning.prior import BCRegularizer
from irl.config.agents import TD3Config
from irl.config.schema import Config, ImitationConfig
from irl.context import Context
from irl.core.conditioning import with_condition, without_condition
from irl.core.protocols import Metrics, Policy
from irl.core.spaces import Spaces
from irl.interfaces import Learner, Method, Signal
from irl.nets.actor import Actor
from irl.replay.n_steps import NStepBatch


class TDMMethod(Method, TD3Agent):
    """It has no reward, and so is its own agent."""

    warm_starts = False
    keeps_statistics = True

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal(lambda batch: torch.zeros_like(batch.reward))

    def actor_spaces(self, config: Config, env: Spaces) -> Spaces:
        return with_condition(env, 1)

    def learner(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> Learner:
        return TDMLearner(context, signal, regularizer)

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        learner = learners[0]
        assert isinstance(learner, TDMLearner)
        return CountingDown(super().explorer(context, learners), learner.countdown)


@dataclasses.dataclass(frozen=True)
class Countdown:
    """The horizon falls to 0 and starts again, in step with the episode, whose last action has tau = 0."""

    horizon: int
    time_limit: int

    def at(self, step: np.ndarray) -> np.ndarray:
        """As the networks take it: a share of the longest."""
        return ((self.time_limit - 1 - step) % self.horizon / self.horizon).astype(np.float32)


class CountingDown:
    """Shows a policy the horizon. The carry is the episode's step, and then that policy's own."""

    def __init__(self, policy: Policy, countdown: Countdown) -> None:
        self.policy, self.countdown, self.carry_size = policy, countdown, 1 + policy.carry_size

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        step = carry[:, :1]
        actions, rest = self.policy.act(np.hstack([obs, self.countdown.at(step)]), carry[:, 1:], rng)
        return actions, np.hstack([step + 1, rest])


class TDMLearner(ActorCriticLearner):
    """The sampler relabels the goals by hindsight, and then adds the horizons."""

    policy_kind = "horizon"

    def __init__(self, context: Context[ImitationConfig], signal: Signal, regularizer: BCRegularizer) -> None:
        super().__init__(TDM(context.actor, context.config.td3), context, signal, regularizer)
        limit = context.env.time_limit
        self.countdown = Countdown(min(context.config.tdm.horizon, limit), limit)
        self.sampler = dataclasses.replace(self.sampler, augment=self.with_horizons)

    def with_horizons(self, rows: Tensor) -> Tensor:
        """A transition whose horizon has run out is terminal."""
        batch, horizon = self.context.unpack(rows), self.countdown.horizon
        tau = torch.from_numpy(self.context.rng.integers(horizon, size=(*batch.reward.shape, 1))).to(rows)
        return batch._replace(
            obs=torch.cat([batch.obs, tau / horizon], dim=-1),
            next_obs=torch.cat([batch.next_obs, (tau - 1) / horizon], dim=-1),
            terminated=batch.terminated.masked_fill(tau[..., 0] == 0, 1),
        ).pack()

    def update(self, steps: range) -> Metrics:
        self.context.actor.normalizer.observe(F.pad(self.context.latest(len(steps)).obs, (0, 1)))
        return super().update(steps)


class TDM(TD3):
    """Distances are in deviations of the achieved goal, so that the env's units do not matter."""

    def __init__(self, actor: Actor, config: TD3Config) -> None:
        goals = without_condition(actor.spaces).goals
        assert goals
        self.achieved, self.desired = (part.columns for part in goals)
        sizes = [*config.critic_hidden, flatdim(goals[0].space)]
        critics = actor.new_ensemble(config.critics, sizes, actor.action_size, config.critic_norm)
        super().__init__(actor, config, critics)

    def gap(self, obs: Tensor) -> Tensor:
        """From the desired goal to the achieved one, [B, goal]."""
        return (obs[:, self.achieved] - obs[:, self.desired]) / self.actor.normalizer.scale[self.achieved]

    def q_values(self, critics: torch.nn.Module, obs: Tensor, action: Tensor) -> Tensor:
        """[members, B, goal]. The critics predict how far the achieved goal will move."""
        return -(self.gap(obs) + critics(torch.cat([self.actor.normalizer(obs), action], dim=-1))).abs()

    def critic_loss(
        self, batch: NStepBatch, noise: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            later = self.q_values(self.target_critics, batch.next_obs, self.next_action(batch, noise))
            now = -self.gap(batch.next_obs).abs()
            target = torch.where(batch.stopping[:, None] > 0, now, clipped_double_q(later))
        loss = (self.q_values(self.critics, batch.obs, batch.action) - target).square().mean()
        return loss, {"critic_loss": loss.detach()}

    def value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.q_values(self.critics, obs, action)[0].sum(-1)

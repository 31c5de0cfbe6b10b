"""Soft actor-critic (Haarnoja et al., 2018), for either kind of action."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from irl.agents.off_policy import (
    ActorCriticLearner,
    OffPolicyAgent,
    clipped_double_q,
    new_critics,
    q_values,
    td_loss,
)
from irl.cloning.prior import BCRegularizer
from irl.config import default
from irl.config.default import SACConfig
from irl.context import Context
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Metrics, Policy
from irl.interfaces import Learner, Signal, sampling_actor
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.correcting import Corrected
from irl.nets.distributions import Categorical, Distribution, SquashedGaussian
from irl.replay.n_steps import NStepBatch


class SACAgent(OffPolicyAgent):
    def learner(
        self, context: Context[Any], signal: Signal, regularizer: BCRegularizer, name: str = "agent"
    ) -> Learner:
        sac = SAC(regularizer.actor, context.config.agent_settings)
        return ActorCriticLearner(sac, context, signal, regularizer, name)

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        own = context.config.agent_settings
        if not context.spaces.continuous:
            return sampling_actor(context, own.calm_share)
        return sampling_actor(context, own.calm_share, own.noise_correlation, _noise_scale(context))


def _noise_scale(context: Context[Any]) -> np.ndarray | None:
    """Noise that is larger than all that the demos do with an action would undo what the clone can do."""
    coding = context.spaces.coding
    if not (context.cloning and coding.reach):
        return None
    share = np.subtract(coding.reach.high, coding.reach.low) / (2 * coding.scale)
    is_narrow = (share > 0) & (share < default.NARROW_ACTION)  # a constant says nothing of its scale
    return np.where(is_narrow, share, 1).astype(np.float32)


class SAC(nn.Module):
    """`noise` is what the actor's distribution samples with, [B, action_size]."""

    def __init__(self, actor: Actor, config: SACConfig) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        size = actor.spaces.action_size
        if actor.spaces.discrete:
            self.target_entropy = config.discrete_entropy * math.log(size)
        else:
            self.target_entropy = config.target_entropy * size
        self.critics = new_critics(actor, config)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        initial, task = config.initial_temperature, actor.spaces.task
        self.temperature = TaskTemperatures(initial, task.columns) if task else Temperature(initial)
        self.temperature.requires_grad_(config.learn_temperature)
        self.critic_optimizer = Adam(self.critics)
        self.actor_optimizer = Adam(self.actor, self.temperature)

    def value_and_entropy(
        self, critics: nn.Module, obs: Tensor, policy: Distribution, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """E[Q] under the policy, and its entropy. Both are exact for discrete actions."""
        if isinstance(policy, Categorical):
            q = (policy.log_probs.exp() * clipped_double_q(critics(self.actor.normalizer(obs)))).sum(-1)
            return q, policy.entropy()
        assert isinstance(policy, SquashedGaussian | Corrected)
        action, log_prob = policy.sample_with_log_prob(noise)
        if std := self.config.prior_std:
            # Entropy is relative to a uniform prior on [-1, 1]. This puts a Gaussian in its place.
            log_ratio = -0.5 * (action / std).square() - math.log(std * math.sqrt(math.pi / 2))
            log_prob = log_prob - log_ratio.sum(-1)
        return clipped_double_q(q_values(critics, self.actor, obs, action)), -log_prob

    def critic_loss(
        self, batch: NStepBatch, noise: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            obs = batch.next_obs
            value, entropy = self.value_and_entropy(self.target_critics, obs, self.actor(obs), noise)
            # A narrow policy's entropy is negative, so this charges for each step alive, and favours a fall.
            if self.config.backup_entropy:
                value = value + self.temperature(obs) * entropy
        q = q_values(self.critics, self.actor, batch.obs, batch.action)
        return td_loss(q, value, batch, weights)

    def actor_loss(self, obs: Tensor, noise: Tensor, penalty: Penalty = no_penalty) -> tuple[Tensor, Tensor]:
        """The loss, and an estimate of the policy's entropy in each row."""
        policy = self.actor(obs)
        value, entropy = self.value_and_entropy(self.critics, obs, policy, noise)
        return -(value + self.temperature(obs) * entropy).mean() + penalty(obs, policy), entropy.detach()

    def update_critics(
        self, batch: NStepBatch, noise: Tensor, lr: Tensor, weights: Tensor | None = None
    ) -> Metrics:
        loss, metrics = self.critic_loss(batch, noise, weights)
        self.critic_optimizer.minimize(loss, lr)
        polyak_update(self.target_critics, self.critics, self.config.tau)
        return metrics

    def update_actor(self, obs: Tensor, noise: Tensor, lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        loss, entropy = self.actor_loss(obs, noise, penalty)
        self.actor_optimizer.minimize(loss + self.temperature.loss(obs, entropy, self.target_entropy), lr)
        temperature = self.temperature(obs).mean()
        return {"actor_loss": loss.detach(), "entropy": entropy.mean(), "temperature": temperature}


class Temperature(nn.Module):
    """The weight of the entropy, learned as its logarithm. The other losses see it as a constant."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.tensor(math.log(initial)))

    def forward(self, obs: Tensor) -> Tensor:
        return self.log_value.detach().exp()

    def loss(self, obs: Tensor, entropy: Tensor, target: float) -> Tensor:
        return self.log_value * (entropy.mean() - target)


class TaskTemperatures(nn.Module):
    """One for each task of a family, since their rewards differ in scale and in how soon they are found."""

    def __init__(self, initial: float, task_columns: slice) -> None:
        super().__init__()
        self.columns = task_columns
        self.log_value = nn.Parameter(torch.full([task_columns.stop - task_columns.start], math.log(initial)))

    def forward(self, obs: Tensor) -> Tensor:
        return (obs[:, self.columns] * self.log_value.detach().exp()).sum(-1)

    def loss(self, obs: Tensor, entropy: Tensor, target: float) -> Tensor:
        return ((obs[:, self.columns] * self.log_value).sum(-1) * (entropy - target)).mean()

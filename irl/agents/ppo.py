"""Proximal policy optimization (Schulman et al., 2017), with generalized advantage estimation."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from irl.config.agents import PPOConfig
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.distributions import Distribution
from irl.nets.normalizer import Normalizer


class Rollout(NamedTuple):
    """Transitions with the targets that stay fixed while PPO passes over them."""

    obs: Tensor
    action: Tensor
    log_prob: Tensor  # under the policy that acted
    advantage: Tensor  # standardised over the rollout
    value_target: Tensor  # in the critic's standardised units


class PPO(nn.Module):
    def __init__(self, actor: Actor, config: PPOConfig, gamma: float) -> None:
        super().__init__()
        self.actor, self.config, self.gamma = actor, config, gamma
        self.critic = actor.new_head(config.critic_hidden, 1)
        self.minibatch_size = config.batch_size  # in entries of a rollout
        # The critic predicts standardised returns, so one learning rate serves any scale of reward.
        self.returns = Normalizer(1)
        self.critic_optimizer = Adam(self.critic, max_grad_norm=config.max_grad_norm)
        self.actor_optimizer = Adam(self.actor, max_grad_norm=config.max_grad_norm)

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(obs)

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.critic(self.actor.normalizer(obs)).squeeze(-1)

    @torch.no_grad()
    def rollout(self, window: Batch) -> Rollout:
        """Targets for a [T, N] window that the current policy collected, flattened to [T * N]."""
        values = self.standardised_value(window.obs), self.standardised_value(window.next_obs)
        rollout = self.targets(window, self.actor(window.obs).log_prob(window.action), *values)
        return Rollout(*(field.flatten(0, 1) for field in rollout))

    def targets(self, window: Batch, log_prob: Tensor, value: Tensor, next_value: Tensor) -> Rollout:
        """The values are the critic's, standardised."""
        value, next_value = self.returns.restore(value), self.returns.restore(next_value)
        advantage = gae(window, value, next_value, self.gamma, self.config.gae_lambda)
        self.returns.observe(value + advantage)
        standardised = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        return Rollout(window.obs, window.action, log_prob, standardised, self.returns(value + advantage))

    def critic_loss(self, rollout: Rollout) -> Tensor:
        return (self.standardised_value(rollout.obs) - rollout.value_target).square().mean()

    def actor_loss(self, rollout: Rollout, penalty: Penalty = no_penalty) -> tuple[Tensor, Metrics]:
        distribution = self.policy(rollout.obs)
        log_ratio = distribution.log_prob(rollout.action) - rollout.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.config.clip_range, 1 + self.config.clip_range)
        surrogate = torch.minimum(ratio * rollout.advantage, clipped * rollout.advantage).mean()
        entropy = distribution.entropy().mean()
        diagnostics = {"entropy": entropy.detach(), "kl": (ratio - 1 - log_ratio).detach().mean()}
        loss = penalty(rollout.obs, distribution) - surrogate - self.config.entropy_weight * entropy
        return loss, diagnostics

    def update(self, rollout: Rollout, lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        """One step of each network on a minibatch."""
        critic_loss = self.critic_loss(rollout)
        self.critic_optimizer.minimize(critic_loss, lr)

        actor_loss, diagnostics = self.actor_loss(rollout, penalty)
        self.actor_optimizer.minimize(actor_loss, lr)
        return {"critic_loss": critic_loss.detach(), "actor_loss": actor_loss.detach(), **diagnostics}


def gae(window: Batch, value: Tensor, next_value: Tensor, gamma: float, lam: float) -> Tensor:
    """Advantages for a [T, N] window. A time limit cuts the sum, but bootstraps from the true successor."""
    advantage = window.reward + gamma * (1 - window.terminated) * next_value - value
    decay = gamma * lam * (1 - window.terminated) * (1 - window.truncated)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += decay[t] * advantage[t + 1]
    return advantage

"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

import copy
import math

import torch
from torch import Tensor, nn

from irl.config.schema import SACConfig
from irl.core.batch import Batch
from irl.core.optim import Adam, move_towards
from irl.core.protocols import Metrics
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.layers import ensemble_mlp

CRITICS = 2


class SAC(nn.Module):
    def __init__(self, actor: Actor, config: SACConfig, gamma: float) -> None:
        super().__init__()
        self.actor, self.config, self.gamma = actor, config, gamma
        spaces = actor.spaces
        self.target_entropy = config.target_entropy * spaces.action_size
        self.critics = ensemble_mlp(CRITICS, [spaces.obs_size + spaces.action_size, *config.critic_hidden, 1])
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.temperature = Temperature(config.initial_temperature)
        self.critic_optimizer = Adam(self.critics)
        self.actor_optimizer = Adam(self.actor, self.temperature)

    def q_values(self, critics: nn.Module, obs: Tensor, action: Tensor) -> Tensor:
        """Each critic's value, [CRITICS, B]."""
        inputs = torch.cat([self.actor.normalizer(obs), action], dim=-1)
        return critics(inputs.expand(CRITICS, -1, -1)).squeeze(-1)

    def critic_loss(self, batch: Batch, noise: Tensor) -> Tensor:
        with torch.no_grad():
            next_action, log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise)
            next_q = self.q_values(self.target_critics, batch.next_obs, next_action).amin(0)
            next_value = next_q - self.temperature() * log_prob
            # Only a true end stops the bootstrap: life goes on past a time limit.
            target = batch.reward + self.gamma * (1 - batch.terminated) * next_value
        return (self.q_values(self.critics, batch.obs, batch.action) - target).square().mean()

    def actor_loss(self, obs: Tensor, noise: Tensor, penalty: Penalty = no_penalty) -> tuple[Tensor, Tensor]:
        """The loss, and an estimate of the policy's entropy."""
        policy = self.actor(obs)
        action, log_prob = policy.sample_with_log_prob(noise)
        q = self.q_values(self.critics, obs, action).amin(0)
        return (self.temperature() * log_prob - q).mean() + penalty(obs, policy), -log_prob.detach().mean()

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        return self.temperature.log_value * (entropy - self.target_entropy)

    def update_critics(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        """`noise` is standard normal, [B, action_size]."""
        loss = self.critic_loss(batch, noise)
        self.critic_optimizer.minimize(loss, lr)
        move_towards(self.target_critics, self.critics, self.config.tau)
        return {"critic_loss": loss.detach()}

    def update_actor(self, obs: Tensor, noise: Tensor, lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        loss, entropy = self.actor_loss(obs, noise, penalty)
        self.actor_optimizer.minimize(loss + self.temperature_loss(entropy), lr)
        return {"actor_loss": loss.detach(), "entropy": entropy, "temperature": self.temperature()}


class Temperature(nn.Module):
    """The weight of the entropy, learned as its logarithm. The other losses see it as a constant."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.tensor(math.log(initial)))

    def forward(self) -> Tensor:
        return self.log_value.detach().exp()

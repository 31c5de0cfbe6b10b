"""DQN (Mnih et al., 2015), with double and soft Q-learning as settings."""

import copy

import torch
from torch import Tensor, nn

from irl.agents.critics import td_loss
from irl.config.agents import DQNConfig
from irl.core.batch import Batch
from irl.core.optim import Adam, move_towards
from irl.core.protocols import Metrics
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.distributions import Categorical


class DQN(nn.Module):
    """Q is a state's value plus an advantage, as in dueling networks.

    The actor's logits are that advantage, so it is cloned and saved like any other policy.
    """

    def __init__(self, actor: Actor, config: DQNConfig, gamma: float) -> None:
        super().__init__()
        self.actor, self.config, self.gamma = actor, config, gamma
        self.value = actor.new_ensemble(1, [*config.critic_hidden, 1])
        self.target_value = copy.deepcopy(self.value).requires_grad_(False)
        self.target_actor = actor.follower()
        self.optimizer = Adam(self.actor, self.value)

    def q_values(self, value: nn.Module, obs: Tensor, policy: Categorical) -> Tensor:
        """[B, actions]. The value is their maximum, or at a temperature their soft maximum."""
        logits, temperature = policy.log_probs, self.config.temperature
        advantage = temperature * logits if temperature else logits - logits.amax(-1, keepdim=True)
        return value(self.actor.normalizer(obs)).squeeze(0) + advantage

    @torch.no_grad()
    def next_value(self, obs: Tensor) -> Tensor:
        target = self.target_actor(obs)
        q = self.q_values(self.target_value, obs, target)
        chooser = self.actor(obs) if self.config.double else target
        if not self.config.temperature:
            return (chooser.mode() * q).sum(-1)
        return (chooser.log_probs.exp() * q).sum(-1) + self.config.temperature * chooser.entropy()

    def loss(
        self, batch: Batch, weights: Tensor | None = None, penalty: Penalty = no_penalty
    ) -> tuple[Tensor, Metrics]:
        policy = self.actor(batch.obs)
        q = (self.q_values(self.value, batch.obs, policy) * batch.action).sum(-1)
        loss, metrics = td_loss(q[None], self.next_value(batch.next_obs), batch, self.gamma, weights)
        return loss + penalty(batch.obs, policy), metrics

    def update(
        self, batch: Batch, lr: Tensor, weights: Tensor | None = None, penalty: Penalty = no_penalty
    ) -> Metrics:
        loss, metrics = self.loss(batch, weights, penalty)
        self.optimizer.minimize(loss, lr)
        move_towards(self.target_value, self.value, self.config.tau)
        move_towards(self.target_actor, self.actor, self.config.tau)
        return metrics

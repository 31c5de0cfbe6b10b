"""TD3 (Fujimoto et al., 2018). With one critic, no delay and no target noise, it is DDPG."""

import copy
from typing import Any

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
from irl.config.agents import TD3Config
from irl.context import Context
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.replay.n_steps import NStepBatch


class TD3Agent(OffPolicyAgent):
    def learner(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> Learner:
        td3 = TD3(context.actor, context.config.agent_settings)
        return TD3Learner(td3, context, signal, regularizer)


class TD3Learner(ActorCriticLearner):
    def actor_replaced(self) -> None:
        assert isinstance(self.agent, TD3)
        polyak_update(self.agent.target_actor, self.agent.actor, 1)


class TD3(nn.Module):
    """It trains only the actor's mode. `noise` is standard normal, [B, action_size]."""

    def __init__(self, actor: Actor, config: TD3Config, critics: nn.Module | None = None) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        self.critics = new_critics(actor, config) if critics is None else critics
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.target_actor = actor.target_network()
        self.critic_optimizer = Adam(self.critics)
        self.actor_optimizer = Adam(self.actor, max_grad_norm=config.max_grad_norm)

    def next_action(self, batch: NStepBatch, noise: Tensor) -> Tensor:
        clip = self.config.target_noise_clip
        smoothing = (self.config.target_noise * noise).clamp(-clip, clip)
        return (self.target_actor(batch.next_obs).mode() + smoothing).clamp(-1, 1)

    def value(self, obs: Tensor, action: Tensor) -> Tensor:
        """What the actor climbs."""
        return q_values(self.critics, self.actor, obs, action)[0]

    def critic_loss(
        self, batch: NStepBatch, noise: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            next_action = self.next_action(batch, noise)
            value = clipped_double_q(q_values(self.target_critics, self.actor, batch.next_obs, next_action))
        q = q_values(self.critics, self.actor, batch.obs, batch.action)
        return td_loss(q, value, batch, weights)

    def actor_loss(self, obs: Tensor, penalty: Penalty = no_penalty) -> Tensor:
        policy = self.actor(obs)
        q = self.value(obs, policy.mode())
        # With no entropy to hold it back, the mean would run far into tanh, where it has no slope.
        saturation = self.config.saturation_weight * policy.mean.square().mean()
        return saturation - q.mean() + penalty(obs, policy)

    def update_critics(
        self, batch: NStepBatch, noise: Tensor, lr: Tensor, weights: Tensor | None = None
    ) -> Metrics:
        loss, metrics = self.critic_loss(batch, noise, weights)
        self.critic_optimizer.minimize(loss, lr)
        return metrics

    def update_actor(self, obs: Tensor, noise: Tensor, lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        loss = self.actor_loss(obs, penalty)
        self.actor_optimizer.minimize(loss, lr)
        polyak_update(self.target_critics, self.critics, self.config.tau)
        polyak_update(self.target_actor, self.actor, self.config.tau)
        return {"actor_loss": loss.detach()}

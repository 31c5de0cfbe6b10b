"""The functions of tensors that are compiled: each joins a learner to its reward or its demos.

Batches arrive packed, so that a call passes few tensors. `demo_rows` is empty without a cloning term.
"""

import torch
from torch import Tensor, nn

from irl.agents.cloning import Cloning, cloning_loss
from irl.agents.ppo import PPO, Rollout
from irl.agents.sac import SAC
from irl.core.batch import Batch
from irl.core.protocols import Metrics, Reward
from irl.nets.actor import Actor
from irl.rewards.discriminator import Discriminator


def env_reward(batch: Batch) -> Tensor:
    return batch.reward


@torch.no_grad()
def rewarded(batch: Batch, reward: Reward) -> Batch:
    """The one route for rewards: computed when a batch is drawn, and never stored."""
    return batch._replace(reward=reward(batch))


class OffPolicyStep(nn.Module):
    def __init__(self, agent: SAC, reward: Reward, cloning_weight: float) -> None:
        super().__init__()
        self.agent, self.reward, self.cloning_weight = agent, reward, cloning_weight

    def forward(self, rows: Tensor, noise: Tensor, demo_rows: Tensor, lr: Tensor) -> Metrics:
        actor = self.agent.actor
        batch = rewarded(Batch.unpack(rows, actor.spaces.obs_size), self.reward)
        metrics = self.agent.update(batch, noise, lr, _cloning_term(actor, demo_rows, self.cloning_weight))
        return {"reward": batch.reward.mean(), **metrics}


class OnPolicyStep(nn.Module):
    def __init__(self, agent: PPO, cloning_weight: float) -> None:
        super().__init__()
        self.agent, self.cloning_weight = agent, cloning_weight

    def forward(self, demo_rows: Tensor, lr: Tensor, *minibatch: Tensor) -> Metrics:
        penalty = _cloning_term(self.agent.actor, demo_rows, self.cloning_weight)
        return self.agent.update(Rollout(*minibatch), lr, penalty)


class DiscriminatorStep(nn.Module):
    def __init__(self, discriminator: Discriminator, actor: Actor) -> None:
        super().__init__()
        self.discriminator = discriminator
        self.actor = actor if discriminator.config.shaped else None

    def forward(self, demo_rows: Tensor, rows: Tensor, mix: Tensor, lr: Tensor) -> Metrics:
        pair = Batch.unpack(torch.cat([demo_rows, rows]), self.discriminator.net.spaces.obs_size)
        with torch.no_grad():
            log_prob = 0.0 if self.actor is None else self.actor(pair.obs).log_prob(pair.action)
        return self.discriminator.update(pair, mix, lr, log_prob)


class CloningStep(nn.Module):
    def __init__(self, cloning: Cloning) -> None:
        super().__init__()
        self.cloning = cloning

    def forward(self, demo_rows: Tensor, lr: Tensor) -> Metrics:
        return self.cloning.update(Batch.unpack(demo_rows, self.cloning.actor.spaces.obs_size), lr)


def _cloning_term(actor: Actor, demo_rows: Tensor, weight: float) -> Tensor | float:
    return weight * cloning_loss(actor, Batch.unpack(demo_rows, actor.spaces.obs_size)) if weight else 0.0

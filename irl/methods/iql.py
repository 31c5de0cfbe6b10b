"""Implicit Q-learning (IQL; Kostrikov, Nair and Levine, 2022, arXiv:2110.06169).

    V    fits an upper expectile of Q(s, a) over the demos' actions, and so nears the best of them
    Q    minimises (R - Q(s, a))^2, for the n-step return R that ends in V
    pi   clones each action with the weight exp(beta (Q(s, a) - V(s)) / c), for the advantages' deviation c

No network is asked about an action that the demos lack. With chunks, Q is that of a whole chunk.
"""

import copy

import torch
from torch import Tensor, nn

from irl.cloning.offline import AdvantageWeighting, Backup, OfflineLearner, value_networks, where_known
from irl.config.methods import IQLConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Metrics
from irl.interfaces import Method, Signal
from irl.nets.actor import Actor

CRITICS = 2


class IQL(Method):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        config = context.config.iql
        algorithm = ImplicitQLearning(context.actor, config, Backup.for_demos(context))
        return Signal(learners=[OfflineLearner("iql", context, algorithm, config)])


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    return (torch.where(advantage > 0, expectile, 1 - expectile) * advantage.square()).mean()


class ImplicitQLearning(nn.Module):
    def __init__(self, actor: Actor, config: IQLConfig, backup: Backup) -> None:
        super().__init__()
        self.actor, self.config, self.backup = actor, config, backup
        self.policy = AdvantageWeighting(actor, config)
        self.value = value_networks(actor, 1, config)
        self.critics = value_networks(actor, CRITICS, config, extra=actor.action_size)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimizer = Adam(self.value, self.critics)

    def v(self, obs: Tensor) -> Tensor:
        return self.value(self.actor.normalizer(obs)).view(-1)

    def q(self, critics: nn.Module, batch: Batch) -> Tensor:
        """[CRITICS, B]"""
        return critics(torch.cat([self.actor.normalizer(batch.obs), batch.action], dim=-1)).squeeze(-1)

    def value_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the advantages."""
        advantage = where_known(batch, self.q(self.target_critics, batch).amin(0) - self.v(batch.obs))
        return expectile_loss(advantage, self.config.expectile), advantage.detach()

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            target = self.backup(batch, self.v(batch.next_obs))
        return where_known(batch, self.q(self.critics, batch) - target).square().mean()

    def update(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        (value_loss, advantage), critic_loss = self.value_loss(batch), self.critic_loss(batch)
        self.optimizer.minimize(value_loss + critic_loss, lr)
        polyak_update(self.target_critics, self.critics, self.config.tau)
        metrics = {"value_loss": value_loss.detach(), "critic_loss": critic_loss.detach()}
        return metrics | self.policy.update(batch, advantage, noise, lr)

"""Monotonic advantage re-weighted imitation learning (MARWIL; Wang et al., NeurIPS 2018).

    V    minimises (R - V(s))^2, where R is the discounted return that followed in the demos
    pi   clones each action with the weight exp(beta (R - V(s)) / c), where c is the advantages' deviation

A return that a time limit cuts short goes on with V, or the last steps of good episodes would look poor.
"""

import torch
from torch import Tensor, nn

from irl.cloning.offline import AdvantageWeighting, Backup, OfflineLearner, value_networks, where_known
from irl.config.methods import MARWILConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Method, Signal
from irl.nets.actor import Actor


class MARWIL(Method):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        config = context.config.marwil
        algorithm = MonteCarloAdvantages(context.actor, config, Backup.for_demos(context))
        return Signal(learners=[OfflineLearner("marwil", context, algorithm, config)])


class MonteCarloAdvantages(nn.Module):
    def __init__(self, actor: Actor, config: MARWILConfig, backup: Backup) -> None:
        super().__init__()
        self.actor, self.backup, self.policy = actor, backup, AdvantageWeighting(actor, config)
        self.value = value_networks(actor, 1, config)
        self.optimizer = Adam(self.value)

    def v(self, obs: Tensor) -> Tensor:
        return self.value(self.actor.normalizer(obs)).view(-1)

    def value_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the advantages."""
        with torch.no_grad():
            returns = self.backup(batch, self.v(batch.next_obs))
        advantage = where_known(batch, returns - self.v(batch.obs))
        return advantage.square().mean(), advantage.detach()

    def update(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        loss, advantage = self.value_loss(batch)
        self.optimizer.minimize(loss, lr)
        return {"value_loss": loss.detach()} | self.policy.update(batch, advantage, noise, lr)

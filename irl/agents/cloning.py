"""Behavioural cloning: a baseline, a warm start, and a term in another agent's loss."""

from torch import Tensor, nn

from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.nets.actor import Actor


class Cloning(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.optimizer = Adam(actor)

    def update(self, expert: Batch, lr: Tensor) -> Metrics:
        loss = cloning_loss(self.actor, expert)
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}


def cloning_loss(actor: Actor, expert: Batch) -> Tensor:
    return actor(expert.obs).cloning_error(expert.action).mean()

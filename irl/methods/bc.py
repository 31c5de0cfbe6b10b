"""Behavioural cloning (Pomerleau, 1989): a method of its own, and the warm start of the others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Agent, Learner, Method, Signal
from irl.nets.actor import Actor


class BC(Method):
    """The warm start, and nothing after it."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal()


class NoAgent(Agent):
    """Stands in where the method trains the policy itself."""

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        return ()


def warm_start(context: Context[ImitationConfig]) -> list[Learner]:
    """Standardise the actor's inputs by the demos, and give the learner that will clone them."""
    assert context.expert_data
    for obs in context.expert_data.observations(context.spaces):
        context.actor.normalizer.observe(obs)
    return [WarmStart(context)] if context.config.cloning.steps else []


class Cloning(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.optimizer = Adam(actor)

    def forward(self, expert_rows: Tensor, lr: Tensor) -> Metrics:
        loss = self.actor.cloning_loss(expert_rows)
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}


class WarmStart(Learner):
    name = "cloning"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context, self.config = context, context.config.cloning
        cloning = Cloning(context.actor)
        self.modules = {self.name: cloning}
        self.step = context.compile(cloning, self.name, self.config.steps)

    def warm_start(self) -> Metrics:
        lr = torch.tensor(self.config.lr)
        for _ in range(self.config.steps):
            metrics = self.step(self.sample(), lr)
        return metrics

    def sample(self) -> Tensor:
        return self.context.sample_demos(self.config.batch_size)

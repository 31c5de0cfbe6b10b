"""Behavioural cloning (Pomerleau, 1989): a method of its own, and the warm start of the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, scheduled
from irl.core.protocols import Metrics
from irl.core.seeding import stream
from irl.interfaces import Agent, Learner, Method, Signal
from irl.nets.actor import Actor

FOLDS, MOST_HELD_OUT_ROWS = 5, 2048


class BC(Method):
    """The warm start, and nothing after it."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal()


class NoAgent(Agent):
    """Stands in where the method trains the policy itself."""

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        return ()


def warm_start(context: Context[ImitationConfig]) -> list[Learner]:
    """Standardise the actor's inputs by the demos, and give the learners that will clone them."""
    assert context.expert_data
    context.actor.normalizer.fit(context.expert_data.observations(context.spaces), context.spaces)
    return [WarmStart(context), Validation(context)] if context.config.cloning.steps else []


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
        self.context, self.cloning = context, Cloning(context.actor)
        self.modules = {self.name: self.cloning}

    def warm_start(self) -> Metrics:
        return _pretrain(self.context, self.cloning, self.sample)

    def sample(self) -> Tensor:
        return self.context.sample_demos(self.context.config.cloning.batch_size)


class Validation(Learner):
    """Clones the demos again with each member of the committee, less a fold of their episodes."""

    name = "validation"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context = context

    def warm_start(self) -> Metrics:
        context, committee = self.context, self.context.committee.to(self.context.backend.device)
        assert context.expert_data
        # Its own stream, so that the result is the same in a resumed run that did not save the committee.
        rng, episodes = stream(context.config.seed, "validation"), context.expert_data.folds
        if len(known := rng.permutation(np.unique(episodes))) > 1:
            folds = np.array_split(known, min(len(known), FOLDS))
            pairs = zip(cast(Sequence[Actor], committee.members), folds, strict=False)
            held_out = [self._fit(member, np.isin(episodes, fold), rng) for member, fold in pairs]
            committee.validate(context.actor, held_out)
        return {}

    def error(self) -> float | None:
        """Cloning's loss on held-out episodes. None where the demos are too few to split."""
        if not (committee := self.context.committee).fitted:
            self.warm_start()
        return float(committee.validation_error) if committee.fitted else None

    def _fit(self, member: Actor, held_out: np.ndarray, rng: np.random.Generator) -> Batch:
        """Returns transitions that it was not shown."""
        context, device = self.context, self.context.backend.device

        def draw(rows: np.ndarray, count: int, replace: bool = True) -> Tensor:
            return torch.from_numpy(context.demos[rng.choice(rows, count, replace)])

        shown, kept = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        _pretrain(
            context, Cloning(member).to(device), partial(draw, shown, context.config.cloning.batch_size)
        )
        return context.unpack(draw(kept, min(len(kept), MOST_HELD_OUT_ROWS), replace=False).to(device))


def _pretrain(context: Context[ImitationConfig], cloning: Cloning, sample: Callable[[], Tensor]) -> Metrics:
    config = context.config.cloning
    step = context.compile(cloning, "cloning", config.steps)
    for number in range(config.steps):
        metrics = step(sample(), torch.tensor(scheduled(config.lr, config.lr_schedule, number, config.steps)))
    return metrics

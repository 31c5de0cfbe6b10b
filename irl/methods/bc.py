"""Behavioural cloning (Pomerleau, 1989): a method of its own, and the warm start of the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from irl.config.methods import CloningConfig
from irl.config.schema import Config, ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, scheduled
from irl.core.protocols import Metrics
from irl.core.seeding import stream
from irl.interfaces import Agent, Collection, Learner, Method, Signal
from irl.methods.offline import OfflineLearner
from irl.nets.actor import Actor
from irl.replay.weighted import WeightedReplay

FOLDS, MOST_HELD_OUT_ROWS = 5, 2048
NO_NOISE = torch.empty(0)  # only the flow head clones with any
ROUND_UPDATES = 50  # offline, between chances to log and to stop


class BC(Method):
    """The warm start, and nothing after it."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal()


class ValidatedBC(Method):
    """Cloning as a run of its own, for any head, which `training/early_stopping.py` ends."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = OfflineLearner("cloning", context, Cloning(context.actor), context.config.cloning)
        return Signal(learners=[learner])


class NoAgent(Agent):
    """Stands in where the method trains the policy itself."""

    def collection(self, config: Config) -> Collection:
        if config.counts_updates:
            return Collection(ROUND_UPDATES, None, warmup=0, replay_size=0)
        return Collection()

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        return ()


def warm_start(context: Context[ImitationConfig]) -> list[Learner]:
    """Standardise the actor's inputs by the demos, and give the learners that will clone them."""
    data, spaces = context.expert_data, context.spaces
    assert data
    context.actor.normalizer.fit(data.cloned.observations(spaces), spaces)
    if data.noise is not None:
        context.actor.normalizer.ignore(data.noise)
    return [WarmStart(context), Validation(context)] if context.config.cloning.steps else []


class Cloning(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.optimizer = Adam(actor)

    def forward(self, expert_rows: Tensor, lr: Tensor) -> Metrics:
        return self.update(Batch.unpack(expert_rows, self.actor.spaces), NO_NOISE, lr)

    def update(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        loss = self.actor.cloning_errors(batch.obs, batch.action, noise).mean()
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}


class WarmStart(Learner):
    name = "cloning"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context, self.cloning = context, Cloning(context.actor)
        self.modules = {self.name: self.cloning}

    def warm_start(self) -> Metrics:
        config = self.context.config
        if config.start.actor and not config.start.cloning:
            return {}
        return pretrain(self.context, self.cloning, self.sample, config.cloning)

    def sample(self, count: int) -> Tensor:
        return self.context.sample_cloned(count)


class Validation(Learner):
    """Clones the demos again with each member of the committee, less a fold of their episodes."""

    name = "validation"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context = context

    def warm_start(self) -> Metrics:
        context, committee = self.context, self.context.committee.to(self.context.backend.device)
        assert context.expert_data
        # Its own stream, so that the result is the same in a resumed run that did not save the committee.
        rng, episodes = stream(context.config.seed, "validation"), context.expert_data.cloned.folds
        if len(known := rng.permutation(np.unique(episodes))) > 1:
            folds = np.array_split(known, min(len(known), FOLDS))
            pairs = zip(cast(Sequence[Actor], committee.members), folds, strict=False)
            held_out = [self._fit(member, fold, rng) for member, fold in pairs]
            committee.validate(context.actor, held_out)
        return {}

    def error(self) -> float | None:
        """Cloning's loss on held-out episodes. None where the demos are too few to split."""
        if not (committee := self.context.committee).fitted:
            self.warm_start()
        return float(committee.validation_error) if committee.fitted else None

    def _fit(self, member: Actor, fold: np.ndarray, rng: np.random.Generator) -> Batch:
        """Returns transitions that it was not shown."""
        context, device = self.context, self.context.backend.device
        assert context.expert_data
        data = context.expert_data.cloned
        config, held_out = context.config.cloning, np.isin(np.arange(data.folds.max() + 1), fold)

        def draw(rows: np.ndarray, count: int, replace: bool = True) -> Tensor:
            return torch.from_numpy(context.cloned[rng.choice(rows, count, replace)])

        if data.weights is None:
            sample = partial(draw, np.flatnonzero(~held_out[data.folds]))
        else:
            shown = WeightedReplay(data.table, data.folds, data.weights * ~held_out)
            sample = partial(shown.sample, rng=rng)
        pretrain(context, Cloning(member).to(device), sample, config)
        kept = np.flatnonzero(held_out[data.folds])
        return context.unpack(draw(kept, min(len(kept), MOST_HELD_OUT_ROWS), replace=False).to(device))


def pretrain(
    context: Context[Any], cloning: Cloning, sample: Callable[[int], Tensor], config: CloningConfig
) -> Metrics:
    step = context.compile(cloning, "cloning", config.steps)
    rates = [scheduled(config.lr, config.lr_schedule, number, config.steps) for number in range(config.steps)]
    batches = context.batches(sample, config.steps, config.batch_size)
    for rows, lr in zip(batches, torch.tensor(rates), strict=True):
        metrics = step(rows, lr)
    return metrics

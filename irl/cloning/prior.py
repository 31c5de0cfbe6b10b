"""A clone of the demos as the policy's start, and as a prior that holds the policy where the clone is sure.

    before the first env step:  fit the actor to the demos, and an ensemble to parts of them     `Cloning`
    in the actor's loss:        weight * BC loss + anchor_weight * |pi(s) - clone(s)|^2 / variance(s)

The variance is the clone's expected squared error in a state, which the ensemble's disagreement estimates.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from irl.compile.burst import Burst
from irl.config import default, presets
from irl.config.default import CloningConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, copy_weights, scheduled
from irl.core.protocols import Metrics
from irl.core.runtime import seeded_torch
from irl.core.seeding import stream
from irl.interfaces import Learner
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution
from irl.replay.weighted import WeightedReplay

NO_NOISE = torch.empty(0)  # only the flow head clones with any


class CloningStep(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.optimizer = Adam(actor)

    def forward(self, expert_rows: Tensor, lr: Tensor, noise: Tensor = NO_NOISE) -> Metrics:
        return self.update(Batch.unpack(expert_rows, self.actor.spaces, self.actor.config.chunk), noise, lr)

    def update(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        loss = self.actor.cloning_errors(batch.obs, batch.action, noise).mean()
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}


def pretrain(
    context: Context[Any], actor: Actor, sample: Callable[[int], Tensor], config: CloningConfig
) -> Metrics:
    """Fit the actor to the rows that `sample(count)` gives."""
    step = context.compile(CloningStep(actor).to(context.backend.device), "cloning", config.steps)
    rates = [scheduled(config.lr, config.lr_schedule, number, config.steps) for number in range(config.steps)]
    batches = context.batches(sample, config.steps, config.batch_size)
    with Burst() as burst:
        for rows, lr in zip(batches, torch.tensor(rates), strict=True):
            metrics = burst.call(step, rows, lr, actor.cloning_noise(context.rng, len(rows)))
    return metrics


class Cloning(Learner):
    """Pretrains the run's actor, and learns how far that clone can be trusted."""

    name = "cloning"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context, self.config = context, context.config.cloning
        with seeded_torch(context.config.seed, "validation"):
            self.ensemble = Ensemble(context.actor)
        self.modules = {}  # the anchor saves the ensemble, which nothing else needs later

    def warm_start(self) -> Metrics:
        context, metrics = self.context, {}
        if context.config.start.cloning or not context.config.start.actor:
            metrics = pretrain(context, context.actor, context.sample_cloned, self.config)
        self._fit_ensemble(context.actor)
        return metrics

    def refitted(self, clone: Actor) -> Actor:
        """A copy that has gone on to learn the demos as they are now. The ensemble follows."""
        context = self.context
        with seeded_torch(context.config.seed, "refitting"):
            refit = context.actor.sibling().to(context.backend.device)
        copy_weights(refit, clone)
        pretrain(context, refit, context.sample_cloned, self.config)
        self._fit_ensemble(refit)
        return refit

    def validation_error(self) -> float | None:
        """Cloning's loss on held-out episodes. None where the demos are too few to split."""
        if not self.ensemble.fitted:  # as in a resumed run that has no anchor
            self._fit_ensemble(self.context.actor)
        return float(self.ensemble.validation_error) if self.ensemble.fitted else None

    def _fit_ensemble(self, clone: Actor) -> None:
        context = self.context
        assert context.expert_data
        rng = stream(context.config.seed, "validation")  # its own, so that fitting again gives the same
        episodes = rng.permutation(np.unique(context.expert_data.cloned.folds))
        if len(episodes) < 2:
            return
        folds = np.array_split(episodes, min(len(episodes), default.ENSEMBLE_FOLDS))
        members = cast(Sequence[Actor], self.ensemble.to(context.backend.device).members)
        held_out = [
            self._fit_without(fold, member, rng) for member, fold in zip(members, folds, strict=False)
        ]
        self.ensemble.calibrate(clone, held_out)

    def _fit_without(self, fold: np.ndarray, member: Actor, rng: np.random.Generator) -> Batch:
        """Clone all episodes but those of the fold, and return some rows of the fold."""
        context = self.context
        assert context.expert_data
        demos = context.expert_data.cloned
        in_fold = np.isin(np.arange(demos.folds.max() + 1), fold)  # for each episode

        def draw(rows: np.ndarray, count: int, replace: bool = True) -> Tensor:
            return torch.from_numpy(context.cloned[rng.choice(rows, count, replace)])

        if demos.weights is None:
            sample = partial(draw, np.flatnonzero(~in_fold[demos.folds]))
        else:
            sample = partial(
                WeightedReplay(demos.table, demos.folds, demos.weights * ~in_fold).sample, rng=rng
            )
        pretrain(context, member, sample, self.config)
        unseen = np.flatnonzero(in_fold[demos.folds])
        rows = draw(unseen, min(len(unseen), default.HELD_OUT_ROWS), replace=False)
        return context.unpack(rows.to(context.backend.device))


class Ensemble(nn.Module):
    """Its members differ from the clone of all the demos by about as much as that differs from the expert.

    Errors here are squared, and a mean over the action's dimensions.
    """

    fitted: Tensor
    validation_error: Tensor  # in the units of cloning's loss
    least_variance: Tensor

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.members = nn.ModuleList(actor.sibling() for _ in range(default.ENSEMBLE_SIZE))
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("validation_error", torch.zeros(()))
        self.register_buffer("least_variance", torch.ones(()))

    @torch.no_grad()
    def calibrate(self, clone: Actor, held_out: list[Batch]) -> None:
        """`held_out` has, for each member, transitions that it was not trained on."""
        losses, errors, disagreements = [], [], []
        for member, batch in zip(self.members, held_out, strict=True):
            guess = member(batch.obs)
            losses.append(guess.cloning_error(batch.action))
            errors.append(_squared_error(guess, batch.action))
            disagreements.append(_squared_error(guess, clone(batch.obs).expectation()))
        self.validation_error.copy_(torch.cat(losses).mean())
        shared_error = default.NOISE_SHARE * _typical(errors)
        self.least_variance.copy_(_typical(disagreements) + shared_error + default.LEAST_VARIANCE)
        self.fitted.fill_(True)

    @torch.no_grad()
    def variance(self, obs: Tensor, clone: Distribution) -> Tensor:
        """How far, in each state, the clone is likely to be from the expert's mean action."""
        disagreements = [_squared_error(member(obs), clone.expectation()) for member in self.members]
        return self.least_variance + torch.stack(disagreements).mean(0)


def _squared_error(guess: Distribution, action: Tensor) -> Tensor:
    return (guess.expectation() - action).square().mean(-1)


def _typical(errors: list[Tensor]) -> Tensor:
    """Averaged as deviations, since the few large ones lie where the ensemble disagrees anyway."""
    return torch.cat(errors).sqrt().mean().square()


class BCRegularizer(Learner):
    """An agent adds `loss(sample(), obs, policy)` to its actor's loss, and lists this among its learners."""

    name = "anchor"

    def __init__(self, context: Context[Any], sibling: Actor | None = None) -> None:
        """A `sibling` of the run's actor was not cloned, and so gets no anchor."""
        self.context, self.actor = context, sibling or context.actor
        config: CloningConfig = getattr(
            context.config, "cloning", CloningConfig(weight=0, **presets.BASE_ANCHOR)
        )
        self.weight = config.weight
        self.batch_size = config.batch_size if config.weight else 0
        self.anchor: Anchor | None = None
        if (context.cloning or context.base) and config.anchor_weight and not sibling:
            kind = UniformAnchor if config.anchor_episodes or context.base else CalibratedAnchor
            self.anchor = kind(context, config)
        self.modules = {self.name: self.anchor} if self.anchor else {}

    def sample(self) -> Tensor:
        return self.context.sample_cloned(self.batch_size)

    def samples(self, count: int) -> Iterator[Tensor]:
        return self.context.batches(self.context.sample_cloned, count, self.batch_size)

    def loss(self, expert_rows: Tensor, obs: Tensor, policy: Distribution) -> Tensor | float:
        """`policy` is the actor's distribution at the agent's own `obs`."""
        loss = self.anchor.loss(obs, policy) if self.anchor else 0.0
        if self.weight:
            loss += self.weight * self.actor.cloning_loss(expert_rows)
        return loss

    def warm_start(self) -> Metrics:
        self.actor_replaced()
        return {}

    def actor_replaced(self) -> None:
        if self.anchor:
            self.anchor.hold(self.actor)

    def demos_added(self) -> None:
        """The actor keeps what it has learned, and is drawn to the new clone as it trains."""
        if self.anchor and self.context.cloning:
            self.anchor.hold(self.context.cloning.refitted(self.anchor.clone))

    def update(self, steps: range) -> Metrics:
        return self.anchor.update(self.context, steps) if self.anchor else {}


class Anchor(nn.Module):
    """A penalty towards the clone in the agent's own states, where a poor critic would undo it."""

    weight: Tensor

    def __init__(self, context: Context[Any], config: CloningConfig) -> None:
        super().__init__()
        self.config = config
        self.clone = copy.deepcopy(context.actor).requires_grad_(False)
        self.register_buffer("weight", torch.tensor(float(config.anchor_weight)))

    def hold(self, clone: Actor) -> None:
        copy_weights(self.clone, clone)

    def loss(self, obs: Tensor, policy: Distribution) -> Tensor:
        clone = self.clone(obs)
        return (self.weight * self.precision(obs, clone) * policy.cloning_error(clone.mode())).mean()

    def precision(self, obs: Tensor, clone: Distribution) -> Tensor | float:
        return 1.0

    def update(self, context: Context[Any], steps: range) -> Metrics:
        raise NotImplementedError


class CalibratedAnchor(Anchor):
    """The clone as a Gaussian prior: the critic can move the policy only where it is likely to be wrong."""

    def __init__(self, context: Context[Any], config: CloningConfig) -> None:
        super().__init__(context, config)
        assert context.cloning
        self.ensemble = context.cloning.ensemble
        # Cloning's error is a mean over the action's dimensions, and a prior is their sum.
        self.dimensions = context.spaces.coding.dimensions
        self.unit = self.dimensions * default.UNIT_VARIANCE

    def precision(self, obs: Tensor, clone: Distribution) -> Tensor:
        return self.unit / self.ensemble.variance(obs, clone)

    def update(self, context: Context[Any], steps: range) -> Metrics:
        # A young critic is restrained more. It has a slope to learn for each dimension of the action.
        youth = self.dimensions * default.YOUNG_CRITIC_STEPS / steps.stop
        self.weight.fill_(self.config.anchor_weight * (1 + youth))
        return {"weight": self.weight * self.unit / self.ensemble.least_variance}


class UniformAnchor(Anchor):
    """That of DQN and of a base. It is the same in every state, and may fade with each finished episode."""

    def __init__(self, context: Context[Any], config: CloningConfig) -> None:
        super().__init__(context, config)
        self.floor = 0.0
        if context.base and (demos := context.expert_data) and demos.episodes is not None:
            # However long it trains, a reward from a few demos is a poor reason to leave the base.
            by_steps = len(demos.table) / (default.LESSON_STEPS * context.spaces.action_size)
            self.floor = config.anchor_weight * math.exp(-min(by_steps, demos.episodes.max() + 1))

    def hold(self, clone: Actor) -> None:
        super().hold(clone)
        self.weight.fill_(self.config.anchor_weight)

    def update(self, context: Context[Any], steps: range) -> Metrics:
        if not self.config.anchor_episodes:
            return {"weight": self.weight}
        replay, spaces = context.replay, context.spaces
        finished = replay.ends_episode(replay.newest(len(steps))).sum()
        episodes = self.config.anchor_episodes * spaces.action_size * spaces.tasks
        self.weight.mul_((-self.weight.new_tensor(finished) / episodes).exp()).clamp_(min=self.floor)
        return {"weight": self.weight}

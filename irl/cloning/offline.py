"""What the offline methods share: a step is an update on the demos, in which the actor clones them.

MARWIL and IQL weight each transition by exp(beta * advantage), and differ in how they estimate that.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from irl.compile.burst import Burst
from irl.config.methods import AdvantageWeightingConfig
from irl.config.schema import Config, ImitationConfig
from irl.context import Context, HasRate
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.core.seeding import stream
from irl.demos.transitions import NO_OUTCOME
from irl.interfaces import Agent, Collection, Learner, Signal
from irl.nets.actor import Actor

# Values are in units in which a usual one is about this, where Adam's steps are small beside advantages.
USUAL_VALUE = 10.0
SCALING_ROWS = 4096
SPREAD_MEMORY = 100  # updates
ROUND_UPDATES = 50  # between chances to log and to stop


class NoAgent(Agent):
    """Stands in where the method trains the policy itself."""

    def collection(self, config: Config) -> Collection:
        if config.counts_updates:
            return Collection(ROUND_UPDATES, None, warmup=0, replay_size=0)
        return Collection()

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        return ()


class HasBatches(HasRate, Protocol):
    @property
    def batch_size(self) -> int: ...


class Algorithm(Protocol):
    def update(self, batch: Batch, noise: Tensor, lr: Tensor) -> Metrics:
        """`noise` is the actor's `cloning_noise`."""


class OfflineLearner(Learner):
    def __init__(
        self, name: str, context: Context[ImitationConfig], algorithm: Algorithm, config: HasBatches
    ) -> None:
        assert isinstance(algorithm, nn.Module)
        self.name, self.context, self.algorithm, self.config = name, context, algorithm, config
        self.modules = {name: algorithm}
        self.step = context.compile(self._step, name)

    def update(self, steps: range) -> Metrics:
        context, size = self.context, self.config.batch_size
        lr = context.learning_rate(self.config, steps)
        with Burst() as burst:
            for _ in steps:
                rows, noise = context.sample_cloned(size), context.actor.cloning_noise(context.rng, size)
                metrics = burst.call(self.step, rows, noise, lr)
        return metrics

    def _step(self, rows: Tensor, noise: Tensor, lr: Tensor) -> Metrics:
        return self.algorithm.update(self.context.unpack(rows), noise, lr)


def where_known(batch: Batch, errors: Tensor) -> Tensor:
    """Zero for rows with no next observation. They teach a value nothing, and are cloned as they are."""
    return errors * (batch.terminated != NO_OUTCOME)


def value_networks(actor: Actor, count: int, config: AdvantageWeightingConfig, extra: int = 0) -> nn.Module:
    """They are smooth. Normalised ReLUs memorise a short log, after which no action has an advantage."""
    return actor.new_ensemble(count, [*config.critic_hidden, 1], extra, normed=False, activation="silu")


class AdvantageWeighting(nn.Module):
    """Advantage-weighted regression, with advantages in units of their running deviation, as in MARWIL.

    So one `beta` serves any scale of reward. An expert's steps have no advantage where only the expert goes,
    and a low `max_weight` keeps the lucky steps of poor episodes from drowning them.
    """

    mean_square: Tensor

    def __init__(self, actor: Actor, config: AdvantageWeightingConfig) -> None:
        super().__init__()
        self.actor, self.config, self.optimizer = actor, config, Adam(actor)
        self.register_buffer("mean_square", torch.ones(()))

    def loss(self, batch: Batch, advantage: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the weights."""
        exponent = self.config.beta * advantage / (self.mean_square.sqrt() + 1e-8)
        weights = exponent.exp().clamp(max=self.config.max_weight)
        return (weights * self.actor.cloning_errors(batch.obs, batch.action, noise)).mean(), weights

    def update(self, batch: Batch, advantage: Tensor, noise: Tensor, lr: Tensor) -> Metrics:
        self.mean_square.lerp_(advantage.square().mean(), 1 / SPREAD_MEMORY)
        loss, weights = self.loss(batch, advantage, noise)
        self.optimizer.minimize(loss, lr)
        effective_share = weights.mean().square() / (weights.square().mean() + 1e-30)
        return {"actor_loss": loss.detach(), "effective_share": effective_share}


class Backup(nn.Module):
    """The n-step return of the demos' rows, which span those steps, in the units of `USUAL_VALUE`."""

    scale: Tensor

    def __init__(self, gamma: float, scale: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("scale", torch.tensor(scale))

    @classmethod
    def for_demos(cls, context: Context[ImitationConfig]) -> Self:
        rows = stream(0, "reward scale").integers(len(context.demos), size=SCALING_ROWS)
        batch, gamma = context.unpack(torch.from_numpy(context.demos[rows])), context.config.gamma
        horizon = 1 / (1 - gamma * (1 - batch.terminated).mean())
        value = float(batch.reward.double().square().mean().sqrt() * horizon)
        return cls(gamma, USUAL_VALUE / value if value else 1.0)

    def forward(self, batch: Batch, next_value: Tensor) -> Tensor:
        return self.scale * batch.reward + self.gamma * (1 - batch.terminated) * next_value

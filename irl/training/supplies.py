"""What the updates of a run draw on, and when they are due.

An update is called after every round with the steps that the round covered. It keeps no state.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from irl.config.agents import OffPolicyConfig, PPOConfig
from irl.config.methods import DiscriminatorConfig, FIRLConfig
from irl.core.batch import Batch
from irl.core.compiler import Backend
from irl.core.optim import scheduled
from irl.core.protocols import Metrics
from irl.core.spaces import Spaces
from irl.replay.buffer import Replay
from irl.replay.priorities import Priorities
from irl.replay.shifts import shifted

Update = Callable[[range], Metrics]


@dataclass(frozen=True)
class Supplies:
    """A step here is one row of replay, however many env steps its action was held for."""

    replay: Replay
    demos: Replay | None
    spaces: Spaces
    rng: np.random.Generator
    backend: Backend
    budget: int  # steps in the whole run
    warmup: int = 0  # steps before the first update
    shift: int = 0  # pixels by which sampled images move
    priorities: Priorities | None = None

    def updates_due(self, covered: range, per_step: float) -> range:
        """The numbers of the updates that a round has earned."""
        before, after = (int(per_step * max(0, step - self.warmup)) for step in (covered.start, covered.stop))
        return range(before, after)

    def rate(
        self, config: OffPolicyConfig | PPOConfig | DiscriminatorConfig | FIRLConfig, covered: range
    ) -> Tensor:
        return torch.tensor(scheduled(config.lr, config.lr_schedule, covered.start, self.budget))

    def latest(self, count: int) -> Batch:
        return Batch.unpack(self.replay.latest(count).to(self.backend.device), self.spaces)

    def augment(self, rows: Tensor) -> Tensor:
        return shifted(rows, self.spaces, self.shift, self.rng)

    def own_rows(self, count: int, last: int | None = None) -> Tensor:
        return self.augment(self.replay.sample(count, self.rng, last))

    def demo_rows(self, count: int) -> Tensor:
        return self.augment(self.demos.sample(count, self.rng)) if self.demos and count else torch.empty(0)


def passes_multiple(covered: range, period: int | None) -> bool:
    """Whether a round reached a new multiple of the period; never, for None."""
    return period is not None and covered.stop // period > covered.start // period


def in_bursts(update: Update, period: int) -> Update:
    """Save an update up for `period` steps, so that envs and networks each stay in the cache longer."""
    return lambda covered: {} if covered.stop % period else update(range(covered.stop - period, covered.stop))

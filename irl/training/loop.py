"""The one loop: collect a round, update the learners that are due, and tell whoever is watching."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import nn

from irl.core.protocols import Metrics
from irl.envs.collector import Collector
from irl.errors import TrainingError
from irl.nets.actor import Actor
from irl.rewards.network import RewardNet
from irl.training.updates import Supplies, Update


@dataclass
class Training:
    """A run in progress. A method is a choice of `updates`, never a loop of its own."""

    actor: Actor
    collector: Collector
    supplies: Supplies
    round_steps: int
    learned_reward: RewardNet | None = None
    learners: nn.ModuleDict = field(default_factory=nn.ModuleDict)  # every tensor of the run
    warm_starts: dict[str, Update] = field(default_factory=dict)  # run once, before any env step
    updates: dict[str, Update] = field(default_factory=dict)  # run in order after each round
    step: int = 0
    latest: dict[str, Metrics] = field(default_factory=dict)

    def rounds(self) -> Iterator[range]:
        """Train to the budget, pausing after each round to yield the env steps that it covered.

        The first round covers none: it is the warm start.
        """
        if self.step == 0:
            self._update(self.warm_starts, range(0))
            yield range(0)
        while self.step < self.supplies.budget:
            covered = range(self.step, min(self.step + self.round_steps, self.supplies.budget))
            while self.step < covered.stop:
                rows = self.collector.step()
                self.supplies.replay.add(rows)
                self.step += len(rows)
            self._update(self.updates, covered)
            yield covered

    def take_metrics(self) -> dict[str, float]:
        """Each learner's latest figures, and the true return of the episodes since the last call."""
        values = {
            f"{learner}/{name}": float(value)
            for learner, metrics in self.latest.items()
            for name, value in metrics.items()
        }
        for name, value in values.items():
            if not math.isfinite(value):
                raise TrainingError(f"Training diverged: {name} is {value} at step {self.step}.")
        if returns := self.collector.finished_returns:
            values["train_return"] = sum(returns) / len(returns)
            returns.clear()
        self.latest.clear()
        return values

    def _update(self, updates: dict[str, Update], covered: range) -> None:
        for name, update in updates.items():
            if metrics := update(covered):
                self.latest[name] = metrics

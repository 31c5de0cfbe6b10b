"""The one loop: collect a round, update the learners that are due, and pause for whoever is watching."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

from torch import nn

from irl.core.protocols import State
from irl.core.saving import load_weights, tensors_of, weights_of
from irl.envs.collector import Collector
from irl.errors import TrainingError
from irl.nets.actor import Actor
from irl.rewards.network import RewardNet
from irl.training.updates import Supplies, Update


@dataclass
class Training:
    """A run in progress. A method is a choice of `updates`, never a loop of its own."""

    actor: Actor  # explores and learns
    policy: Actor  # is evaluated and saved: the actor, or its average
    collector: Collector
    supplies: Supplies
    round_steps: int
    learned_reward: RewardNet | None = None
    learners: nn.ModuleDict = field(default_factory=nn.ModuleDict)  # every tensor of the run
    warm_starts: dict[str, Update] = field(default_factory=dict)  # run once, before any env step
    updates: dict[str, Update] = field(default_factory=dict)  # run in order after each round
    warmed_up: bool = False
    step: int = 0
    tallies: dict[str, tuple[float, int]] = field(default_factory=dict)  # each metric's sum and count

    def rounds(self) -> Generator[range, None, None]:
        """Train to the budget, yielding the env steps that each round covered.

        The first round covers none: it is the warm start. At every yield, `state` is complete.
        """
        try:
            if not self.warmed_up:
                self._update(self.warm_starts, range(0))
                self.warmed_up = True
                yield range(0)
            while self.step < self.supplies.budget:
                next_round = (self.step // self.round_steps + 1) * self.round_steps
                covered = range(self.step, min(next_round, self.supplies.budget))
                while self.step < covered.stop:
                    rows = self.collector.step()
                    self.supplies.replay.add(rows)
                    self.step += len(rows)
                self._update(self.updates, covered)
                yield covered
        finally:
            self.collector.close()

    def take_metrics(self) -> dict[str, float]:
        """The means, since the last call, of each learner's figures and of the episodes' true return."""
        values = {name: total / count for name, (total, count) in self.tallies.items()}
        self.tallies.clear()
        if returns := self.collector.finished_returns:
            values["train_return"] = sum(returns) / len(returns)
            returns.clear()
        return values

    def require_finite_weights(self) -> None:
        """A finite loss can still have an infinite gradient, so weights are checked before they are saved."""
        for name, tensor in tensors_of(self.learners).items():
            if not tensor.isfinite().all():
                raise TrainingError(f"Training diverged: {name} is not finite at step {self.step}.")

    def state(self) -> State:
        return {
            "step": self.step,
            "warmed_up": self.warmed_up,
            "tallies": self.tallies,
            "weights": weights_of(self.learners),
            "rng": self.supplies.rng.bit_generator.state,
            "replay": self.supplies.replay.state(),
            "collector": self.collector.state(),
        }

    def restore(self, state: State) -> None:
        self.step, self.warmed_up, self.tallies = state["step"], state["warmed_up"], state["tallies"]
        load_weights(self.learners, state["weights"])
        self.supplies.rng.bit_generator.state = state["rng"]
        self.supplies.replay.restore(state["replay"])
        self.collector.restore(state["collector"])

    def _update(self, updates: dict[str, Update], covered: range) -> None:
        for learner, update in updates.items():
            for metric, tensor in update(covered).items():
                name, value = f"{learner}/{metric}", float(tensor)
                if not math.isfinite(value):
                    raise TrainingError(f"Training diverged: {name} is {value} at step {self.step}.")
                total, count = self.tallies.get(name, (0.0, 0))
                self.tallies[name] = total + value, count + 1

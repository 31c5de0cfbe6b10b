"""The one loop: collect a round, update the learners that are due, and pause for whoever is watching."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from torch import nn

from irl.agents.planner import Planning
from irl.core.protocols import State
from irl.core.saving import load_weights, tensors_of, weights_of
from irl.envs.collector import Collector
from irl.errors import TrainingError
from irl.nets.actor import Actor
from irl.rewards.network import RewardNet
from irl.training.supplies import Supplies, Update


@dataclass
class Training:
    """A run in progress. A method is a choice of `updates`, never a loop of its own."""

    actor: Actor  # explores and learns
    policy: Actor  # is evaluated and saved: the actor, or its average
    collector: Collector
    supplies: Supplies
    round_steps: int  # in decisions, as all that updates see
    learned_reward: RewardNet | None = None
    planning: Planning | None = None  # how the saved policy plans, if it does
    learners: nn.ModuleDict = field(default_factory=nn.ModuleDict)  # every tensor of the run
    warm_starts: dict[str, Update] = field(default_factory=dict)  # run once, before any env step
    updates: dict[str, Update] = field(default_factory=dict)  # run in order after each round
    warmed_up: bool = False
    decisions: int = 0  # actions chosen, each held for `action_repeat` env steps
    pending: int = 0  # those of the round in progress, which no update has seen
    tallies: dict[str, tuple[float, int]] = field(default_factory=dict)  # each metric's sum and count

    @property
    def step(self) -> int:
        """Env steps so far."""
        return self.decisions * self.actor.config.action_repeat

    def rounds(self, pause: Callable[[], bool] = lambda: False) -> Generator[range, None, None]:
        """Train to the budget, yielding the env steps that each round covered.

        The first round covers none: it is the warm start. Whenever `pause()` is true between two steps
        of a round, an empty range is yielded too. At every yield, `state` is complete.
        """
        try:
            if not self.warmed_up:
                self._update(self.warm_starts, range(0))
                self.warmed_up = True
                yield range(0)
            while self.decisions < self.supplies.budget:
                next_round = (self.decisions // self.round_steps + 1) * self.round_steps
                covered = range(self.decisions - self.pending, min(next_round, self.supplies.budget))
                while self.decisions < covered.stop:
                    rows = self.collector.step()
                    self.supplies.replay.add(rows)
                    self.decisions += len(rows)
                    self.pending += len(rows)
                    if self.decisions < covered.stop and pause():
                        yield range(self.step, self.step)
                self._update(self.updates, covered)
                self.pending = 0
                yield range(covered.start * self.actor.config.action_repeat, self.step)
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
            "pending": self.pending,
            "warmed_up": self.warmed_up,
            "tallies": self.tallies,
            "weights": weights_of(self.learners),
            "rng": self.supplies.rng.bit_generator.state,
            "replay": self.supplies.replay.state(),
            "priorities": self.supplies.priorities and self.supplies.priorities.state(),
            "collector": self.collector.state(),
        }

    def restore(self, state: State) -> None:
        self.decisions = state["step"] // self.actor.config.action_repeat
        self.pending = state.get("pending", 0)  # before version 3, a checkpoint lay between rounds
        self.warmed_up, self.tallies = state["warmed_up"], state["tallies"]
        load_weights(self.learners, state["weights"])
        self.supplies.rng.bit_generator.state = state["rng"]
        self.supplies.replay.restore(state["replay"])
        if self.supplies.priorities:
            self.supplies.priorities.restore(state["priorities"])
        self.collector.restore(state["collector"])

    def _update(self, updates: dict[str, Update], covered: range) -> None:
        for learner, update in updates.items():
            for metric, tensor in update(covered).items():
                name, value = f"{learner}/{metric}", float(tensor)
                if not math.isfinite(value):
                    raise TrainingError(f"Training diverged: {name} is {value} at step {self.step}.")
                total, count = self.tallies.get(name, (0.0, 0))
                self.tallies[name] = total + value, count + 1

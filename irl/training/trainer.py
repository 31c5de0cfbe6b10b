"""The one loop: collect a round of steps, update each learner in order, and yield to whoever is watching.

Methods and agents differ only in their learners, which `build_trainer` puts in order.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from operator import methodcaller
from typing import Any

import numpy as np
from torch import nn

from irl.context import Context, passes_multiple
from irl.core.protocols import Metrics, State
from irl.core.runtime import seeded_torch
from irl.envs.collector import Collector
from irl.envs.vector_collector import VectorCollector
from irl.errors import TrainingError
from irl.interfaces import Collection, Learner, Signal
from irl.io.saving import load_weights, tensors_of, weights_of
from irl.training.early_stopping import EarlyStopping
from irl.training.ema import EMA
from irl.training.restarts import Restarts

Collected = tuple[Any, Sequence[int]]  # a row of each env, and the envs whose episodes were lost before it


class Trainer:
    def __init__(
        self,
        context: Context[Any],
        collector: Collector | VectorCollector,
        collection: Collection,
        signal: Signal,
        learners: Sequence[Learner],
    ) -> None:
        self.context, self.collector, self.collection = context, collector, collection
        self.signal, self.learners, self.actor = signal, learners, context.actor
        self.early_stopping = next((each for each in learners if isinstance(each, EarlyStopping)), None)
        self.restarts = next((each for each in learners if isinstance(each, Restarts)), None)
        average = next((each.average for each in learners if isinstance(each, EMA)), self.actor)
        # What is evaluated and saved.
        self.policy = self.early_stopping.record.best if self.early_stopping else average
        self.modules = _modules(learners, reward=signal.reward, actor=self.actor).to(context.backend.device)
        context.backend.modules.append(self.modules)
        self.round_length = collector.n_envs * collection.round_steps
        self.warmed_up = False
        self.decisions = 0  # actions chosen, each held for `action_repeat` env steps
        self.pending = 0  # those of the round in progress
        self.tallies: dict[str, tuple[float, int]] = {}  # each metric's sum and count

    @property
    def step(self) -> int:
        """Env steps so far, or offline, updates."""
        return self.decisions * self.actor.config.action_repeat

    def rounds(self, pause: Callable[[], bool] = lambda: False) -> Generator[range, None, None]:
        """Train to the budget, yielding the env steps of each round.

        The first round has none: it is the warm start. Whenever `pause()` is true between two steps
        of a round, an empty range is yielded too. At every yield, `state` is complete.
        """
        config, budget, length = self.context.config, self.context.budget, self.round_length
        try:
            if not self.warmed_up:
                self._update(methodcaller("warm_start"), 0)
                self.warmed_up = True
                yield range(0)
            while self.decisions < budget:
                steps = range(
                    self.decisions - self.pending, min((self.decisions // length + 1) * length, budget)
                )
                self._collect(steps, pause)
                if self.decisions < steps.stop:
                    yield range(self.step, self.step)
                    continue
                env_steps = range(steps.start * config.policy.action_repeat, self.step)
                if self.context.env.shared and passes_multiple(env_steps, config.eval.every):
                    self.cut_episodes()  # now, so that the learners see them end
                self._learn(steps)
                self.pending = 0
                yield env_steps
        finally:
            self.collector.close()

    def cut_episodes(self) -> None:
        """Give up the episodes in flight, as when an evaluation needs their env."""
        self.context.replay.cut_episodes(np.arange(self.collector.n_envs))
        self.collector.cut()

    def take_metrics(self) -> dict[str, float]:
        """The means, since the last call, of each learner's metrics and of the episodes' true return."""
        values = {name: total / count for name, (total, count) in self.tallies.items()}
        self.tallies.clear()
        if returns := self.collector.finished_returns:
            values["train_return"] = sum(returns) / len(returns)
            returns.clear()
        if self.early_stopping:
            values["validation_error"] = float(self.early_stopping.record.latest)
        return values

    def require_finite_weights(self) -> None:
        """A finite loss can still have an infinite gradient, so weights are checked before they are saved."""
        for name, tensor in tensors_of(self.modules).items():
            if not tensor.isfinite().all():
                raise TrainingError(f"Training diverged: {name} is not finite at step {self.step}.")

    def state(self) -> State:
        return {
            "step": self.step,
            "pending": self.pending,
            "warmed_up": self.warmed_up,
            "tallies": self.tallies,
            "weights": weights_of(self.modules),
            "rng": self.context.rng.bit_generator.state,
            "replay": self.context.replay.state(),
            "priorities": self.context.priorities and self.context.priorities.state(),
            "collector": self.collector.state(),
        }

    def restore(self, state: State) -> None:
        self.decisions = state["step"] // self.actor.config.action_repeat
        self.pending = state.get("pending", 0)
        self.warmed_up, self.tallies = state["warmed_up"], state["tallies"]
        load_weights(self.modules, state["weights"])
        self.context.rng.bit_generator.state = state["rng"]
        self.context.replay.restore(state["replay"])
        if self.context.priorities:
            self.context.priorities.restore(state["priorities"])
        self.collector.restore(state["collector"])
        if self.context.env.shared or not self.collector.episodes:
            self.cut_episodes()

    def _collect(self, steps: range, pause: Callable[[], bool]) -> None:
        for collected in self._steps_to(steps.stop, pause):
            self._store(*collected)

    def _steps_to(self, stop: int, pause: Callable[[], bool]) -> Iterator[Collected]:
        if self.context.config.counts_updates:  # there is nothing to collect
            self.decisions = stop
        while self.decisions < stop:
            yield self.collector.step(), self.collector.cut_short
            self.decisions += self.collector.n_envs
            self.pending += self.collector.n_envs
            if self.decisions < stop and pause():
                return

    def _store(self, rows: Any, cut_short: Sequence[int]) -> None:
        if cut_short:
            self.context.replay.cut_episodes(np.array(cut_short))
        self.context.replay.add(rows)

    def _learn(self, steps: range) -> None:
        if self.restarts:
            self.restarts.watch()
        # In bursts, envs and networks each stay in the cache for longer.
        if burst := self.collector.n_envs * (self.collection.burst_steps or 0):
            if steps.stop % burst:
                return
            steps = range(steps.stop - burst, steps.stop)
        self._update(methodcaller("update", steps), steps.stop * self.actor.config.action_repeat)

    def _update(self, call: Callable[[Learner], Metrics | None], step: int) -> None:
        # A user's code may draw from torch's stream, as dropout does. Seeded by the step, it resumes exactly.
        seed = self.context.config.seed
        with seeded_torch(seed, f"step {step}") if self.context.plugins else nullcontext():
            for learner in self.learners:
                self._tally(learner, call(learner) or {})

    def _tally(self, learner: Learner, metrics: Metrics) -> None:
        for metric, tensor in metrics.items():
            name, value = f"{learner.name}/{metric}", float(tensor)
            if not math.isfinite(value):
                raise TrainingError(f"Training diverged: {name} is {value} at step {self.step}.")
            total, count = self.tallies.get(name, (0.0, 0))
            self.tallies[name] = total + value, count + 1


def _modules(learners: Sequence[Learner], **others: object) -> nn.ModuleDict:
    """Every tensor of the run. A shared one is saved under its first owner, so the order must stay."""
    owned = {name: module for learner in learners for name, module in learner.modules.items()}
    rest = {name: module for name, module in others.items() if isinstance(module, nn.Module)}
    return nn.ModuleDict(owned | rest)

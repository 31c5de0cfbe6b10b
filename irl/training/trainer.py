"""The one loop: collect a round of steps, update each learner in order, and yield to whoever is watching.

Methods and agents differ only in their learners, which `assembly.py` puts in order.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from operator import methodcaller
from typing import Any, NamedTuple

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
from irl.nets.actor import Actor
from irl.upgrade import still_kept

Collected = tuple[Any, Sequence[int]]  # a row of each env, and the envs whose episodes were lost before it


class Assembly(NamedTuple):
    context: Context[Any]
    collection: Collection
    signal: Signal
    learners: list[Learner]  # in the order of their updates
    agent_learners: Sequence[Learner]  # those of them that the agent made
    policy: Actor  # what is evaluated and saved


class Trainer:
    def __init__(self, assembly: Assembly, collector: Collector | VectorCollector) -> None:
        context = self.context = assembly.context
        self.collector, self.collection = collector, assembly.collection
        self.signal, self.learners = assembly.signal, assembly.learners
        self.actor, self.policy = context.actor, assembly.policy
        self.modules = _modules(self.actor, self.signal, self.learners)
        self.modules.to(context.backend.device)
        context.backend.modules.append(self.modules)
        self.round_length = collector.n_envs * self.collection.round_steps
        # In bursts, envs and networks each stay in the cache for longer.
        self.burst_length = collector.n_envs * (self.collection.burst_steps or self.collection.round_steps)
        self.warmed_up = False
        self.decisions = 0  # actions chosen, each held for `action_repeat` env steps
        self.pending = 0  # those of the round in progress
        self.tallies: dict[str, tuple[float, int]] = {}  # each metric's sum and count

    @property
    def step(self) -> int:
        """Env steps so far, or offline, updates."""
        return self.decisions * self.actor.config.action_repeat

    @property
    def converged(self) -> bool:
        """Whether the rest of the budget would be wasted. Only an offline run can tell."""
        return False

    @property
    def validation_error(self) -> float | None:
        """The policy's error on held-out demos, which is known only while it is a plain clone."""
        if self.context.cloning and self.step == 0:
            return self.context.cloning.validation_error()
        return None

    def rounds(self, pause: Callable[[], bool] = lambda: False) -> Generator[range, None, None]:
        """Train to the budget, yielding the env steps of each round.

        The first round has none: it is the warm start. Whenever `pause()` is true between two steps
        of a round, an empty range is yielded too. At every yield, `state` is complete.
        """
        config, budget = self.context.config, self.context.budget
        try:
            if not self.warmed_up:
                self._update(methodcaller("warm_start"), 0)
                self.warmed_up = True
                yield range(0)
            while self.decisions < budget:
                steps = range(self.decisions - self.pending, min(self._round_end(), budget))
                self._collect(steps, pause)
                if self.decisions < steps.stop:
                    yield range(self.step, self.step)
                    continue
                env_steps = range(steps.start * config.policy.action_repeat, self.step)
                if self.context.env.shared and passes_multiple(env_steps, config.eval.every):
                    self.cut_episodes()  # now, so that the learners see them end
                for learner in self.learners:
                    learner.after_round()
                if not self.collection.burst_steps:
                    self._learn(steps)
                elif self.decisions % self.burst_length == 0:
                    self._learn(range(self.decisions - self.burst_length, self.decisions))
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
        returns = self.collector.finished_returns
        if returns:
            values["train_return"] = sum(returns) / len(returns)
            returns.clear()
        if self.validation_error is not None:
            values["validation_error"] = self.validation_error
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
        self.pending = state["pending"]
        self.warmed_up, self.tallies = state["warmed_up"], state["tallies"]
        load_weights(self.modules, still_kept(state["weights"], self.modules))
        self.context.rng.bit_generator.state = state["rng"]
        self.context.replay.restore(state["replay"])
        if self.context.priorities:
            self.context.priorities.restore(state["priorities"])
        self.collector.restore(state["collector"])
        if self.context.env.shared or not self.collector.episodes:
            self.cut_episodes()

    def _round_end(self) -> int:
        return (self.decisions // self.round_length + 1) * self.round_length

    def _collect(self, steps: range, pause: Callable[[], bool]) -> None:
        for collected in self._steps_to(steps.stop, pause):
            self._store(*collected)

    def _steps_to(self, stop: int, pause: Callable[[], bool]) -> Iterator[Collected]:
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


def _modules(actor: Actor, signal: Signal, learners: Sequence[Learner]) -> nn.ModuleDict:
    """Every tensor of the run. A shared one goes by its first name here, in whatever order learners come."""
    modules = nn.ModuleDict({"actor": actor})
    if isinstance(signal.reward, nn.Module):
        modules["reward"] = signal.reward
    owned = {name: module for learner in learners for name, module in learner.modules.items()}
    modules.update({name: owned[name] for name in sorted(owned) if name not in modules})
    return modules

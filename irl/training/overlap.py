"""A trainer that collects each burst of steps while it learns from the one before."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from irl.cloning.restarts import Restarts
from irl.compile.backend import capturing
from irl.config.batches import why_lockstep
from irl.config.registry import AGENTS
from irl.core.optim import copy_weights
from irl.core.protocols import State
from irl.core.runtime import cpu_settings
from irl.errors import EnvError
from irl.training.assembly import assemble, explorer_of
from irl.training.job import Job
from irl.training.trainer import Collected, Trainer

Work = Callable[[], None]


def suits_overlap(job: Job) -> bool:
    """By default, where the updates come in bursts, and no code of the user's may count on their order."""
    config = job.config
    if config.overlap is not None:
        return config.overlap
    has_bursts = config.has_agent and config.agent in AGENTS and job.collection.burst_steps
    is_plain = (
        not (job.plugins or config.single_env or job.env.vector or config.demo_free) and job.device == "cpu"
    )
    return bool(has_bursts and is_plain and not why_lockstep(config))


class OverlappingTrainer(Trainer):
    """The env keeps the calling thread, and a copy of the actor, which is renewed as the updates begin.

    New rows reach the replay only once the updates are done, so the result does not depend on timing.
    """

    def __init__(self, job: Job) -> None:
        assembly = assemble(job)
        context = assembly.context
        self.acting = copy.deepcopy(context.actor)
        acting = replace(
            context, actor=self.acting, backend=context.backend.apart(), clock=lambda: self.decisions
        )
        self.explorer = explorer_of(job, assembly, acting)
        super().__init__(assembly, job.new_collector(context, self.explorer))
        self.modules["acting"] = self.acting.to(context.backend.device)
        self.is_behind = False  # whether the last steps still await their updates
        self._waiting: Work | None = None  # the env's steps, until a burst makes room for them
        context.run_burst = self._run_burst

    def state(self) -> State:
        return super().state() | {"is_behind": self.is_behind}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.is_behind = state["is_behind"]

    def _round_end(self) -> int:
        """Nothing happens between two bursts, unless a clone is on trial or a report is due."""
        if isinstance(self.explorer, Restarts) and self.explorer.is_open(self.decisions + 1):
            return super()._round_end()
        return min(self._next_report(self.decisions), _next_multiple(self.decisions, self.burst_length))

    def _next_report(self, decisions: int) -> int:
        """The end of the round in which the run is next logged, evaluated or saved."""
        config, repeat = self.context.config, self.actor.config.action_repeat
        periods = filter(None, (config.log.every, config.eval.every, config.checkpoint.every))
        env_step = min(_next_multiple(decisions * repeat, period) for period in periods)
        return _next_multiple((env_step - 1) // repeat, self.round_length)

    def _collect(self, steps: range, pause: Callable[[], bool]) -> None:
        collected: list[Collected] = []
        failures: list[EnvError] = []

        def collect() -> None:
            try:
                collected.extend(self._steps_to(steps.stop, pause))  # which keeps those before a failure
            except EnvError as error:  # the updates have to end first, so that the run can be saved
                failures.append(error)

        if not self.decisions:
            copy_weights(self.acting, self.actor)
        if not self.is_behind:
            collect()
        elif self.context.config.overlap:  # this env may not wait for Python either
            self._side_by_side(self._updates(), collect)
        else:
            self._waiting = collect
            self._updates()()
            self._step_envs_if_waiting()
        for step in collected:
            self._store(*step)
        if failures:
            raise failures[0]

    def _steps_to(self, stop: int, pause: Callable[[], bool]) -> Iterator[Collected]:
        """An env on the GPU draws its random numbers there, so no graph is captured while it steps."""
        with capturing if str(self.context.env.device).startswith("cuda") else nullcontext():
            yield from super()._steps_to(stop, pause)

    def _learn(self, steps: range) -> None:
        """That waits for the next round. It gives the same weights now, which a report should show."""
        self.is_behind = True
        is_reported = self._next_report(self.decisions - self.round_length) == self.decisions
        if self.decisions == self.context.budget or (is_reported and not self.context.config.overlap):
            self._updates()()

    def _updates(self) -> Work:
        self.is_behind = False
        copy_weights(self.acting, self.actor)
        start = (self.decisions - 1) // self.burst_length * self.burst_length
        return partial(super()._learn, range(start, self.decisions))

    def _run_burst(self, burst: Work) -> None:
        """Two threads of Python would only hold each other up, so it is native code that runs aside."""
        if self._waiting:
            self._side_by_side(burst, self._step_envs_if_waiting)
        else:
            burst()

    def _step_envs_if_waiting(self) -> None:
        collect, self._waiting = self._waiting, None
        if collect:
            collect()

    def _side_by_side(self, aside: Work, here: Work) -> None:
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(cpu_settings(self.context.config.threads)(aside))  # each has its own
            here()
            running.result()


def _next_multiple(number: int, period: int) -> int:
    return (number // period + 1) * period

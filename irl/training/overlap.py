"""Trainers that collect each burst of steps while they learn from the one before."""

import copy
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

import joblib

from irl.cloning.restarts import Restarts
from irl.compile.backend import capturing
from irl.config.batches import why_lockstep
from irl.config.registry import AGENTS
from irl.context import passes_multiple
from irl.core.optim import copy_weights
from irl.core.protocols import State
from irl.core.runtime import set_up_thread
from irl.errors import EnvError
from irl.training.assembly import assemble, explorer_of
from irl.training.job import Job
from irl.training.trainer import Collected, Trainer

Work = Callable[[], None]


class OverlappingTrainer(Trainer):
    """That of `--overlap true`, whose env waits for nothing: all of the updates run in a second thread.

    The env keeps the calling thread, and a copy of the actor, which is renewed as the updates begin.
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
        self.is_behind = False  # whether the last burst of steps still awaits its updates
        # It is set up once, since each call into torch would wait for the env to release the GIL.
        self._thread = ThreadPoolExecutor(1, initializer=set_up_thread, initargs=(job.config.threads,))

    def state(self) -> State:
        return super().state() | {"is_behind": self.is_behind}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.is_behind = state["is_behind"]

    def _round_end(self) -> int:
        return _next_multiple(self.decisions, self.burst_length)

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
        if self.is_behind:
            self._catch_up(meanwhile=collect)
        else:
            collect()
        for step in collected:
            self._store(*step)
        if failures:
            raise failures[0]

    def _steps_to(self, stop: int, pause: Callable[[], bool]) -> Iterator[Collected]:
        """An env on the GPU draws its random numbers there, so no graph is captured while it steps."""
        with capturing if str(self.context.env.device).startswith("cuda") else nullcontext():
            yield from super()._steps_to(stop, pause)

    def _learn(self, steps: range) -> None:
        """The updates wait for the next round, unless there is none."""
        self.is_behind = True
        if self.decisions == self.context.budget:
            self._catch_up()

    def _catch_up(self, meanwhile: Work | None = None) -> None:
        self.is_behind = False
        copy_weights(self.acting, self.actor)
        start = (self.decisions - 1) // self.burst_length * self.burst_length
        learn = partial(super()._learn, range(start, self.decisions))
        if meanwhile:
            self._do_both(learn, meanwhile)
        else:
            learn()

    def _do_both(self, aside: Work, here: Work) -> None:
        running = self._thread.submit(aside)
        try:
            here()
        finally:
            wait([running])
        running.result()


class SecondCoreTrainer(OverlappingTrainer):
    """The default's. Two threads of Python would hold each other up, so only native code runs aside.

    It reports at the same steps as a plain trainer, and then owes no updates.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        config = job.config
        self.periods = [*filter(None, (config.log.every, config.eval.every, config.checkpoint.every))]
        self._waiting: list[Work] = []  # the env's steps, until the agent's burst makes room for them
        if joblib.cpu_count() > 1:  # on one core, two threads would push each other out of the cache
            self.context.run_burst = self._run_burst

    @staticmethod
    def suits(job: Job) -> bool:
        """Where the updates come in bursts, and no code of the user's may count on their order.

        A resumed run has to agree, so the device and the number of cores have no say.
        """
        config = job.config
        has_bursts = config.has_agent and config.agent in AGENTS and job.collection.burst_steps
        is_plain = not (config.plugins or config.single_env or job.env.vector or config.demo_free)
        return bool(config.overlap is None and has_bursts and is_plain and not why_lockstep(config))

    def rounds(self, pause: Callable[[], bool] = lambda: False) -> Generator[range, None, None]:
        with closing(super().rounds(pause)) as rounds:
            for steps in rounds:
                if self.is_behind and (pause() or any(passes_multiple(steps, each) for each in self.periods)):
                    self._catch_up()
                yield steps

    def _round_end(self) -> int:
        """Nothing happens between two bursts, unless a clone is on trial or a report is due."""
        if isinstance(self.explorer, Restarts) and self.explorer.is_open(self.decisions + 1):
            return self.decisions + self.round_length
        report = min(_next_multiple(self.step, period) for period in self.periods)
        decisions = (report - 1) // self.actor.config.action_repeat  # the most that fall short of it
        return min(_next_multiple(decisions, self.round_length), super()._round_end())

    def _do_both(self, aside: Work, here: Work) -> None:
        self._waiting.append(here)
        aside()
        if self._waiting:  # as on one core, or when the updates are not compiled
            self._waiting.pop()()

    def _run_burst(self, burst: Work) -> None:
        if self._waiting:
            super()._do_both(burst, self._waiting.pop())
        else:
            burst()


def _next_multiple(number: int, period: int) -> int:
    return (number // period + 1) * period

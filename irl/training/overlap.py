"""A trainer whose env does not wait: each round is collected while the one before it is learned from."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

from irl.compile.backend import Backend, capturing
from irl.core.runtime import cpu_settings
from irl.training.assembly import assemble
from irl.training.job import Job
from irl.training.trainer import Collected, Trainer


class OverlappingTrainer(Trainer):
    """The env keeps the calling thread, and a copy of the actor, which is renewed as each round begins.

    New rows reach the replay only once the updates are done, so the result does not depend on timing.
    """

    def __init__(self, job: Job) -> None:
        assembly = assemble(job.in_whole_rounds())
        context = assembly.context
        # A back end of its own too, since compiling a step saves and restores all that it may change.
        backend = Backend(context.backend.device, context.backend.mode)
        acting = replace(context, actor=copy.deepcopy(context.actor), backend=backend)
        explorer = job.new_explorer(acting, assembly.agent_learners)
        super().__init__(assembly, job.new_collector(context, explorer))
        self.acting = self.modules["acting"] = acting.actor.to(backend.device)

    def _collect(self, steps: range, pause: Callable[[], bool]) -> None:
        previous = range(0) if self.pending else range(max(steps.start - self.round_length, 0), steps.start)
        if not self.pending:
            self.acting.load_state_dict(self.actor.state_dict())
        collected: list[Collected] = []
        with ThreadPoolExecutor(1) as thread:
            updating = thread.submit(self._learn_aside, previous)
            try:
                collected += self._steps_to(steps.stop, pause)  # which keeps those before a failure
            finally:
                updating.result()
                for step in collected:
                    self._store(*step)

    def _steps_to(self, stop: int, pause: Callable[[], bool]) -> Iterator[Collected]:
        """An env on the GPU draws its random numbers there, so no graph is captured while it steps."""
        with capturing if str(self.context.env.device).startswith("cuda") else nullcontext():
            yield from super()._steps_to(stop, pause)

    def _learn(self, steps: range) -> None:
        """That waits for the next round, unless there is none."""
        if steps.stop == self.context.budget:
            super()._learn(steps)

    def _learn_aside(self, steps: range) -> None:
        if steps:
            with cpu_settings(self.context.config.threads):  # which each thread has of its own
                super()._learn(steps)

"""A job whose steps are updates on the demos, so that there is nothing to collect."""

from collections.abc import Callable

from irl.cloning.early_stopping import EarlyStopping
from irl.nets.flows import WhitenedFlowActor
from irl.training.assembly import assemble
from irl.training.job import Job
from irl.training.trainer import Trainer


class OfflineTrainer(Trainer):
    """Where episodes are held out, it keeps the weights that fit them best, and stops early."""

    def __init__(self, job: Job) -> None:
        assembly = assemble(job)
        context, self.early_stopping = assembly.context, None
        if isinstance(context.actor, WhitenedFlowActor):
            context.actor.fit(context.spread_demos())
        if job.demos and len(job.demos.cloned.held_out(1)):
            self.early_stopping = EarlyStopping(assembly.context, assembly.policy)
            assembly.learners.append(self.early_stopping)
            assembly = assembly._replace(policy=self.early_stopping.record.best)
        explorer = job.new_explorer(assembly.context, assembly.agent_learners)
        super().__init__(assembly, job.new_collector(assembly.context, explorer))

    @property
    def converged(self) -> bool:
        return bool(self.early_stopping and self.early_stopping.stops)

    @property
    def validation_error(self) -> float | None:
        return float(self.early_stopping.record.latest) if self.early_stopping else None

    def _collect(self, steps: range, pause: Callable[[], bool]) -> None:
        self.decisions = steps.stop

"""Data-parallel training by local SGD (Stich, 2019, arXiv:1805.09767).

Each process has its own envs and replay, and takes a round's updates alone. Then all weights and optimizer
moments are averaged. So compiled steps stay whole, and no learner knows of the other processes.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from torch import Tensor, nn

from irl.config.batches import why_lockstep
from irl.core.protocols import State
from irl.core.seeding import draw_seed, stream
from irl.core.signals import deferred_signals
from irl.errors import EnvError, InputError, Interrupted, TrainingError
from irl.io.saving import tensors_of
from irl.training.assembly import assemble
from irl.training.job import Job
from irl.training.team import Order, Team
from irl.training.trainer import Trainer


class DistributedTrainer(Trainer):
    """The leader's is driven as any trainer is, and the others `follow`."""

    def __init__(self, job: Job, team: Team) -> None:
        reason = "--overlap has its own timing" if job.config.overlap else why_lockstep(job.config)
        if reason:
            raise InputError(f"This run cannot be shared between processes, since {reason}.")
        job = replace(job.in_whole_rounds(), device=team.own_device(job.device))
        if team.rank:  # processes begin with the same networks, and gather different experience
            job = replace(job, seed=draw_seed(stream(job.seed, f"process {team.rank}")))
        assembly = assemble(job)
        explorer = job.new_explorer(assembly.context, assembly.agent_learners)
        super().__init__(assembly, job.new_collector(assembly.context, explorer))
        self.team = team

    def rounds(self, pause: Callable[[], bool] = lambda: False) -> Generator[range, None, None]:
        """The processes meet only between rounds, so none pauses within one."""
        with closing(super().rounds()) as rounds:
            while not self.warmed_up or self.decisions < self.context.budget:
                self.team.order(Order.ROUND)
                yield self._round(rounds)

    def follow(self) -> None:
        """Work until the leader is done. A signal reaches it too, and it asks for this state to save."""
        with deferred_signals() as signals, closing(super().rounds()) as rounds:
            while (order := self.team.order()) in (Order.ROUND, Order.STATE):
                if order is Order.ROUND:
                    self._round(rounds)
                else:
                    self.team.gather(
                        {key: value for key, value in super().state().items() if key != "weights"}
                    )
        if order is Order.FAIL:
            message = "Stopped, as the first process has."
            raise Interrupted(signals[0], message) if signals else TrainingError(message)

    def state(self) -> State:
        self.team.order(Order.STATE)
        return super().state() | {"followers": self.team.gather(None)[1:]}

    def restore(self, state: State) -> None:
        super().restore(state | state["followers"][self.team.rank - 1] if self.team.rank else state)

    def _round(self, rounds: Generator[range, None, None]) -> range:
        self.team.in_round = True
        try:
            steps = next(rounds)
        except EnvError as error:  # the others are within their round, so there is no state to save
            raise TrainingError(f"In process {self.team.rank}: {error}") from error
        samples = _samples_in(self.modules)
        tensors = [tensor for tensor in tensors_of(self.modules).values() if tensor.is_floating_point()]
        weights = [tensor for tensor in tensors if not any(tensor is sample for sample in samples)]
        # Clones that were trained apart for a whole warm start have no useful mean.
        self.team.agree(weights, average=bool(steps))
        if samples:
            self.team.agree(samples, average=False)
        self.team.in_round = False
        return steps


def _samples_in(modules: nn.Module) -> list[Tensor]:
    """The buffers that modules list as `unaveraged`. The mean of two remembered states was never visited."""
    return [
        module.get_buffer(name) for module in modules.modules() for name in getattr(module, "unaveraged", ())
    ]

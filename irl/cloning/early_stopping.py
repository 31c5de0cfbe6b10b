"""Ends offline cloning once its error on held-out episodes stops falling, and keeps the best weights."""

import copy

import torch
from torch import Tensor, nn

from irl.config.schema import ImitationConfig
from irl.context import Context, passes_multiple
from irl.core.optim import copy_weights
from irl.core.protocols import Metrics
from irl.core.seeding import stream
from irl.interfaces import Learner
from irl.nets.actor import Actor

MOST_ROWS = 4096
FALLING = 0.01  # the share by which the error must fall to count as still falling
# One odd episode can put the least error at an underfitted policy. So later weights are preferred, until
# the error has lost this share of its whole fall.
TOLERANCE = 0.15


class Record(nn.Module):
    first: Tensor
    latest: Tensor
    least: Tensor
    last_fall: Tensor  # the error when it last counted as falling
    stale: Tensor  # measurements since

    def __init__(self, policy: Actor) -> None:
        super().__init__()
        self.best = copy.deepcopy(policy).requires_grad_(False)
        for name in ("first", "latest", "least", "last_fall"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("stale", torch.tensor(0))


class EarlyStopping(Learner):
    name = "early_stopping"

    def __init__(self, context: Context[ImitationConfig], policy: Actor) -> None:
        assert context.expert_data
        self.context, self.config, self.policy = context, context.config.validation, policy
        self.record, self.stops = Record(policy), False
        self.modules = {self.name: self.record}
        # The same rows and noise each time, so that only the policy moves the error.
        rows, device = context.expert_data.cloned.held_out(MOST_ROWS), context.backend.device
        self.batch = context.unpack(torch.from_numpy(context.cloned[rows]).to(device))
        self.noise = policy.cloning_noise(stream(context.config.seed, "validation"), len(rows)).to(device)

    def warm_start(self) -> Metrics:
        error = self._measure()
        for mark in (self.record.first, self.record.least, self.record.last_fall):
            mark.copy_(error)
        self._keep()
        return {}

    def update(self, steps: range) -> Metrics:
        record, self.stops = self.record, False
        if passes_multiple(steps, self.config.every) or steps.stop == self.context.budget:
            error = self._measure()
            record.least.clamp_(max=error)
            # An error that has never fallen below the untrained network's cannot tell which weights are best.
            has_fallen = record.least < record.first
            if not has_fallen or error <= record.least.lerp(record.first, TOLERANCE):
                self._keep()
            if error < record.last_fall - FALLING * record.last_fall.abs():
                record.last_fall.copy_(error)
                record.stale.zero_()
            else:  # a run that is extended after a stop gets its patience anew
                self.stops = bool(record.stale.add_(1) % self.config.patience == 0)
        return {}

    @torch.no_grad()
    def _measure(self) -> Tensor:
        errors = self.policy.cloning_errors(self.batch.obs, self.batch.action, self.noise)
        return self.record.latest.copy_(errors.mean())

    def _keep(self) -> None:
        copy_weights(self.record.best, self.policy)

"""Guesses the actions that demos lack, so that their transitions can still teach the critics."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config import default
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.nets.layers import mlp


def with_guessed_actions(context: Context[Any], signal: Signal) -> Signal:
    if not (signal.saved and context.config.demo_share and context.config.replay.guessed):
        return signal
    learner = InverseDynamics(context)
    return signal._replace(learners=[*signal.learners, learner], guess_action=learner.guess)


class InverseDynamics(Learner):
    """Learns from the agent's own steps which action leads from one state to the next."""

    name = "inverse_dynamics"

    def __init__(self, context: Context[Any]) -> None:
        self.context, self.config = context, context.config.discriminator  # it learns at the same pace
        sizes = [2 * context.actor.obs_size, *default.INVERSE_HIDDEN, context.spaces.action_size]
        self.net = mlp(sizes, "relu")
        self.optimizer = Adam(self.net)
        self.modules = {self.name: nn.ModuleDict({"net": self.net, "optimizer": self.optimizer})}
        self.step = context.compile(self._step, self.name, self.config.updates_per_step * context.budget)

    def guess(self, batch: Batch) -> Tensor:
        action = self._predict(batch)
        if self.context.spaces.discrete:  # each option's chance, over which the critics then average
            return F.normalize(action.relu(), p=1, dim=-1)
        return action.clamp(-1, 1)

    def update(self, steps: range) -> Metrics:
        context, metrics = self.context, {}
        lr = context.learning_rate(self.config, steps)
        for _ in context.updates_due(steps, self.config.updates_per_step):
            metrics = self.step(context.sample_replay(self.config.batch_size), lr)
        return metrics

    def _predict(self, batch: Batch) -> Tensor:
        now, following = map(self.context.actor.normalizer, (batch.obs, batch.next_obs))
        return self.net(torch.cat([now, default.MOVE_GAIN * (following - now)], dim=-1))

    def _step(self, rows: Tensor, lr: Tensor) -> Metrics:
        batch = self.context.unpack(rows)
        loss = (self._predict(batch) - batch.action).square().mean()
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}

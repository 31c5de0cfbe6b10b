"""Adversarial motion priors (Peng et al., 2021, arXiv:2104.02180), on windows of frames.

The discriminator is that of adversarial.py. It sees windows of a few columns, or of an entry of the env's
info, so the demos can be motion clips that hold neither actions nor the rest of the observation.
"""

from operator import attrgetter

import torch
from torch import Tensor

from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Method, Signal
from irl.methods.adversarial import Discriminator, interpolation_weights
from irl.replay.motion import MotionReplay
from irl.rewards.motion import MotionNet, window_batch


class MotionPrior(Method):
    warm_starts = False

    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = MotionLearner(context)
        learner.replay.reward = learner.reward  # so a batch comes with it
        return Signal(attrgetter("reward"), [learner], saved=learner.net)


class MotionLearner(Learner):
    name = "discriminator"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        assert context.expert_data and isinstance(context.replay, MotionReplay)
        self.context, self.replay, self.config = context, context.replay, context.config.discriminator
        self.net = MotionNet(self.replay.motion, self.config, context.config.gamma, context.plugins)
        self.discriminator = Discriminator.for_demos(self.net, self.config, context.expert_data)
        self.modules = {self.name: self.discriminator}
        self.step = context.compile(self._step, self.name, self.config.updates_per_step * context.budget)

    @torch.no_grad()
    def reward(self, windows: Tensor, task: Tensor, terminated: Tensor) -> Tensor:
        device, weight = self.context.backend.device, self.context.config.task_weight
        batch = window_batch(windows.flatten(0, -2).to(device), terminated.flatten().to(device))
        style = self.net(batch).view_as(task).to(task.device)
        return style.lerp(task, weight) if weight else style

    def update(self, steps: range) -> Metrics:
        context, config, size, rng = self.context, self.config, self.config.batch_size, self.context.rng
        metrics, lr = {}, context.learning_rate(config, steps)
        for _ in context.updates_due(steps, config.updates_per_step):
            positions = self.replay.draw(size, rng, last=config.memory)
            policy = self.replay.motion_windows(positions), self.replay.terminated(positions)
            draws = interpolation_weights(rng, size), lr, *self.discriminator.third_class(rng, size)
            metrics = self.step(context.demos.sample(size, rng), *policy, *draws) | {"lr": lr}
        return metrics

    def _step(
        self,
        expert_rows: Tensor,
        windows: Tensor,
        terminated: Tensor,
        epsilon: Tensor,
        lr: Tensor,
        uniform: Tensor | None = None,
    ) -> Metrics:
        expert = Batch.unpack(expert_rows, self.net.spaces)
        pair = window_batch(torch.cat([expert.obs, windows]), torch.cat([expert.terminated, terminated]))
        return self.discriminator.update(pair, epsilon, lr, uniform=uniform)

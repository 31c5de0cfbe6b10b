"""Diversity is all you need (DIAYN; Eysenbach et al., 2019): skills without a reward.

A classifier q(z | s) learns to tell the skill from the state, and log q(z | s') - log p(z) is the reward. The
skills are the tasks of a family (`tasks/skills.py`), so any agent that learns a family can learn them.
"""

import math

import torch
from torch import Tensor, nn

from irl.config.more import DIAYNConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.errors import InputError
from irl.interfaces import Learner, Method, Signal
from irl.nets.actor import Actor
from irl.nets.layers import mlp


class DIAYN(Method):
    warm_starts = False

    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = ClassifierLearner(context)
        return Signal(learner.classifier.reward, [learner])


class ClassifierLearner(Learner):
    name = "diayn"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context, self.config = context, context.config.diayn
        self.classifier = SkillClassifier(context.actor, self.config)
        self.step = context.compile(self._step, self.name, self.config.updates_per_step * context.budget)

    def update(self, steps: range) -> Metrics:
        context, config, metrics = self.context, self.config, {}
        lr = context.learning_rate(config, steps)
        for _ in context.updates_due(steps, config.updates_per_step):
            metrics = self.step(context.sample_replay(config.batch_size, config.memory), lr)
        return metrics

    def _step(self, rows: Tensor, lr: Tensor) -> Metrics:
        return self.classifier.update(self.context.unpack(rows).next_obs, lr)


class SkillClassifier(nn.Module):
    columns: Tensor

    def __init__(self, actor: Actor, config: DIAYNConfig) -> None:
        super().__init__()
        self.actor, self.skills = actor, config.skills
        size = actor.spaces.obs_size - config.skills
        if max(config.columns, default=0) >= size:
            raise InputError(
                f"diayn.columns names column {max(config.columns)}, but the observation's columns "
                f"are 0 to {size - 1}."
            )
        newest = actor.obs_size - actor.spaces.obs_size  # where the last frame begins
        self.register_buffer("columns", newest + torch.tensor(config.columns or range(size)))
        self.net = mlp([len(self.columns), *config.hidden, config.skills], "relu")
        self.optimizer = Adam(self.net)

    def log_likelihood(self, obs: Tensor) -> Tensor:
        """log q(z | s), where the observations hold both."""
        logits = self.net(self.actor.normalizer(obs).index_select(-1, self.columns))
        return (logits.log_softmax(-1) * obs[:, -self.skills :]).sum(-1)

    def reward(self, batch: Batch) -> Tensor:
        return self.log_likelihood(batch.next_obs) + math.log(self.skills)

    def update(self, obs: Tensor, lr: Tensor) -> Metrics:
        log_likelihood = self.log_likelihood(obs)
        self.optimizer.minimize(loss := -log_likelihood.mean(), lr)
        return {"loss": loss.detach(), "confidence": log_likelihood.detach().exp().mean()}

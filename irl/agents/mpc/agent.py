"""MPC plans in a model that it fits to its replay. The hybrid also trains SAC agents, which propose plans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.agents.mpc.planner import PlannedActing, Planner, Planning
from irl.agents.sac import SACAgent
from irl.cloning.prior import BCRegularizer
from irl.config.agents import ExplorationConfig
from irl.config.schema import Config
from irl.context import Context, passes_multiple
from irl.core.batch import REWARD, Batch
from irl.core.optim import Adam, scheduled
from irl.core.protocols import Metrics, Policy
from irl.interfaces import Agent, Collection, Learner, Signal, sampling_actor, stored_reward
from irl.nets.actor import Actor
from irl.nets.dynamics import Dynamics, effect_of
from irl.nets.exploring import Exploring
from irl.nets.layers import EnsembleLinear
from irl.rewards.novelty import without_bonus


class MPCAgent(Agent):
    def collection(self, config: Config) -> Collection:
        return Collection(burst_steps=None, warmup=config.mpc.warmup_steps, replay_size=config.steps)

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        return [ModelLearner(context, signal, [context.actor] if context.config.has_start else [])]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        novice = sampling_actor(context)
        if not context.config.has_start:
            novice = Exploring(novice, context.spaces, ExplorationConfig(random_share=1), lambda: 0, False)
        return _planned(context, learners, novice)


class HybridAgent(SACAgent):
    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        config, learners, actors = context.config, [*super().learners(context, signal)], [context.actor]
        for number in range(2, config.hybrid.agents + 1):
            actors.append(context.actor.sibling())
            regularizer = BCRegularizer(context, actors[-1])
            learners.append(self.learner(context, signal, regularizer, f"agent{number}"))
        return [*learners, ModelLearner(context, signal, actors)]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        return _planned(context, learners, super().explorer(context, learners))


class ModelLearner(Learner):
    """Retrains as the warm-up ends, and regularly after. Each member has its own resample of the replay."""

    name = "model"
    policy_kind = "planner"

    def __init__(self, context: Context[Any], signal: Signal, proposers: Sequence[Actor]) -> None:
        assert signal.reward
        config = context.config
        self.context, self.fitting = context, ModelFitting(model := Dynamics(context.spaces, config.model))
        self.modules = {self.name: self.fitting, "actor": context.actor}
        self.planning = Planning(model, signal.reward, config.mpc, config.gamma, proposers, signal.row_reward)
        self.fits_reward = without_bonus(signal.reward) is stored_reward
        calls = model.config.updates * context.budget / model.config.every
        self.step = context.compile(self._step, self.name, calls)

    def update(self, steps: range) -> Metrics:
        context, model, warmup = self.context, self.fitting.model, self.planning.config.warmup_steps
        config, replay, rng = model.config, context.replay, context.rng
        since = range(steps.start - warmup, steps.stop - warmup)
        if since.stop < 0 or not passes_multiple(since, config.every):
            return {}
        unseen = replay.newest(replay.added - int(model.causes.count))
        model.observe(context.unpack(self._rows(unseen).to(context.backend.device)))
        if config.from_scratch:
            self.fitting.restart(rng)
        resamples = replay.draw((config.members, len(replay)), rng)
        for number in range(config.updates):
            picks = rng.integers(len(replay), size=(config.members, config.batch_size))
            lr = torch.tensor(scheduled(config.lr, "linear", number, config.updates))
            metrics = self.step(self._rows(np.take_along_axis(resamples, picks, axis=1)), lr)
        return metrics

    def _step(self, rows: Tensor, lr: Tensor) -> Metrics:
        return self.fitting.update(self.context.unpack(rows), lr)

    def _rows(self, positions: np.ndarray) -> Tensor:
        rows = self.context.replay[positions]
        if not self.fits_reward:  # the env's reward must not leak into a run that has another
            rows[..., REWARD] = 0
        return torch.from_numpy(rows)


class ModelFitting(nn.Module):
    """Fits an ensemble of dynamics to transitions, by maximum likelihood."""

    def __init__(self, model: Dynamics) -> None:
        super().__init__()
        self.model = model
        self.optimizer = Adam(model)

    def loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """`batch` is [members, B]. Each column's negative log likelihood is weighted by its deviation."""
        predicted = self.model(batch.obs, batch.action)
        squares = (predicted.mean - self.model.effects(effect_of(batch))).square()
        log_variance, logit = predicted.log_variance, predicted.end_logit
        # Unweighted, what is already predicted well would take all of the gradient (Seitzer et al., 2022).
        weights = (log_variance.detach() / 2).exp()
        gaussian = 0.5 * (weights * (squares * (-log_variance).exp() + log_variance)).sum(-1)
        loss = (gaussian + F.softplus(logit) - batch.terminated * logit).mean()
        return loss, {"loss": loss.detach(), "error": squares.detach().mean()}

    def update(self, batch: Batch, lr: Tensor) -> Metrics:
        loss, metrics = self.loss(batch)
        self.optimizer.minimize(loss, lr)
        return metrics

    @torch.no_grad()
    def restart(self, rng: np.random.Generator) -> None:
        """New weights, from a stream that a checkpoint holds."""
        self.optimizer.restart()
        for layer in self.model.modules():
            if isinstance(layer, EnsembleLinear):
                for weight in layer.parameters():
                    weight.copy_(torch.from_numpy(rng.uniform(-layer.bound, layer.bound, weight.shape)))


def _planned(context: Context[Any], learners: Sequence[Learner], novice: Policy) -> Policy:
    model = learners[-1]
    assert isinstance(model, ModelLearner)
    return PlannedActing(Planner(model.planning, context.backend, context.budget), novice)

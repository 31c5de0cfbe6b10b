"""Fits an ensemble of dynamics to transitions, by maximum likelihood."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.nets.dynamics import Dynamics, effect_of
from irl.nets.layers import EnsembleLinear


class ModelFitting(nn.Module):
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

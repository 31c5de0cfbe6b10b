"""Inputs in which a network can find where things are, relative to each other and in each other's frames."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from irl.config import default
from irl.core.seams import TURNS

LEAST_DEVIATION = 0.1  # of a direction that is scaled up, so that one which never varies stays small


class Whitening(nn.Module):
    """An angle becomes its cosine and sine, and each other column is also multiplied by both.

    So a difference of columns, as seen from a turned object, is linear in the result. Whitening then makes
    such small differences as large as the columns themselves.
    """

    radians: Tensor  # [columns, angles]
    mean: Tensor
    matrix: Tensor

    def __init__(self, columns: int, frames: int, angles: Sequence[int]) -> None:
        super().__init__()
        self.size = frames * ((1 + 2 * len(angles)) * columns + 2 * len(angles))
        self.register_buffer("radians", torch.eye(columns)[:, list(angles)])
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("matrix", torch.eye(self.size))

    def forward(self, obs: Tensor, standardised: Tensor) -> Tensor:
        whitened = (self._expanded(obs, standardised) - self.mean) @ self.matrix
        return whitened.clamp(-default.INPUT_CLIP, default.INPUT_CLIP)

    def fit(self, obs: Tensor, standardised: Tensor) -> None:
        is_angle = (self.radians > 0).float()
        low, high = (obs[:, : len(is_angle)] @ is_angle).aminmax(dim=0)
        in_degrees = high - low > math.sqrt(math.prod(TURNS))
        self.radians.copy_(is_angle * torch.where(in_degrees, math.pi / 180, 1.0))
        expanded = self._expanded(obs, standardised).double()
        variances, axes = torch.linalg.eigh(torch.atleast_2d(expanded.T.cov()))
        self.mean.copy_(expanded.mean(0))
        self.matrix.copy_(axes / (variances + LEAST_DEVIATION**2).sqrt() @ axes.T)

    def _expanded(self, obs: Tensor, standardised: Tensor) -> Tensor:
        if not self.radians.numel():
            return standardised
        by_frame = (-1, len(self.radians))
        angles = obs.unflatten(-1, by_frame) @ self.radians
        turns = torch.cat([angles.cos(), angles.sin()], -1)
        others = standardised.unflatten(-1, by_frame) * (self.radians.sum(1) == 0)
        products = (turns.unsqueeze(-1) * others.unsqueeze(-2)).flatten(-2)
        return torch.cat([others, turns, products], -1).flatten(-2)

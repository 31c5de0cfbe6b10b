"""Plain and residual networks, and ensembles of them."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from irl.config.default import Norm
from irl.config.fields import Activation

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}


def mlp(sizes: Sequence[int], activation: Activation, norm: Norm = "none") -> nn.Sequential:
    """Layers from sizes[0] inputs to sizes[-1] linear outputs."""
    hidden = [_hidden_layer(fan_in, width, activation, norm) for fan_in, width in pairwise(sizes[:-1])]
    return nn.Sequential(*hidden, _linear(sizes[-2], sizes[-1], norm))


def residual_net(sizes: Sequence[int], activation: Activation, norm: Norm = "none") -> nn.Sequential:
    """A linear stem, a block x + act(norm(Wx + b)) for each hidden size, and linear outputs."""
    fan_in, *widths, fan_out = sizes
    blocks = [Residual(_hidden_layer(width, width, activation, norm)) for width in widths]
    return nn.Sequential(_linear(fan_in, widths[0], norm), *blocks, _linear(widths[-1], fan_out, norm))


def ensemble_mlp(
    members: int, sizes: Sequence[int], activation: Activation = "relu", normed: bool = True
) -> nn.Sequential:
    """Independent networks, from [B, sizes[0]] or [members, B, sizes[0]] to [members, B, sizes[-1]]."""
    hidden = [
        nn.Sequential(
            EnsembleLinear(members, fan_in, width),
            nn.LayerNorm(width, elementwise_affine=False) if normed else nn.Identity(),
            ACTIVATIONS[activation](),
        )
        for fan_in, width in pairwise(sizes[:-1])
    ]
    return nn.Sequential(*hidden, EnsembleLinear(members, sizes[-2], sizes[-1]))


class Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class Scale(nn.Module):
    """Adam moves each weight by about its learning rate, so a large output would take long to grow."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return self.factor * x


class EnsembleLinear(nn.Module):
    """Several linear layers as one batched product."""

    def __init__(self, members: int, fan_in: int, fan_out: int) -> None:
        super().__init__()
        self.bound = bound = fan_in**-0.5
        self.weight = nn.Parameter(torch.empty(members, fan_in, fan_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, fan_out).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(x.expand(len(self.weight), -1, -1), self.weight) + self.bias


def _linear(fan_in: int, fan_out: int, norm: Norm) -> nn.Module:
    layer = nn.Linear(fan_in, fan_out)
    return spectral_norm(layer) if norm == "spectral" else layer


def _hidden_layer(fan_in: int, width: int, activation: Activation, norm: Norm) -> nn.Module:
    layer = nn.Sequential(_linear(fan_in, width, norm))
    if norm in ("batch", "layer"):
        layer.append(nn.BatchNorm1d(width) if norm == "batch" else nn.LayerNorm(width))
    return layer.append(ACTIVATIONS[activation]())


def concave_net(size: int) -> nn.Sequential:
    """c - sqrt(1 + |Ax + b|²): one hill, which has no second summit however far out it is followed."""
    return nn.Sequential(nn.Linear(size, size), _Hill())


class _Hill(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias - (1 + x.square().sum(-1, keepdim=True)).sqrt()

"""Residual policy learning (Silver et al., 2018, arXiv:1812.06298): a bounded correction to a frozen policy.

    action = clip(base's action + bound * tanh(u)),    u ~ Normal(mean(s, base's action), std)

The base's action is stored ahead of each observation, so no update calls the base. Rewards read the
observation and the whole action, and know nothing of the base.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from irl.nets.distributions import SquashedGaussian
from irl.nets.encoders import Encoding
from irl.nets.layers import mlp
from irl.nets.normalizer import Normalizer


class Corrected(NamedTuple):
    """Its densities are the correction's, in units of its bound, so one target entropy suits any bound."""

    base: Tensor
    bound: float
    correction: SquashedGaussian

    def mode(self) -> Tensor:
        return self._applied(self.correction.mode())

    def sample(self, noise: Tensor) -> Tensor:
        return self._applied(self.correction.sample(noise))

    def sample_with_log_prob(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        correction, log_prob = self.correction.sample_with_log_prob(noise)
        return self._applied(correction), log_prob

    def log_prob(self, action: Tensor) -> Tensor:
        return self.correction.log_prob((action - self.base) / self.bound)

    def cloning_error(self, action: Tensor) -> Tensor:
        """In units of the bound, and before the clip, which has no slope where the base is at its limit."""
        return (self.correction.mode() - (action - self.base) / self.bound).square().mean(-1)

    def _applied(self, correction: Tensor) -> Tensor:
        return (self.base + self.bound * correction).clamp(-1, 1)


class CorrectingActor(Actor):
    def __init__(self, spaces: Spaces, config: PolicyConfig, encoding: Encoding | None = None) -> None:
        super().__init__(spaces, config, encoding)
        self.normalizer = _OfTheObservation(self.obs_size, spaces.pixels, self.encoding.config.related)

    def build(self) -> None:
        super().build()
        with torch.no_grad():  # it starts as the base
            for weight in self.net[-1].parameters():
                weight.zero_()

    def new_head(self, hidden: tuple[int, ...], outputs: int) -> torch.nn.Sequential:
        activation = self.config.activation
        return self.new_network(lambda size: mlp([size, *hidden, outputs], activation), self.action_size)

    def forward(self, obs: Tensor) -> Any:
        base = obs[..., : self.action_size]
        correction = self.distribution(self.net(torch.cat([self.normalizer(obs), base], -1)), None)
        assert isinstance(correction, SquashedGaussian)
        return Corrected(base, 2 * self.config.correction, correction)

    def judged(self, obs: Tensor, action: Tensor) -> Tensor:
        """With the correction in units of its bound, since a small one is lost in the whole action."""
        return torch.cat([action, (action - obs[..., : self.action_size]) / (2 * self.config.correction)], -1)

    @property
    def judged_size(self) -> int:
        return 2 * self.action_size


class _OfTheObservation(Normalizer):
    """It passes over the base's action."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[..., -len(self.mean) :])

    def observe(self, x: Tensor) -> None:
        super().observe(x[..., -len(self.mean) :])

"""Action distributions. Noise is passed in, so that sampling is a pure function."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# The density is zero or infinite on the bound itself, where demo actions often lie.
ACTION_LIMIT = 1 - 1e-6


class SquashedGaussian(NamedTuple):
    """tanh(u) for u ~ Normal(mean, std): actions in [-1, 1]."""

    mean: Tensor
    log_std: Tensor

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def expectation(self) -> Tensor:
        """Without the noise, which cloning leaves untrained."""
        return self.mode()

    def sample(self, noise: Tensor) -> Tensor:
        return self._unsquashed(noise).tanh()

    def sample_with_log_prob(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        unsquashed = self._unsquashed(noise)
        return unsquashed.tanh(), self._log_density(unsquashed, noise)

    def log_prob(self, action: Tensor) -> Tensor:
        unsquashed = action.clamp(-ACTION_LIMIT, ACTION_LIMIT).atanh()
        return self._log_density(unsquashed, (unsquashed - self.mean) / self.log_std.exp())

    def entropy(self) -> Tensor:
        """Of the Gaussian before squashing, since the squashed one has no closed form."""
        return (self.log_std + 0.5 + LOG_SQRT_2PI).sum(-1)

    def cloning_error(self, action: Tensor) -> Tensor:
        """Squared error, which leaves the noise to the agent and is finite on the bounds."""
        return (self.mode() - action).square().mean(-1)

    def _unsquashed(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def _log_density(self, unsquashed: Tensor, noise: Tensor) -> Tensor:
        gaussian = -0.5 * noise.square() - self.log_std - LOG_SQRT_2PI
        # log(1 - tanh(u)^2), in a form that stays finite for large u.
        log_slope = 2 * (math.log(2) - unsquashed - F.softplus(-2 * unsquashed))
        return (gaussian - log_slope).sum(-1)


class Categorical(NamedTuple):
    """One-hot actions."""

    log_probs: Tensor

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(rng.gumbel(size=shape).astype(np.float32))

    def mode(self) -> Tensor:
        return _one_hot_of_largest(self.log_probs)

    def expectation(self) -> Tensor:
        return self.log_probs.exp()

    def sample(self, noise: Tensor) -> Tensor:
        return _one_hot_of_largest(self.log_probs + noise)

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def cloning_error(self, action: Tensor) -> Tensor:
        """Cross-entropy."""
        return -self.log_prob(action)


Distribution = SquashedGaussian | Categorical


def _one_hot_of_largest(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter(-1, scores.argmax(-1, keepdim=True), 1.0)

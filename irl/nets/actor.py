"""The policy network that every agent trains."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from irl.config.schema import PolicyConfig
from irl.core.spaces import Spaces
from irl.nets.distributions import Categorical, Distribution, SquashedGaussian
from irl.nets.layers import mlp
from irl.nets.normalizer import Normalizer

LOG_STD_RANGE = (-5.0, 2.0)  # saved policies rely on these values


# A term that others add to an agent's loss, given observations and the actor's distribution at them.
Penalty = Callable[[Tensor, Distribution], Tensor | float]


def no_penalty(obs: Tensor, policy: Distribution) -> float:
    return 0.0


class Actor(nn.Module):
    """Maps flattened observations to a distribution over actions."""

    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        super().__init__()
        self.spaces, self.config = spaces, config
        self.normalizer = Normalizer(spaces.obs_size)
        heads = 2 if config.state_dependent_std and not spaces.discrete else 1
        self.net = mlp([spaces.obs_size, *config.hidden, heads * spaces.action_size], config.activation)
        if not spaces.discrete:
            self.log_std = nn.Parameter(torch.full([spaces.action_size], math.log(config.initial_std)))
        with torch.no_grad():  # start out centred, with the stated noise, in every state
            for weight in self.net[-1].parameters():
                weight.mul_(0.01)

    def forward(self, obs: Tensor) -> Distribution:
        out = self.net(self.normalizer(obs))
        if self.spaces.discrete:
            return Categorical(out.log_softmax(-1))
        mean, offset = (
            out.chunk(2, dim=-1) if self.config.state_dependent_std else (out, torch.zeros_like(out))
        )
        return SquashedGaussian(mean, (self.log_std + offset).clamp(*LOG_STD_RANGE))

    def noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> Tensor:
        """What the distribution's `sample` takes."""
        kind = Categorical if self.spaces.discrete else SquashedGaussian
        return kind.noise(rng, (*batch_shape, self.spaces.action_size))

    @property
    def device(self) -> torch.device:
        return self.normalizer.mean.device

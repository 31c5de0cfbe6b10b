"""Actors for demos with several ways to act in one state, where a single Gaussian takes their mean.

    mixture   a mixture density network    Bishop, 1994
    flow      conditional flow matching    flows.py

Both model the actions themselves, and clip them, since demos often lie on a bound, where atanh is infinite.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.nets.actor import Actor
from irl.nets.choosing import ChoosingActor
from irl.nets.correcting import CorrectingActor
from irl.nets.decentralised import DecentralisedActor
from irl.nets.distributions import LOG_SQRT_2PI, Categorical
from irl.nets.encoders import Encoding
from irl.nets.flows import FlowActor, WhitenedFlowActor

# Saved policies rely on this value.
LEAST_STD = 0.01  # or a component would spend itself on a value that repeats exactly, as in a pause


def new_actor(spaces: Spaces, config: PolicyConfig, encoding: Encoding | None = None) -> Actor:
    if config.correction:
        return CorrectingActor(spaces, config, encoding)
    whitened = ChoosingActor if config.draws > 1 else WhitenedFlowActor
    flow = whitened if config.whitened else FlowActor
    heads = {"gaussian": Actor, "mixture": MixtureActor, "flow": flow}
    return (heads[config.head] if config.agents == "joint" else DecentralisedActor)(spaces, config, encoding)


class GaussianMixture(NamedTuple):
    choice: Categorical  # of a component, [..., components]
    mean: Tensor  # [..., components, size]
    std: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        each = -0.5 * ((action.unsqueeze(-2) - self.mean) / self.std).square() - self.std.log() - LOG_SQRT_2PI
        return (self.choice.log_probs + each.sum(-1)).logsumexp(-1)

    def mode(self) -> Tensor:
        """The mean of the likeliest component."""
        return (self.choice.mode().unsqueeze(-1) * self.mean).sum(-2)

    def sample(self, noise: Tensor) -> Tensor:
        gumbel, normal = noise.split(list(self.mean.shape[-2:]), dim=-1)
        drawn = self.mean + self.std * normal.unsqueeze(-2)
        return (self.choice.sample(gumbel).unsqueeze(-1) * drawn).sum(-2)


class MixtureActor(Actor):
    def build(self) -> None:
        components = self.config.components
        self.net = self.new_head(self.config.hidden, components * (1 + 2 * self.action_size))
        # Components that began alike would stay alike.
        self.centres = nn.Parameter(torch.empty(components, self.action_size).uniform_(-0.5, 0.5))

    def mixture(self, obs: Tensor) -> GaussianMixture:
        out = self.net(self.normalizer(obs)).unflatten(-1, (self.config.components, -1))
        logits, mean, spread = out.split([1, self.action_size, self.action_size], dim=-1)
        choice = Categorical(logits.squeeze(-1).log_softmax(-1))
        return GaussianMixture(choice, self.centres + mean, LEAST_STD + F.softplus(spread))

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        mixture = self.mixture(obs)
        return (mixture.mode() if noise is None else mixture.sample(noise)).clamp(-1, 1)

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.mixture(obs).log_prob(action)

    def cloning_errors(self, obs: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """The negative log likelihood, for each number of the action."""
        return -self.log_prob(obs, action) / self.action_size

    def noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> Tensor:
        gumbel = Categorical.noise(rng, (*batch_shape, self.config.components))
        return torch.cat([gumbel, super().noise(rng, batch_shape)], dim=-1)

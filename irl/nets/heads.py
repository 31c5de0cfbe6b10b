"""Actors for demos with several ways to act in one state, where a single Gaussian takes their mean.

    mixture   a mixture density network    Bishop, 1994
    flow      conditional flow matching    Lipman et al., 2023, arXiv:2210.02747

Both model the actions themselves, and clip them, since demos often lie on a bound, where atanh is infinite.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.default import PolicyConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.nets.actor import Actor
from irl.nets.correcting import CorrectingActor
from irl.nets.decentralised import DecentralisedActor
from irl.nets.distributions import LOG_SQRT_2PI, Categorical, SquashedGaussian
from irl.nets.encoders import Encoding
from irl.nets.layers import mlp
from irl.nets.whitening import Whitening

# Saved policies rely on these values.
LEAST_STD = 0.01  # or a component would spend itself on a value that repeats exactly, as in a pause
FLOW_STD = 0.5  # of the noise that flows to the actions, which span -1 to 1
TIME_FREQUENCIES = (1, 2, 4)
INPUT_NOISE = 0.1  # on a whitened flow's inputs as it learns, or it would learn each episode by heart
STEADY_DRAWS, STEADY_STD = 16, 0.6


def new_actor(spaces: Spaces, config: PolicyConfig, encoding: Encoding | None = None) -> Actor:
    if config.correction:
        return CorrectingActor(spaces, config, encoding)
    flow = WhitenedFlowActor if config.whitened else FlowActor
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


class FlowActor(Actor):
    """Noise x0 flows to an action x1 along x = (1 - t) x0 + t x1, and the flow is followed by Euler's method.

    The network predicts x1, from which the velocity is (x1 - x) / (1 - t). To predict the velocity itself, it
    would have to carry all of the noise through layers that may be narrower than a chunk.
    """

    frequencies: Tensor

    def build(self) -> None:
        hidden, size = self.config.hidden, self.action_size
        self.net = self.new_head(hidden[:-1] or hidden, hidden[-1])
        inputs = hidden[-1] + size + len(TIME_FREQUENCIES)
        self.denoiser = mlp([inputs, *hidden, size], self.config.activation)
        self.register_buffer("frequencies", math.pi * torch.tensor(TIME_FREQUENCIES))

    def destination(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """`t` is [..., 1]."""
        return self.denoiser(torch.cat([features, x / FLOW_STD, (t * self.frequencies).cos()], dim=-1))

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """The deterministic action flows from the middle of the noise."""
        return self.flow(self.net(self.normalizer(obs)), noise).clamp(-1, 1)

    def flow(self, features: Tensor, noise: Tensor | None) -> Tensor:
        steps, zero = self.config.flow_steps, torch.zeros_like(features[..., :1])
        x = zero.expand(*zero.shape[:-1], self.action_size) if noise is None else FLOW_STD * noise
        for step in range(steps):
            x = x + (self.destination(features, x, zero + step / steps) - x) / (steps - step)
        return x

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        raise InputError("A flow head gives samples, and no density.")

    def cloning_errors(self, obs: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        return self.flow_errors(self.net(self.normalizer(obs)), action, noise)

    def flow_errors(self, features: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """The squared error of the velocity, weighted by (1 - t)^2."""
        start, t = noise.split([self.action_size, 1], dim=-1)
        x = (1 - t) * FLOW_STD * start + t * action
        return (self.destination(features, x, t) - action).square().mean(-1)

    def cloning_noise(self, rng: np.random.Generator, count: int) -> Tensor:
        times = torch.from_numpy(rng.random((count, 1), dtype=np.float32))
        return torch.cat([SquashedGaussian.noise(rng, (count, self.action_size)), times], dim=-1)


class WhitenedFlowActor(FlowActor):
    """It flows to what a linear fit of the first action leaves open, at that remainder's own scale.

    A position command is nearly the position itself, and all the skill is in the little that they differ.

    The middle of the noise may flow to an action that changes nothing, and the policy would then take it for
    ever. So its deterministic decisions go through a fixed cycle of draws.
    """

    line: Tensor
    origin: Tensor
    spread: Tensor

    def build(self) -> None:
        config, size = self.config, self.action_size
        if max(config.angles, default=0) >= self.spaces.obs_size:
            raise InputError(f"policy.angles must name columns from 0 to {self.spaces.obs_size - 1}.")
        self.whitening = Whitening(self.spaces.obs_size, config.frames, config.angles)
        inputs = self.whitening.size + size + len(TIME_FREQUENCIES)
        self.denoiser = mlp([inputs, *config.hidden, size], config.activation)
        self.register_buffer("frequencies", math.pi * torch.tensor(TIME_FREQUENCIES))
        self.register_buffer("line", torch.zeros(self.whitening.size, size))
        self.register_buffer("origin", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        self.steady_noise = STEADY_STD * torch.randn(STEADY_DRAWS, size)
        self.steady_noise[0] = 0

    @torch.no_grad()
    def fit(self, demos: Batch) -> None:
        self.whitening.fit(demos.obs, self.normalizer(demos.obs))
        inputs, chunk = self._inputs(demos.obs).double(), self.config.chunk
        first = demos.action[:, : self.spaces.action_size].double()
        gram = inputs.T @ inputs + torch.eye(inputs.shape[1], device=inputs.device)
        self.line.copy_(torch.linalg.solve(gram, inputs.T @ (first - first.mean(0))).repeat(1, chunk))
        self.origin.copy_(first.mean(0).repeat(chunk))
        left = (demos.action - self._expected(inputs.float())).unflatten(1, (chunk, -1))
        self.spread.copy_((left.square().mean((0, 1)).sqrt() / FLOW_STD + 1e-6).repeat(chunk))

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        inputs = self._inputs(obs)
        return (self._expected(inputs) + self.spread * self.flow(inputs, noise)).clamp(-1, 1)

    def cloning_errors(self, obs: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        inputs, (of_flow, of_inputs) = self._inputs(obs), noise.tensor_split([self.action_size + 1], -1)
        left = (action - self._expected(inputs)) / self.spread
        return self.flow_errors(inputs + INPUT_NOISE * of_inputs, left, of_flow)

    def cloning_noise(self, rng: np.random.Generator, count: int) -> Tensor:
        of_inputs = SquashedGaussian.noise(rng, (count, self.whitening.size))
        return torch.cat([super().cloning_noise(rng, count), of_inputs], dim=-1)

    def _inputs(self, obs: Tensor) -> Tensor:
        return self.whitening(obs, self.normalizer(obs))

    def _expected(self, inputs: Tensor) -> Tensor:
        return self.origin + inputs @ self.line

"""Actors that learn by conditional flow matching (Lipman et al., 2023, arXiv:2210.02747)."""

import math

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import Batch
from irl.errors import InputError
from irl.nets.actor import Actor
from irl.nets.distributions import SquashedGaussian
from irl.nets.layers import mlp
from irl.nets.whitening import Whitening

# Saved policies rely on these values.
FLOW_STD = 0.5  # of the noise that flows to the actions, which span -1 to 1
TIME_FREQUENCIES = (1, 2, 4)
INPUT_NOISE = 0.1  # on a whitened flow's inputs as it learns, or it would learn each episode by heart
STEADY_DRAWS, STEADY_STD = 16, 0.6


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
        inputs, chunk = self.inputs(demos.obs).double(), self.config.chunk
        first = demos.action[:, : self.spaces.action_size].double()
        gram = inputs.T @ inputs + torch.eye(inputs.shape[1], device=inputs.device)
        self.line.copy_(torch.linalg.solve(gram, inputs.T @ (first - first.mean(0))).repeat(1, chunk))
        self.origin.copy_(first.mean(0).repeat(chunk))
        left = (demos.action - self.expected(inputs.float())).unflatten(1, (chunk, -1))
        self.spread.copy_((left.square().mean((0, 1)).sqrt() / FLOW_STD + 1e-6).repeat(chunk))

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.drawn(self.inputs(obs), noise)

    def drawn(self, inputs: Tensor, noise: Tensor | None) -> Tensor:
        return (self.expected(inputs) + self.spread * self.flow(inputs, noise)).clamp(-1, 1)

    def cloning_errors(self, obs: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        inputs, (of_flow, of_inputs) = self.inputs(obs), noise.tensor_split([self.action_size + 1], -1)
        left = (action - self.expected(inputs)) / self.spread
        return self.flow_errors(inputs + INPUT_NOISE * of_inputs, left, of_flow)

    def cloning_noise(self, rng: np.random.Generator, count: int) -> Tensor:
        of_inputs = SquashedGaussian.noise(rng, (count, self.whitening.size))
        return torch.cat([super().cloning_noise(rng, count), of_inputs], dim=-1)

    def inputs(self, obs: Tensor) -> Tensor:
        return self.whitening(obs, self.normalizer(obs))

    def expected(self, inputs: Tensor) -> Tensor:
        return self.origin + inputs @ self.line

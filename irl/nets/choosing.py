"""A flow that draws several chunks, and plays the one that its critic likes best."""

import numpy as np
import torch
from torch import Tensor, nn

from irl.nets.distributions import SquashedGaussian
from irl.nets.flows import STEADY_DRAWS, WhitenedFlowActor
from irl.nets.layers import mlp

# Saved policies rely on these values.
CRITIC_HIDDEN = (128, 128)
DRAW_STDS = 0.3, 1.5  # of the first draw and the last. Usual chunks are precise, and rare ones get unstuck.


def critic_network(inputs: int) -> nn.Sequential:
    return mlp([inputs, *CRITIC_HIDDEN, 1], "silu", "layer")


class ChoosingActor(WhitenedFlowActor):
    """Its noise holds that of each draw."""

    def build(self) -> None:
        super().build()
        self.choice_size = self.config.played_steps * self.spaces.action_size
        self.critic = critic_network(self.whitening.size + self.choice_size)
        for weight in self.critic[-1].parameters():  # so it begins as the clone, which takes the first draw
            nn.init.zeros_(weight)
        self.steady_noise = torch.randn(STEADY_DRAWS, self.config.draws * self.action_size)

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        assert self.steady_noise is not None
        draws = self.config.draws
        inputs = self.inputs(obs).unsqueeze(-2).expand(*obs.shape[:-1], draws, -1)
        noise = self.steady_noise[0].expand(*obs.shape[:-1], -1) if noise is None else noise
        stds = torch.linspace(*DRAW_STDS, draws, device=obs.device).unsqueeze(-1)
        chunks = self.drawn(inputs, stds * noise.unflatten(-1, (draws, -1)))
        best = self.q(inputs, self.choice(inputs, chunks)).argmax(-1, keepdim=True)
        is_best = best == torch.arange(draws, device=obs.device)
        return (is_best.unsqueeze(-1) * chunks).sum(-2)

    def choice(self, inputs: Tensor, chunk: Tensor) -> Tensor:
        """What is played of a chunk, as the flow sees it."""
        size = self.choice_size
        return (chunk[..., :size] - self.expected(inputs)[..., :size]) / self.spread[:size]

    def q(self, inputs: Tensor, choice: Tensor) -> Tensor:
        return self.critic(torch.cat([inputs, choice], -1)).squeeze(-1)

    def noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> Tensor:
        return SquashedGaussian.noise(rng, (*batch_shape, self.config.draws * self.action_size))

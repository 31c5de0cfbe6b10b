"""The RE3 exploration bonus (Seo et al., 2021), added to another reward."""

import numpy as np
import torch
from torch import Tensor, nn

from irl.config.agents import NoveltyConfig
from irl.core.batch import Batch
from irl.core.protocols import Metrics, Reward
from irl.nets.actor import Actor
from irl.nets.layers import mlp
from irl.nets.normalizer import Normalizer

LEAST_UNIT = 0.05  # of the remembered states' spread


class Novelty(nn.Module):
    """The reward of `base`, plus weight * log(1 + d) for arriving in a state.

    d is the distance to the k-th nearest remembered state in a fixed random embedding, in units of that
    distance among the remembered states themselves.
    """

    memory: Tensor
    unit: Tensor
    weight: Tensor
    unaveraged = ("memory", "unit")  # several processes all take the first one's

    def __init__(self, base: Reward, actor: Actor, config: NoveltyConfig) -> None:
        super().__init__()
        self.base, self.config = base, config
        # It observes nothing, so it only scales pixels, and the embedding never moves.
        scaling = Normalizer(actor.obs_size, np.tile(actor.spaces.pixels, actor.config.frames))
        network = actor.new_network(lambda size: mlp([size, 2 * config.features, config.features], "relu"))
        self.scaling, self.network = scaling, network.requires_grad_(False)
        self.register_buffer("memory", torch.zeros(config.memory, config.features))
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("weight", torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        distance = self._distance(self.embed(batch.next_obs), self.config.neighbour)
        return self.base(batch) + self.weight * (1 + distance / self.unit).log()

    def embed(self, obs: Tensor) -> Tensor:
        return self.network((obs - self.scaling.mean) / self.scaling.scale)

    @torch.no_grad()
    def update(self, newest: Batch, step: int, rng: np.random.Generator) -> Metrics:
        """Each slot takes one of the newest states with their share of all `step` states so far."""
        slots = np.flatnonzero(rng.random(len(self.memory)) < len(newest.obs) / step)
        if len(slots):
            self.memory[slots] = self.embed(newest.next_obs[rng.integers(len(newest.obs), size=len(slots))])
            apart = self._distance(self.memory, min(self.config.neighbour + 1, len(self.memory))).mean()
            # A few states fill the memory at first, and nothing is then known of their spacing.
            self.unit.copy_(torch.maximum(apart, LEAST_UNIT * self.memory.std(0, correction=0).norm()) + 1e-6)
        return {"weight": self.weight.fill_(self.config.weight * 0.5 ** (step / self.config.half_life))}

    def _distance(self, embedded: Tensor, neighbour: int) -> Tensor:
        centre = self.memory.mean(0)  # far from it, the squares below would lose their small difference
        points, known = embedded - centre, self.memory - centre
        squares = known.square().sum(-1) - 2 * points @ known.T
        nearest = squares.topk(neighbour, largest=False).values[:, -1] + points.square().sum(-1)
        return nearest.clamp(min=0).sqrt()


def without_bonus(reward: Reward) -> Reward:
    return reward.base if isinstance(reward, Novelty) else reward

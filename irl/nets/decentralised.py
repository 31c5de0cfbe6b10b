"""Several agents that each act on their own observation.

Critics and discriminators see them all. That is centralised training with decentralised execution, as in
MADDPG (Lowe et al., 2017), MAPPO (Yu et al., 2022) and centralised MAGAIL (Song et al., 2018).
"""

from collections.abc import Iterable
from itertools import cycle, repeat
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.nets.actor import Actor
from irl.nets.distributions import Categorical, Distribution, Factored, SquashedGaussian
from irl.nets.normalizer import Normalizer


class DecentralisedActor(Actor):
    """To an RL algorithm it is one policy, whose distribution is the product of the agents' own."""

    def build(self) -> None:
        agents, shared = _agents(self.spaces, self.config), self.config.agents == "shared"
        if shared:
            pixels = np.tile(self.spaces.pixels, self.config.frames)
            self.normalizer = PooledNormalizer(self.config.frames, len(agents), agents[0].obs_size, pixels)
        self.sizes = [own.obs_size for own in agents]
        self.action_sizes = [own.action_size for own in agents]
        self.blocks = [block for own in agents for block in own.coding.blocks]
        distinct = agents[:1] if shared else agents
        self.members = nn.ModuleList(Actor(own, self.config, self.encoding) for own in distinct)
        for member in self.members:  # they get what the critics get
            member.add_module("normalizer", nn.Identity())

    def forward(self, obs: Tensor) -> Distribution:
        seen = self.normalizer(obs).unflatten(-1, (self.config.frames, -1)).split(self.sizes, dim=-1)
        masking = self.masking(obs)
        maskings: Iterable[Tensor | None] = (
            repeat(None) if masking is None else masking.split(self.action_sizes, dim=-1)
        )
        members = cast(list[Actor], self.members)
        policies = [
            member.distribution(member.net(own.flatten(-2)), added)
            for member, own, added in zip(cycle(members), seen, maskings)
        ]
        if self.spaces.continuous:
            return SquashedGaussian(*(torch.cat(each, dim=-1) for each in zip(*policies, strict=True)))
        return Factored(self.blocks, [factor for policy in policies for factor in _factors(policy)])


class PooledNormalizer(Normalizer):
    """All agents get the same statistics, or a shared network would not be one policy."""

    def __init__(self, frames: int, agents: int, size: int, pixels: np.ndarray) -> None:
        super().__init__(frames * agents * size, pixels)
        self.shape = frames, agents, size

    def observe(self, x: Tensor) -> None:
        for own in x.reshape(-1, *self.shape).split(1, dim=2):
            super().observe(own.expand(-1, *self.shape))

    def fit(
        self, demos: Iterable[Tensor], spaces: Spaces, noise: np.ndarray | None = None, relations: Any = None
    ) -> None:
        super().fit(demos, spaces, noise, relations)
        for values in self.scale.view(self.shape), self.variance.view(self.shape):  # of sparse columns
            values.copy_(values.amax(1, keepdim=True))

    def ignore(self, columns: np.ndarray) -> None:
        """Only those that are marked for every agent."""
        super().ignore(np.all(columns.reshape(self.shape[1:]), axis=0, keepdims=True))


def _factors(policy: Distribution) -> Iterable[SquashedGaussian | Categorical]:
    if isinstance(policy, Categorical):
        return [Categorical(policy.log_probs.unsqueeze(-2))]
    return policy.factors if isinstance(policy, Factored) else [policy]


def _agents(spaces: Spaces, config: PolicyConfig) -> list[Spaces]:
    """Each agent's own spaces, in the order of their columns."""
    obs, action = spaces.observation, spaces.action
    if not (isinstance(obs, Dict) and isinstance(action, Dict) and obs.keys() == action.keys()):
        raise InputError(
            f"--policy.agents {config.agents} needs an observation and an action for each of several agents, "
            "as a PettingZoo env has: two Dicts with the same keys. Otherwise use --policy.agents joint."
        )
    if config.memory or config.chunk > 1 or config.head != "gaussian":
        raise InputError(
            "Agents that act on their own observations take no policy.memory, chunk or head. Use "
            "policy.frames, or one policy that sees them all: --policy.agents joint."
        )
    agents = {name: Spaces(obs[name], action[name]) for name in sorted(obs)}
    first = min(agents)
    unlike = [name for name, own in agents.items() if own.description != agents[first].description]
    if config.agents == "shared" and unlike:
        raise InputError(
            f"A shared policy needs agents with the same spaces, and {unlike[0]}'s are not {first}'s. "
            "Use --policy.agents separate."
        )
    return list(agents.values())

"""The policy network that every agent trains."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from irl.config import default
from irl.config.default import PolicyConfig
from irl.config.fields import Activation
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.nets.distributions import Categorical, Distribution, Factored, SquashedGaussian
from irl.nets.encoders import Encoding
from irl.nets.layers import ACTIVATIONS, ensemble_mlp, mlp
from irl.nets.memory import Memory
from irl.nets.mixture import task_network
from irl.nets.normalizer import Normalizer

# Finite, so that a probability of zero times its logarithm is zero. An illegal option is worse than one that
# the demos never chose, which is then taken where nothing else is legal.
UNUSED_LOGIT, ILLEGAL_LOGIT = -1e3, -1e4

# A term that others add to an agent's loss, given observations and the actor's distribution at them.
Penalty = Callable[[Tensor, Distribution], Tensor | float]


def no_penalty(obs: Tensor, policy: Distribution) -> float:
    return 0.0


class Actor(nn.Module):
    """Maps flattened observations to a distribution over actions.

    With `memory`, it maps the state that `remember` gives instead. Other heads are in `heads.py`.
    """

    log_std: Tensor  # None where every action is a choice
    unused: Tensor | None
    steady_noise: Tensor | None  # rows that its deterministic decisions take in turn, where it has any

    def __init__(self, spaces: Spaces, config: PolicyConfig, encoding: Encoding | None = None) -> None:
        super().__init__()
        self.spaces, self.config, self.encoding = spaces, config, encoding or Encoding()
        self.obs_size = config.frames * spaces.obs_size
        pixels = np.tile(spaces.pixels, config.frames)
        self.normalizer = Normalizer(self.obs_size, pixels, self.encoding.config.related, config.frames)
        self.action_size, self.blocks = config.chunk * spaces.action_size, config.chunk * spaces.coding.blocks
        self.memory = self.new_memory() if config.memory else None
        unused = torch.tensor(UNUSED_LOGIT * np.tile(spaces.mask.unused, config.chunk), dtype=torch.float32)
        self.register_buffer("unused", unused if unused.any() else None)
        self.register_buffer("steady_noise", None)
        self.build()

    def build(self) -> None:
        has_numbers = not all(block.options for block in self.blocks)
        self.has_offsets = has_numbers and self.config.state_dependent_std
        self.net = self.new_head(self.config.hidden, (1 + self.has_offsets) * self.action_size)
        if has_numbers:
            self.log_std = nn.Parameter(torch.full([self.action_size], math.log(self.config.initial_std)))
        else:
            self.register_parameter("log_std", None)
        with torch.no_grad():  # start out centred, with the stated noise, in every state
            for weight in self.net[-1].parameters():
                weight.mul_(default.OUTPUT_GAIN)

    def forward(self, obs: Tensor) -> Distribution:
        return self.distribution(self.net(obs if self.memory else self.normalizer(obs)), self.masking(obs))

    def masking(self, obs: Tensor) -> Tensor | None:
        """What is added to the logits, so that forbidden options are never chosen."""
        if not self.spaces.mask.parts or self.memory or self.config.chunk > 1:
            return self.unused
        illegal = _illegal_logits(obs, self.spaces)
        return illegal if self.unused is None else illegal + self.unused

    def distribution(self, out: Tensor, masking: Tensor | None) -> Distribution:
        """From the network's output."""
        mean, offset = out.chunk(2, dim=-1) if self.has_offsets else (out, None)
        if masking is not None:
            mean = mean + masking
        if self.spaces.discrete and self.config.chunk == 1:
            return Categorical(mean.log_softmax(-1))
        if offset is None:
            offset = torch.zeros_like(out)
        log_std = offset if self.log_std is None else (self.log_std + offset).clamp(*default.LOG_STD_RANGE)
        if self.spaces.continuous:
            return SquashedGaussian(mean, log_std)
        return Factored.of(self.blocks, mean, log_std)

    def act(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """A chunk of actions. Without `noise`, the deterministic one."""
        return self(obs).mode() if noise is None else self(obs).sample(noise)

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        return self(obs).log_prob(action)

    def judged(self, obs: Tensor, action: Tensor) -> Tensor:
        """The action as critics see it, in `judged_size` columns."""
        return action

    @property
    def judged_size(self) -> int:
        return self.spaces.action_size

    def cloning_errors(self, obs: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """One for each row. `noise` is from `cloning_noise`."""
        return self(obs).cloning_error(action)

    def cloning_noise(self, rng: np.random.Generator, count: int) -> Tensor:
        return torch.empty(0)

    def cloning_loss(self, expert_rows: Tensor) -> Tensor:
        expert = Batch.unpack(expert_rows, self.spaces)
        return self(expert.obs).cloning_error(expert.action).mean()

    def remember(self, obs: Tensor, state: Tensor) -> Tensor:
        assert self.memory
        return self.memory(self.normalizer(obs), state)

    def target_network(self) -> Self:
        """A frozen copy that shares this one's statistics."""
        return copy.deepcopy(self, {id(self.normalizer): self.normalizer}).requires_grad_(False)

    def sibling(self) -> Self:
        """An actor with new weights, which shares this one's statistics."""
        other = type(self)(self.spaces, self.config, self.encoding)
        other.normalizer = self.normalizer
        return other

    def new_network(self, body: Callable[[int], nn.Sequential], extra: int = 0) -> nn.Sequential:
        """Another network that sees what the actor sees, standardised, and then `extra` columns."""
        return self.encoding.network(body, self.spaces, self.config.frames, extra)

    def new_head(self, hidden: tuple[int, ...], outputs: int) -> nn.Sequential:
        """An MLP on standardised observations, or with memory on a recurrent state."""
        if self.spaces.task:
            return task_network(self.new_network, self.spaces, self.config, None, [*hidden, outputs])

        def body(size: int) -> nn.Sequential:
            return mlp([size, *hidden, outputs], self.config.activation)

        return body(self.config.memory) if self.config.memory else self.new_network(body)

    def new_ensemble(
        self,
        members: int,
        sizes: list[int],
        extra: int = 0,
        normed: bool = True,
        activation: Activation = "relu",
    ) -> nn.Sequential:
        """Networks with these layers and `new_network`'s input, whose outputs are [members, B, sizes[-1]]."""
        if self.spaces.task:
            behind_encoder = partial(self.new_network, extra=extra)
            return task_network(behind_encoder, self.spaces, self.config, members, sizes)
        return self.new_network(lambda seen: ensemble_mlp(members, [seen, *sizes], activation, normed), extra)

    def new_memory(self) -> Memory:
        width, activation = self.config.memory, ACTIVATIONS[self.config.activation]
        stem = self.new_network(lambda size: nn.Sequential(nn.Linear(size, width), activation()))
        return Memory(stem, width)

    def noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> Tensor:
        """What `act` and the distribution's `sample` take."""
        if self.spaces.continuous:
            return SquashedGaussian.noise(rng, (*batch_shape, self.action_size))
        return Factored.noise(rng, batch_shape, self.blocks)

    @property
    def device(self) -> torch.device:
        return self.normalizer.mean.device


def _illegal_logits(obs: Tensor, spaces: Spaces) -> Tensor:
    """What the newest frame's mask adds to the actor's output for each column of an action."""
    newest = obs[..., -spaces.obs_size :]
    legal = torch.cat([newest[..., part.columns] for part in spaces.mask.parts], dim=-1)
    logits, pieces = ILLEGAL_LOGIT * (1 - legal.clamp(0, 1)), []
    for block in spaces.coding.blocks:
        if block.options:
            pieces.append(logits[..., : block.width])
            logits = logits[..., block.width :]
        else:
            pieces.append(legal.new_zeros(*legal.shape[:-1], block.width))
    return torch.cat(pieces, dim=-1)

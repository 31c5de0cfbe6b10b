"""The first layers of a network, where observations hold images or the user brings a module for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium as gym
import torch
from torch import Tensor, nn

from irl.config.agents import EncoderConfig
from irl.core.parts import Part
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.io.saving import StateFormat

ENCODER_FORMAT = StateFormat("irl-encoder", version=1)

# Given the observation space, makes a module from a batch of observations to [B, features].
OwnEncoder = Callable[[gym.Space], nn.Module]


@dataclass(frozen=True)
class Encoding:
    """Each network gets an encoder of its own, so that no loss spoils the features of another.

    One that is pretrained never changes, so all share it.
    """

    config: EncoderConfig = field(default_factory=EncoderConfig)
    own: OwnEncoder | None = None
    pretrained: list["Frozen"] = field(default_factory=list, init=False)  # made with the first network

    def __post_init__(self) -> None:
        if self.config.own and self.own is None:
            raise InputError(
                "This was trained with a network of your own, which no file holds. "
                "From Python, pass the same function again, as `network`."
            )
        if self.own is not None and not self.config.own:
            raise InputError("This was trained without a network of your own, so leave `network` out.")

    def network(
        self, body: Callable[[int], nn.Sequential], spaces: Spaces, frames: int = 1, extra: int = 0
    ) -> nn.Sequential:
        """`body(size)` behind an encoder, if one is needed.

        Its input is `frames` standardised observations, and then `extra` columns such as an action.
        """
        if not (self.own or spaces.images):
            return body(frames * spaces.obs_size + extra)
        stem = Stem(self._encoder(spaces, frames), frames, spaces.obs_size)
        with torch.no_grad():
            size = stem(torch.zeros(2, frames * spaces.obs_size + extra)).shape[-1]
        return nn.Sequential(stem, *body(size))

    def _encoder(self, spaces: Spaces, frames: int) -> nn.Module:
        if not self.config.pretrained:
            return Own(spaces, self.own) if self.own else Convolutional(spaces, frames, self.config)
        if not self.pretrained:
            self.pretrained.append(Frozen(spaces, self.config))
        return self.pretrained[0]


class Stem(nn.Module):
    """Gives an encoder [B, frames, obs_size], whatever the leading shape, and passes other columns on."""

    def __init__(self, encoder: nn.Module, frames: int, obs_size: int) -> None:
        super().__init__()
        self.encoder, self.shape = encoder, (frames, obs_size)

    def forward(self, x: Tensor) -> Tensor:
        width = math.prod(self.shape)
        features = self.encoder(x[..., :width].reshape(-1, *self.shape))
        features = features.reshape(*x.shape[:-1], -1)
        return torch.cat([features, x[..., width:]], dim=-1) if x.shape[-1] > width else features


class Convolutional(nn.Module):
    """A tower for each image, whose frames are its channels. The other parts pass through."""

    def __init__(self, spaces: Spaces, frames: int, config: EncoderConfig) -> None:
        super().__init__()
        self.images, self.others = spaces.images, [part for part in spaces.parts if not part.image]
        self.towers = nn.ModuleList(_tower(part, frames, config) for part in self.images)

    def forward(self, obs: Tensor) -> Tensor:
        seen = [
            tower(_channels_first(obs, part).flatten(1, 2))
            for tower, part in zip(self.towers, self.images, strict=True)
        ]
        return torch.cat([*seen, *(obs[..., part.columns].flatten(1) for part in self.others)], dim=-1)


class Frozen(Convolutional):
    """Towers that were learned beforehand from single frames, and so are applied to each."""

    def __init__(self, spaces: Spaces, config: EncoderConfig) -> None:
        super().__init__(spaces, 1, config)
        self.requires_grad_(False)

    def forward(self, obs: Tensor) -> Tensor:
        return super().forward(obs.flatten(0, 1)[:, None]).reshape(obs.shape[0], -1)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Target networks and averages share it too."""
        return self


class Own(nn.Module):
    """The user's module, applied to each frame."""

    def __init__(self, spaces: Spaces, make: OwnEncoder) -> None:
        super().__init__()
        if isinstance(make, nn.Module) or not callable(make):
            raise InputError(
                "`network` must be a function that makes a module anew, since several are needed."
            )
        self.spaces, self.module = spaces, make(spaces.observation)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"`network` must return a torch.nn.Module, not {type(self.module).__name__}.")
        self.train(False)
        try:
            with torch.no_grad():
                found = self._features(torch.zeros(2, spaces.obs_size))
        except Exception as error:  # the user's module may raise anything
            raise InputError(f"Your network fails on a batch of observations: {error}") from error
        if not isinstance(found, Tensor) or found.ndim != 2 or len(found) != 2:
            raise InputError("Your network must give a tensor of the shape [batch, features].")

    def train(self, mode: bool = True) -> "Own":
        """Always as in evaluation, since a step draws no random numbers and acts on single rows."""
        return super().train(False)

    def forward(self, obs: Tensor) -> Tensor:
        return self._features(obs.flatten(0, 1)).reshape(obs.shape[0], -1)

    def _features(self, obs: Tensor) -> Any:
        return self.module(
            self.spaces.nest(lambda part: _channels_first(obs, part) if part.image else obs[:, part.columns])
        )


def _channels_first(obs: Tensor, part: Part) -> Tensor:
    """[..., channels, height, width]"""
    assert part.image
    return obs[..., part.columns].unflatten(-1, part.image).movedim(-1, -3).flatten(-4, -3)


def _tower(part: Part, frames: int, config: EncoderConfig) -> nn.Sequential:
    assert part.image
    before, height, width, after = part.image
    layers, channels = nn.Sequential(), frames * before * after
    for wider in config.channels:
        layers.extend([nn.Conv2d(channels, wider, kernel_size=3, stride=2, padding=1), nn.ReLU()])
        channels, height, width = wider, math.ceil(height / 2), math.ceil(width / 2)
    # Bounded features of unit scale, whatever the number of pixels.
    norm = nn.LayerNorm(config.features, elementwise_affine=False)
    linear = nn.Linear(channels * height * width, config.features)
    return layers.extend([nn.Flatten(), linear, norm, nn.Tanh()])

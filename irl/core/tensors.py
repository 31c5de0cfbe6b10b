"""The space boundary in tensors, for exported policies and for envs that live on a device."""

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete
from torch import Tensor

from irl.core.actions import LEAST_SHARE, LEAST_SLACK
from irl.core.parts import Part, parts_of
from irl.core.spaces import Spaces
from irl.tasks.simplex import Simplex


class TensorCoding:
    """As `Spaces` converts arrays. A raw value is a list with a tensor for each part, [B, ...]."""

    def __init__(self, spaces: Spaces, device: torch.device | None = None) -> None:
        self.spaces, coding = spaces, spaces.coding
        self.offsets = [
            torch.tensor(offset, device=device).view(part.space.shape or ()) if offset.any() else None
            for part in spaces.parts
            for offset in [spaces.offset[part.columns]]
        ]
        self.unbounded = torch.tensor(coding.unbounded, device=device)
        self.centre, self.scale, self.low, self.high = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (coding.centre, coding.scale, coding.low, coding.high)
        )
        self.first, self.turn, self.middle = torch.zeros(3, coding.size, device=device)
        for column, first, turn, middle in coding.angles:
            self.first[column], self.turn[column], self.middle[column] = first, turn, middle
        self.least, self.most = torch.tensor(np.array(coding.bounds), dtype=torch.float32, device=device)

    def encode_obs(self, raw: list[Tensor]) -> Tensor:
        if self.spaces.backbone:
            raw = list(map(self._seen, parts_of(self.spaces.raw_observation), raw))
        parts = zip(self.spaces.parts, raw, self.offsets, strict=True)
        flat = [_flatten(part.space, own if offset is None else own - offset) for part, own, offset in parts]
        return torch.cat(flat, dim=1)

    def _seen(self, part: Part, raw: Tensor) -> Tensor:
        backbone = self.spaces.backbone
        if not (backbone and part.image):
            return raw
        points = backbone.model(raw.cpu(), part.image, backbone.side)
        return (points @ torch.tensor(backbone.components)).to(raw.device)

    def encode_numbers(self, raw: list[Tensor]) -> Tensor:
        """An action that holds no choice."""
        flat = torch.cat([own.reshape(own.shape[0], -1) for own in raw], dim=1)
        if self.spaces.coding.angles:
            flat = flat - self.turn * ((flat - self.middle) / self.turn.clamp(min=1)).round()
        scaled = (flat.maximum(self.low).minimum(self.high) - self.centre) / self.scale
        return torch.where(self.unbounded, scaled / (1 + scaled.square()).sqrt(), scaled.clamp(-1, 1))

    def decode_action(self, action: Tensor) -> list[Tensor]:
        if self.spaces.coding.any_unbounded:
            slack = (1 - action.square()).clamp(min=LEAST_SLACK)
            action = torch.where(self.unbounded, action / slack.sqrt(), action)
        flat = (self.centre + action * self.scale).maximum(self.low).minimum(self.high)
        if self.spaces.coding.angles:
            turns = ((flat - self.first) / self.turn.clamp(min=1)).floor()
            flat = (flat - turns * self.turn).maximum(self.least).minimum(self.most)
        return [_unflatten(part.space, flat[:, part.columns]) for part in self.spaces.coding.parts]


def _flatten(space: Space, raw: Tensor) -> Tensor:
    flat = raw.reshape(raw.shape[0], -1)
    if not isinstance(space, Discrete | MultiDiscrete):
        return flat.float()
    ranges = zip(np.ravel(space.start).tolist(), _sizes(space), strict=True)
    values = [torch.arange(start, start + n, device=raw.device) for start, n in ranges]
    return torch.cat([flat[:, i : i + 1] == own for i, own in enumerate(values)], 1).float()


def _unflatten(space: Space, flat: Tensor) -> Tensor:
    if isinstance(space, Simplex):
        return (flat + LEAST_SHARE) / (flat + LEAST_SHARE).sum(1, keepdim=True)
    if isinstance(space, Discrete | MultiDiscrete):
        chosen = torch.stack([hot.argmax(1) for hot in flat.split(_sizes(space), dim=1)], dim=1)
        flat = chosen + torch.tensor(np.ravel(space.start), dtype=torch.int64, device=flat.device)
    return flat.reshape(-1, *(space.shape or ()))


def _sizes(space: Discrete | MultiDiscrete) -> list[int]:
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()

"""Transitions, as every learner and reward sees them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Transitions with any leading shape: [B] for a sample, [T, N] for a window over N envs."""

    obs: Tensor  # [..., obs_size], flattened and not normalised
    action: Tensor  # [..., action_size], in [-1, 1] or one-hot
    next_obs: Tensor  # the true successor, never the observation after a reset
    reward: Tensor  # [...]
    terminated: Tensor  # [...], 1 at a true end
    truncated: Tensor  # [...], 1 at a time limit

    def pack(self) -> Tensor:
        """One row for each transition, so that sampling is a single gather."""
        return torch.cat([*self[:3], torch.stack(self[3:], dim=-1)], dim=-1)

    @classmethod
    def unpack(cls, rows: Tensor, obs_size: int) -> Self:
        """Views of packed rows."""
        action_size = rows.shape[-1] - 2 * obs_size - 3
        obs, action, next_obs, scalars = rows.split([obs_size, action_size, obs_size, 3], dim=-1)
        return cls(obs, action, next_obs, *scalars.unbind(-1))

    def unflatten(self, steps: int, width: int) -> Self:
        """[steps * width] transitions as a [steps, width] window. Either size may be -1."""
        return type(self)(*(field.unflatten(0, (steps, width)) for field in self))

    @staticmethod
    def row_size(obs_size: int, action_size: int) -> int:
        return 2 * obs_size + action_size + 3

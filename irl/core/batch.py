"""Transitions, as every learner and reward sees them."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from irl.core.spaces import Spaces

# The last columns of a packed row.
SCALARS, (REWARD, TERMINATED, TRUNCATED) = 3, (-3, -2, -1)


class Batch(NamedTuple):
    """Transitions with any leading shape: [B] for a sample, [T, N] for a window over N envs."""

    obs: Tensor  # [..., frames * obs_size], flattened and not normalised, after the action of any base
    action: Tensor  # [..., action_size], in [-1, 1] or one-hot
    next_obs: Tensor  # the true successor, never the observation after a reset
    reward: Tensor  # [...]
    terminated: Tensor  # [...], 1 at a true end
    truncated: Tensor  # [...], 1 at a time limit

    def pack(self) -> Tensor:
        """One row for each transition, so that sampling is a single gather."""
        return torch.cat([*self[:3], torch.stack(self[3:], dim=-1)], dim=-1)

    @classmethod
    def unpack(cls, rows: Tensor, spaces: Spaces, chunk: int = 1) -> Self:
        """Views of packed rows, which may hold several frames and a `chunk` of actions."""
        width = (rows.shape[-1] - chunk * spaces.action_size - SCALARS) // 2
        obs, action, next_obs, scalars = rows.split(
            [width, chunk * spaces.action_size, width, SCALARS], dim=-1
        )
        return cls(obs, action, next_obs, *scalars.unbind(-1))

    def unflatten(self, steps: int, width: int) -> Self:
        """[steps * width] transitions as a [steps, width] window. Either size may be -1."""
        return type(self)(*(field.unflatten(0, (steps, width)) for field in self))


def pixel_columns(spaces: Spaces, frames: int, chunk: int = 1, base: bool = False) -> np.ndarray:
    """For each column of a packed row, whether it belongs to an image."""
    obs = np.append(np.zeros(base * spaces.action_size, bool), np.tile(spaces.pixels, frames))
    return np.concatenate([obs, np.zeros(chunk * spaces.action_size, bool), obs, np.zeros(SCALARS, bool)])

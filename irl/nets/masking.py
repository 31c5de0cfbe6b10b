"""Keeps an actor from the options that its `ActionMask` forbids."""

import torch
from torch import Tensor

from irl.core.spaces import Spaces

# Finite, so that a probability of zero times its logarithm is zero. An illegal option is worse than one that
# the demos never chose, which is then taken where nothing else is legal.
UNUSED_LOGIT, ILLEGAL_LOGIT = -1e3, -1e4


def illegal_logits(obs: Tensor, spaces: Spaces) -> Tensor:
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

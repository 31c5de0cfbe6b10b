"""Windows of consecutive steps, each folded into one transition."""

from typing import NamedTuple

import torch
from torch import Tensor

from irl.core.batch import Batch


class NStepBatch(NamedTuple):
    """Transitions that each span up to n steps. A value target is reward + discount * V(next_obs)."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor  # after the last of the steps
    reward: Tensor  # their discounted sum
    stopping: Tensor  # a discount is a chance of stopping, and this is that of all steps but the last
    gamma: float | Tensor

    @property
    def discount(self) -> Tensor:
        """gamma^k after k steps. Only a true end makes it zero: life goes on past a time limit."""
        return self.gamma * (1 - self.stopping)


def fold_steps(window: Batch, gamma: float | Tensor) -> NStepBatch:
    """A rewarded [n, B] window as B transitions, each spanning its steps up to the episode's end."""
    first, *later = (Batch(*fields) for fields in zip(*window, strict=True))
    folded = NStepBatch(first.obs, first.action, first.next_obs, first.reward, first.terminated, gamma)
    ended = torch.maximum(first.terminated, first.truncated)
    for step in later:
        discount = folded.discount
        folded = folded._replace(
            reward=torch.where(ended > 0, folded.reward, folded.reward + discount * step.reward),
            stopping=torch.where(ended > 0, folded.stopping, 1 - discount * (1 - step.terminated)),
            next_obs=torch.where(ended.unsqueeze(-1) > 0, folded.next_obs, step.next_obs),
        )
        ended = ended + step.terminated + step.truncated
    return folded

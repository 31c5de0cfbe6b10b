"""n-step returns, in a form that leaves agents unaware of them."""

import torch

from irl.core.batch import Batch


def fold_steps(window: Batch, gamma: float) -> Batch:
    """A rewarded [n, B] window as B transitions, each spanning its steps up to the episode's end.

    A discount is a chance of stopping, so `terminated` takes on that of the further steps: after k
    of them, gamma * (1 - terminated) is gamma^k.
    """
    folded, *later_steps = (Batch(*fields) for fields in zip(*window, strict=True))
    ended = torch.maximum(folded.terminated, folded.truncated)
    for step in later_steps:
        discount = gamma * (1 - folded.terminated)
        folded = folded._replace(
            reward=torch.where(ended > 0, folded.reward, folded.reward + discount * step.reward),
            terminated=torch.where(ended > 0, folded.terminated, 1 - discount * (1 - step.terminated)),
            next_obs=torch.where(ended.unsqueeze(-1) > 0, folded.next_obs, step.next_obs),
        )
        ended = ended + step.terminated + step.truncated
    return folded

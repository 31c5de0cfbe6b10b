"""Which terminations are wanted. A landing and a crash both terminate, and only the demos tell them apart."""

import torch
from torch import Tensor, nn

# n draws miss a share 2 / (n + 1) of their distribution, so the box is widened by about that much.
MARGIN = 2.0
SHARPNESS = 2.0  # an ending one deviation outside the box is 14% like the demos'


class Endings(nn.Module):
    """A box around the standardised states from which the demos terminate. Many logs lack the next."""

    centre: Tensor
    reach: Tensor
    vote: Tensor  # from -1, where no demo terminates, to 1, where all do
    unwanted_logit: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("reach", torch.zeros(size))
        self.register_buffer("vote", torch.tensor(-1.0))
        self.register_buffer("unwanted_logit", torch.zeros(()))

    def observe(self, states: Tensor, share: float) -> None:
        """`states` has the last, or the last few, of each demo that terminates: this `share` of them."""
        low, high = states.flatten(0, -2).aminmax(dim=0)
        self.centre.copy_((low + high) / 2)
        self.reach.copy_((high - low) / 2 + MARGIN * (high - low + 1) / len(states))
        self.vote.fill_(2 * share - 1)

    def likeness(self, states: Tensor) -> Tensor:
        """1 within the box. It falls smoothly outside, so that a soft crash is better than a hard one."""
        outside = ((states - self.centre).abs() - self.reach).relu().amax(-1)
        return (-SHARPNESS * outside.square()).exp()

"""A recurrent state, for tasks where one observation does not tell all."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU behind `stem`, a network whose outputs are as many as the state's numbers."""

    def __init__(self, stem: nn.Module, size: int) -> None:
        super().__init__()
        self.stem, self.cell = stem, nn.GRUCell(size, size)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        """The state after one more input, for any leading shape."""
        size = state.shape[-1]
        return self.cell(self.stem(x).reshape(-1, size), state.reshape(-1, size)).view_as(state)

    def unroll(self, x: Tensor, ended: Tensor, state: Tensor) -> Tensor:
        """The state after each of [T, B] inputs. It is cleared after a step that `ended` its episode."""
        states = []
        for features, over in zip(self.stem(x), ended, strict=True):
            states.append(self.cell(features, state))
            state = states[-1] * (1 - over).unsqueeze(-1)
        return torch.stack(states)

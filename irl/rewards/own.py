"""A user's own discriminator loss, reward formula and network, checked before they are used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from irl.core.plugins import Plugin
from irl.errors import InputError

ROWS = 4


def own_loss(plugin: Plugin) -> Callable[[Tensor, Tensor], Tensor]:
    with _trying(plugin, "loss(expert_logits, policy_logits) must give a scalar that has a gradient"):
        loss = plugin.value(_logits(), _logits())
        _require(loss, isinstance(loss, Tensor) and loss.shape == () and loss.requires_grad)
    return plugin.value


def own_formula(plugin: Plugin) -> Callable[[Tensor], Tensor]:
    with _trying(plugin, "formula(logits) must give a tensor with a reward for each logit"):
        rewards = plugin.value(_logits().detach())
        _require(rewards, isinstance(rewards, Tensor) and rewards.shape == (ROWS,))
    return plugin.value


def own_network(plugin: Plugin, size: int) -> nn.Sequential:
    with _trying(plugin, "make_net(input_size) must make a new module from [B, input_size] to [B, 1]"):
        network = plugin.value(size).eval()
        logits = network(torch.zeros(ROWS, size))
        _require(logits, isinstance(logits, Tensor) and logits.shape == (ROWS, 1))
    return nn.Sequential(network, _Shift())


class _Shift(nn.Module):
    """The constant that a loss without a natural zero, such as Wasserstein's, is centred by."""

    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bias", torch.zeros(1))

    def forward(self, logits: Tensor) -> Tensor:
        return logits + self.bias


@contextmanager
def _trying(plugin: Plugin, contract: str) -> Iterator[None]:
    try:
        with torch.enable_grad():
            yield
    except Exception as error:  # a user's function may raise anything
        raise InputError(
            f"{plugin.name} does not fit: {contract}. {type(error).__name__}: {error}"
        ) from error


def _logits() -> Tensor:
    return torch.linspace(-1, 1, ROWS, requires_grad=True)


def _require(result: object, fits: bool) -> None:
    if not fits:
        found = f"a tensor of the shape {list(result.shape)}" if isinstance(result, Tensor) else repr(result)
        raise ValueError(f"it gave {found}.")

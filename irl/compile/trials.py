"""Trial calls of a step, which show what it does and leave no trace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from irl.core.protocols import Metrics
from irl.io.saving import tensors_of

# Rounding can move one ReLU across zero, and so a gradient by a percent. A frozen batch moves it wholly.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.03, 1e-4

_LEAVING_TORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)
_TORCH_ATTRIBUTES = set(vars(nn.Module()))


def outcome(step: Callable[..., Metrics], module: nn.Module, inputs: Sequence[Tensor]) -> Metrics:
    """What one call returns, and what it leaves in the module."""
    with undone(module):
        values = {**step(*(tensor.clone() for tensor in inputs)), **dict(module.named_buffers())}
        values["weights"] = pooled_weights(module)
        return {name: value.detach().to("cpu", torch.float64, copy=True) for name, value in values.items()}


def pooled_weights(module: nn.Module) -> Tensor:
    """Compared as one, since Adam turns the rounding in a gradient of zero into a whole step."""
    return torch.cat([torch.zeros(1), *(weight.detach().cpu().flatten() for weight in module.parameters())])


def difference(expected: Metrics, found: Metrics) -> str | None:
    """The name of the first value in which two outcomes differ by more than rounding."""
    for name, value in expected.items():
        ours, theirs = (side.nan_to_num(1e30, 1e30, -1e30) for side in (value, found[name]))
        allowed = (
            RELATIVE_TOLERANCE * value.nan_to_num(0, 0, 0).norm() + ABSOLUTE_TOLERANCE * ours.numel() ** 0.5
        )
        if (ours - theirs).norm() > allowed:
            return name
    return None


def decoys(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Other inputs of the same shapes. Values within [0, 1] or [-1, 1] stay there."""
    return [0.75 * x + 0.125 if x.is_floating_point() else x.roll(1) for x in inputs]


@contextmanager
def undone(module: nn.Module) -> Iterator[None]:
    """Put the module's tensors and attributes back afterwards, and torch's random stream."""
    tensors = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors_of(module).values()]
    attributes = [(held, dict(held)) for _, held in _attributes(module)]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for held, before in attributes:
            held.clear()
            held.update(before)
        for tensor, saved in tensors:
            tensor.copy_(saved)


def work_in_python(step: Callable[..., Metrics], module: nn.Module, inputs: Sequence[Tensor]) -> str | None:
    """What a call does outside torch's operations, which a recording of them would do only once."""
    with undone(module):
        before = _python_state(module)
        with _Exits() as exits:
            step(*(tensor.clone() for tensor in inputs))
        if exits.taken:
            return f"takes values out of torch, by {exits.taken[0]}()"
        for place, value in _python_state(module).items():
            old = before.get(place)
            if value is not old and (torch.is_tensor(value) or torch.is_tensor(old) or value != old):
                return f"assigns to {place[1]}, where it could change a buffer in place"
    return None


def repeats(
    step: Callable[..., Metrics], module: nn.Module, inputs: Sequence[Tensor], first: Metrics
) -> bool:
    """Whether a second trial has the outcome of the first. If not, it has state that lies out of sight."""
    second = outcome(step, module, inputs)
    return all(value.allclose(second[name], rtol=0, atol=0, equal_nan=True) for name, value in first.items())


class _Exits(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.taken: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVING_TORCH:
            self.taken.append(func.__name__)
        return func(*args, **(kwargs or {}))


def _attributes(module: nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    for part in module.modules():
        for held in (vars(part), part._buffers, part._parameters):
            yield type(part).__name__, held


def _python_state(module: nn.Module) -> dict[tuple[int, str, int], Any]:
    """The tensors and numbers that its attributes name, directly or in lists and dicts."""
    return {
        (id(held), f"{owner}.{name}", index): leaf
        for owner, held in _attributes(module)
        for name, value in held.items()
        if name not in _TORCH_ATTRIBUTES
        for index, leaf in enumerate(tree_leaves(value))
        if isinstance(leaf, Tensor | Number | np.generic)
    }

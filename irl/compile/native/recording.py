"""The operations that a function of tensors really runs, as one flat list."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CannotCompile(Exception):
    """The step cannot be built or loaded here."""


class Call(NamedTuple):
    """An ATen operation. Its tensors matter for where they lie in memory, not for their values."""

    op: Any
    arguments: dict[str, Any]  # by name, defaults included
    result: Any

    def tensors(self) -> list[Tensor]:
        return tensors_in([self.arguments, self.result])


class Recorder(TorchDispatchMode):
    """Holds on to every tensor, so that an address names one block of memory for good."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.temporaries: set[int] = set()  # the blocks that the operations themselves made
        self._scratches: list[Tensor] = []

    def scratch(self, like: Tensor) -> Tensor:
        """A further temporary, for an operation that is rewritten as several."""
        self._scratches.append(tensor := torch.empty_like(like))
        self.temporaries.add(block_of(tensor))
        return tensor

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports Dynamo, which takes as long as importing torch

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if READS_VALUES.intersection(func.tags):
            raise CannotCompile(f"the step reads a tensor's values ({func}).")
        if func is torch.ops.aten.lift_fresh.default:
            func = torch.ops.aten.clone.default  # a literal tensor starts anew on each call
        result = func(*args, **(kwargs or {}))

        schema = func._schema
        made = {block_of(t) for t in tensors_in(result)} - {block_of(t) for t in tensors_in([args, kwargs])}
        changes_only_shape = torch.Tag.inplace_view in func.tags
        if made or (schema.is_mutable and not changes_only_shape):  # anything else is a view
            defaults = {argument.name: argument.default_value for argument in schema.arguments}
            arguments = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
            # Aliases, since the originals may yet change shape in place.
            self.calls.append(Call(func, *pytree.tree_map_only(Tensor, Tensor.detach, (arguments, result))))
            self.temporaries |= made
        return result


def block_of(tensor: Tensor) -> int:
    """Names the memory that a tensor shares with its views."""
    return tensor.untyped_storage().data_ptr()


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]

"""Joins assignments into loops, so that values pass between them in registers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from irl.compile.native.lowering import Assign, Product, Statement
from irl.compile.native.recording import Call, block_of


class Access(NamedTuple):
    """The element of a block that each index of a loop touches."""

    block: int
    dtype: torch.dtype
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, shape: tuple[int, ...]) -> Self:
        own = [stride * (size > 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        strides = (0,) * (len(shape) - tensor.ndim) + tuple(own)
        return cls(block_of(tensor), tensor.dtype, int(tensor.storage_offset()), strides)


@dataclass
class Loop:
    shape: tuple[int, ...]
    body: list[Assign] = field(default_factory=list)
    accesses: dict[int, set[Access]] = field(default_factory=dict)  # by block
    written: set[int] = field(default_factory=set)
    folded: set[int] = field(default_factory=set)  # complete only when the loop ends

    @classmethod
    def of(cls, assign: Assign) -> Self:
        target = block_of(assign.target)
        loop = cls(assign.shape, [assign], written={target}, folded={target} if assign.fold else set())
        for tensor in assign.tensors():
            loop.accesses.setdefault(block_of(tensor), set()).add(Access.of(tensor, assign.shape))
        return loop

    @cached_property
    def inner_axis(self) -> int | None:
        """The one along which memory runs. A transposed square has the same shape, and another."""
        strides = [access.strides for own in self.accesses.values() for access in own]
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        return min(axes, key=lambda axis: sum(each[axis] for each in strides), default=None)

    def tensors(self) -> list[Tensor]:
        return [tensor for assign in self.body for tensor in assign.tensors()]

    def hazards(self, later: Self) -> set[int]:
        """The blocks that tie the order of the two loops."""
        return (self.written & later.accesses.keys()) | (later.written & self.accesses.keys())

    def can_absorb(self, later: Self) -> bool:
        """Whether each index of the later loop needs only what the same index of this one did."""
        return (self.shape, self.inner_axis) == (later.shape, later.inner_axis) and all(
            len(self.accesses[block] | later.accesses[block]) == 1 and block not in self.folded | later.folded
            for block in self.hazards(later)
        )

    def absorb(self, later: Self) -> None:
        self.body += later.body
        self.written |= later.written
        self.folded |= later.folded
        for block, accesses in later.accesses.items():
            self.accesses.setdefault(block, set()).update(accesses)


Kernel = Loop | Product | Call


def fuse(statements: Iterable[Statement]) -> list[Kernel]:
    """Each assignment joins a loop with which it shares a tensor if it can, and else starts a new one."""
    kernels: list[Kernel] = []
    for statement in statements:
        if not isinstance(statement, Assign):
            kernels.append(statement)
            continue
        loop = Loop.of(statement)
        if host := _host(kernels, loop):
            host.absorb(loop)
        else:
            kernels.append(loop)
    return kernels


def _host(kernels: list[Kernel], loop: Loop) -> Loop | None:
    for kernel in reversed(kernels):
        if isinstance(kernel, Loop) and kernel.accesses.keys() & loop.accesses and kernel.can_absorb(loop):
            return kernel
        if _must_precede(kernel, loop):
            break
    return None


def _must_precede(kernel: Kernel, loop: Loop) -> bool:
    if isinstance(kernel, Loop):
        return bool(kernel.hazards(loop))
    if isinstance(kernel, Product):
        read = {block_of(kernel.left), block_of(kernel.right)}
        return block_of(kernel.target) in loop.accesses or bool(read & loop.written)
    return True  # some of torch's operations write to arguments without saying so

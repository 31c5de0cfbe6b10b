"""ATen operations as assignments and matrix products. What has no rule here is left to torch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.compile.native.recording import Call

C_TYPES = {torch.float32: "float", torch.int64: "long long", torch.bool: "bool"}

# With several threads, torch's own product wins from about this many multiplications.
THREADED_PRODUCT_SIZE = 2**22
MOST_CONVOLVED_PIXELS = 64 * 64  # of an image. By then torch's own convolutions are nearly as quick.


class Assign(NamedTuple):
    """target = formula(operands) at each index of `shape`, to which all of them broadcast.

    With a `fold`, the values that meet in one element of the target are combined by it.
    """

    target: Tensor
    formula: str  # C++, with {name} for each operand
    operands: dict[str, Tensor]
    shape: tuple[int, ...]
    fold: str | None = None

    def tensors(self) -> list[Tensor]:
        return [self.target, *self.operands.values()]


class Product(NamedTuple):
    """target = left @ right, for batches of matrices."""

    target: Tensor
    left: Tensor
    right: Tensor

    def tensors(self) -> list[Tensor]:
        return list(self)


Statement = Assign | Product | Call
Rule = Callable[..., Iterator[Statement]]

# The names in braces are those of the operation's arguments. Functions come from kernels.h.
ELEMENTWISE = {
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "float({self}) / {other}",
    "neg": "-{self}",
    "reciprocal": "1.0f / {self}",
    "pow": "power({self}, {exponent})",
    "lerp": "{self} + {weight} * ({end} - {self})",
    "abs": "__builtin_fabsf({self})",
    "round": "__builtin_rintf({self})",
    "sqrt": "__builtin_sqrtf({self})",
    "log": "logarithm({self})",
    "asinh": "inverse_sinh({self})",
    "atanh": "inverse_tanh({self})",
    "exp": "exponential({self})",
    "sigmoid": "sigmoid({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    "silu": "{self} * sigmoid({self})",
    "silu_backward": "{grad_output} * sigmoid({self}) * (1 + {self} * (1 - sigmoid({self})))",
    "tanh": "hyperbolic_tan({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "softplus": "{beta} * {self} > {threshold} ? {self} : softplus({beta} * {self}) / {beta}",
    "softplus_backward": "{grad_output} * sigmoid({beta} * {self})",
    "relu": "at_least({self}, 0)",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "clamp": "at_most(at_least({self}, {min}), {max})",
    "minimum": "smaller({self}, {other})",
    "maximum": "larger({self}, {other})",
    "where": "{condition} ? {self} : {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "logical_and": "bool({self}) & bool({other})",
    "eq": "{self} == {other}",
    "gt": "{self} > {other}",
    "ge": "{self} >= {other}",
    "lt": "{self} < {other}",
    "le": "{self} <= {other}",
    "copy": "{src}",
    "fill": "{value}",
    "scalar_tensor": "{s}",
    **dict.fromkeys(["ones", "ones_like"], "1"),
    **dict.fromkeys(["clone", "_to_copy"], "{self}"),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], "0"),
}
UNBOUNDED = {"min": -math.inf, "max": math.inf}


def lower(call: Call, scratch: Callable[[Tensor], Tensor]) -> list[Statement]:
    """`scratch` makes a temporary tensor like the one it is given."""
    name, given = call.op.overloadpacket.__name__.removesuffix("_"), call.arguments
    rounds_oddly = given.get("rounding_mode") or given.get("decimals")
    plain = all(t.dtype in C_TYPES and t.numel() for t in call.tensors()) and not rounds_oddly
    if plain and name in ELEMENTWISE:
        bounds = {key: bound for key, bound in UNBOUNDED.items() if given.get(key) is None}
        return [assign(call.result, ELEMENTWISE[name], **given | bounds)]
    if plain and name in RULES:
        return list(RULES[name](call.result, scratch=scratch, **given)) or [call]
    return [call]


def assign(target: Tensor, formula: str, fold: str | None = None, /, **values: Any) -> Assign:
    """Numbers among the values are written into the formula."""
    used = {name: value for name, value in values.items() if f"{{{name}}}" in formula}
    operands = {name: value for name, value in used.items() if isinstance(value, Tensor)}
    texts = {name: f"{{{name}}}" if name in operands else _literal(value) for name, value in used.items()}
    shape = np.broadcast_shapes(target.shape, *(operand.shape for operand in operands.values()))
    return Assign(target, formula.format_map(texts), operands, shape, fold)


def _literal(number: float) -> str:
    if isinstance(number, int):
        return f"({number:d})"
    special = {"inf": "INFINITE", "-inf": "(-INFINITE)", "nan": "(INFINITE - INFINITE)"}
    return special.get(repr(number), f"({number!r}f)")


def _reduction(fold: str, averaged: bool = False) -> Rule:
    def rule(out: Tensor, self: Tensor, dim: list[int] | None = None, **_: Any) -> Iterator[Statement]:
        folded = {axis % max(self.ndim, 1) for axis in dim or range(self.ndim)}
        target = out.view([1 if axis in folded else size for axis, size in enumerate(self.shape)])
        formula = "{x} * {share}" if averaged else "{x}"
        yield assign(target, formula, fold, x=self, share=out.numel() / self.numel())

    return rule


def _mm(out: Tensor, self: Tensor, mat2: Tensor, **_: Any) -> Iterator[Statement]:
    threaded = torch.get_num_threads() > 1 and out.numel() * self.shape[-1] >= THREADED_PRODUCT_SIZE
    if out.dtype != torch.float32 or not out.is_contiguous() or threaded:
        return
    # With a vector on either side it is a loop, which may join its neighbours.
    if self.shape[-1] == 1:
        yield assign(out, "{left} * {right}", left=self, right=mat2)
    elif out.shape[-1] == 1:
        yield assign(out, "{left} * {right}", "sum", left=self, right=mat2.mT)
    elif out.shape[-2] == 1:
        yield assign(out, "{left} * {right}", "sum", left=self.mT, right=mat2)
    else:
        yield Product(*(matrix if matrix.ndim == 3 else matrix[None] for matrix in (out, self, mat2)))


def _addmm(out: Tensor, mat1: Tensor, mat2: Tensor, scratch: Any, **given: Any) -> Iterator[Statement]:
    product = scratch(out)
    for statement in _mm(product, mat1, mat2):
        yield statement
        yield assign(out, "{beta} * {self} + {alpha} * {product}", product=product, **given)


def _cat(out: Tensor, tensors: list[Tensor], dim: int, **_: Any) -> Iterator[Statement]:
    for place, part in zip(out.split([t.shape[dim] for t in tensors], dim), tensors, strict=True):
        yield assign(place, "{part}", part=part)


def _stack(out: Tensor, tensors: list[Tensor], dim: int, **_: Any) -> Iterator[Statement]:
    return _cat(out, [tensor.unsqueeze(dim) for tensor in tensors], dim)


def _slice_backward(
    out: Tensor, grad_output: Tensor, dim: int, start: int, end: int, step: int, **_: Any
) -> Iterator[Statement]:
    yield assign(out, "0")
    yield assign(torch.ops.aten.slice(out, dim, start, end, step), "{gradient}", gradient=grad_output)


def _select_backward(out: Tensor, grad_output: Tensor, dim: int, index: int, **_: Any) -> Iterator[Statement]:
    yield assign(out, "0")
    yield assign(out.select(dim, index), "{gradient}", gradient=grad_output)


def _layer_norm(
    results: tuple[Tensor, ...], input: Tensor, weight: Any, bias: Any, eps: float, **_: Any
) -> Iterator[Statement]:
    if weight is None and bias is None:
        out, mean, gain = results
        values = {"x": input, "mean": mean, "gain": gain, "share": mean.numel() / input.numel(), "eps": eps}
        yield assign(mean, "{x} * {share}", "sum", **values)
        yield assign(gain, "power({x} - {mean}, 2)", "sum", **values)
        yield assign(gain, "1 / __builtin_sqrtf({gain} * {share} + {eps})", **values)
        yield assign(out, "({x} - {mean}) * {gain}", **values)


def _layer_norm_backward(
    results: tuple[Tensor, ...], weight: Any, bias: Any, mean: Tensor, scratch: Any, **given: Any
) -> Iterator[Statement]:
    if weight is None and bias is None:
        out, total, along = results[0], scratch(mean), scratch(mean)
        values = given | {"mean": mean, "total": total, "along": along, "share": mean.numel() / out.numel()}
        normed = "({input} - {mean}) * {rstd}"
        yield assign(total, "{grad_out}", "sum", **values)
        yield assign(along, "{grad_out} * " + normed, "sum", **values)
        yield assign(out, "{rstd} * ({grad_out} - {share} * ({total} + {along} * " + normed + "))", **values)


class _Patches:
    """A convolution as a product of matrices, with a row for each place of the kernel (im2col)."""

    def __init__(
        self, input: Tensor, weight: Tensor, out: Tensor, scratch: Any, given: dict[str, Any]
    ) -> None:
        (count, channels, height, width), (down, across) = input.shape, given["padding"]
        padded = scratch(input.new_empty(count, height + 2 * down, width + 2 * across, channels))
        self.padded, self.image = padded, padded[:, down : down + height, across : across + width]
        sizes, steps = weight.shape[2:], np.array(padded.stride()[1:3])
        strides = [padded.stride(0), *(steps * given["stride"]), *(steps * given["dilation"]), 1]
        self.windows = padded.as_strided([count, *out.shape[2:], *sizes, channels], strides)
        self.patches = scratch(input.new_empty(self.windows.shape))
        self.kernel = scratch(input.new_empty(*sizes, channels, len(weight)))
        self.result = scratch(input.new_empty(out.movedim(1, -1).shape))
        self.left, self.right = self.patches.flatten(3).flatten(0, 2), self.kernel.flatten(0, 2)

    @staticmethod
    def suit(input: Tensor, given: dict[str, Any]) -> bool:
        is_plain = given["groups"] == 1 and not given["transposed"] and torch.get_num_threads() == 1
        has_two_axes = input.ndim == 4 and len(given["padding"]) == 2
        return is_plain and has_two_axes and input[0, 0].numel() <= MOST_CONVOLVED_PIXELS

    def gather(self, input: Tensor) -> Iterator[Statement]:
        yield assign(self.padded, "0")
        yield assign(self.image, "{x}", x=input.movedim(1, -1))
        yield assign(self.patches, "{x}", x=self.windows)


def _convolution(
    out: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None, scratch: Any, **given: Any
) -> Iterator[Statement]:
    if _Patches.suit(input, given):
        own = _Patches(input, weight, out, scratch, given)
        yield from own.gather(input)
        yield assign(own.kernel, "{x}", x=weight.permute(2, 3, 1, 0))
        yield Product(own.result.flatten(0, 2)[None], own.left[None], own.right[None])
        yield assign(out.movedim(1, -1), "{x} + {bias}", x=own.result, bias=0 if bias is None else bias)


def _convolution_backward(
    results: tuple[Any, ...], grad_output: Tensor, input: Tensor, weight: Tensor, scratch: Any, **given: Any
) -> Iterator[Statement]:
    if not _Patches.suit(input, given):
        return
    own, (of_input, of_weight, of_bias) = _Patches(input, weight, grad_output, scratch, given), results
    gradient = own.result.flatten(0, 2)
    yield assign(own.result, "{x}", x=grad_output.movedim(1, -1))
    if of_bias is not None:
        yield assign(of_bias, "{x}", "sum", x=gradient)
    if of_weight is not None:
        yield from own.gather(input)
        yield Product(own.right[None], own.left.T[None], gradient[None])
        yield assign(of_weight.permute(2, 3, 1, 0), "{x}", x=own.kernel)
    if of_input is not None:
        yield assign(own.kernel, "{x}", x=weight.permute(2, 3, 1, 0))
        yield Product(own.left[None], gradient[None], own.right.T[None])
        yield assign(own.padded, "0")
        for row, column in np.ndindex(weight.shape[2:]):  # one at a time, since the windows overlap
            place = own.windows[:, :, :, row, column]
            yield assign(place, "{sum} + {x}", sum=place, x=own.patches[:, :, :, row, column])
        yield assign(of_input.movedim(1, -1), "{x}", x=own.image)


# A rule that yields nothing declines the operation.
RULES: dict[str, Rule] = {
    "sum": _reduction("sum"),
    "mean": _reduction("sum", averaged=True),
    "amin": _reduction("min"),
    "amax": _reduction("max"),
    "mm": _mm,
    "bmm": _mm,
    "addmm": _addmm,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
}

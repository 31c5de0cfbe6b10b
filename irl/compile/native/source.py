"""Writes loops and products as C++."""

from collections.abc import Container, Iterable, Iterator
from importlib.resources import files

import torch
from torch import Tensor

from irl.compile.native.fusion import Access, Loop
from irl.compile.native.lowering import C_TYPES, Assign, Product

FOLD_STARTS = {"sum": "0", "min": "INFINITE", "max": "-INFINITE"}
# A fold whose lanes overflow one register keeps them in memory, and is four times slower.
MOST_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
NARROW = 6  # rows no longer than this, such as actions, are taken a column at a time


def header(name: str) -> str:
    return (files(__package__) / f"{name}.h").read_text(encoding="utf-8")


class Source:
    """A file in the making. Each entry point takes the table of the blocks' addresses, and `multiply`."""

    def __init__(self, slots: dict[int, int]) -> None:
        """`slots` gives each block's place in the table. A block without one lives in a register."""
        self.slots = slots
        self.functions: dict[str, str] = {}  # name by definition, so that like loops are compiled once
        self.entries: list[str] = []

    def add_entry(self, kernels: Iterable[Loop | Product]) -> str:
        name = f"run{len(self.entries)}"
        calls = [self._loop(k) if isinstance(k, Loop) else self._product(k) for k in kernels]
        opening = f'extern "C" void {name}(char** blocks, Multiply* multiply) {{'
        self.entries.append("\n".join([opening, *calls, "}"]))
        return name

    def text(self) -> str:
        functions = [f"KERNEL {name}{definition}" for definition, name in self.functions.items()]
        return "\n".join([header("kernels"), *functions, *self.entries])

    def _pointer(self, access: Access) -> str:
        return f"({C_TYPES[access.dtype]}*)blocks[{self.slots[access.block]}] + {access.offset}"

    def _product(self, product: Product) -> str:
        def matrices(tensor: Tensor) -> str:
            access = Access.of(tensor, tensor.shape)
            return f"{{{self._pointer(access)}, {', '.join(map(str, access.strides))}}}"

        sizes = (*product.target.shape, product.left.shape[-1])
        return f"multiply({', '.join([*map(matrices, product), *map(str, sizes)])});"

    def _loop(self, loop: Loop) -> str:
        accesses = list(dict.fromkeys(Access.of(tensor, loop.shape) for tensor in loop.tensors()))
        stored = [access for access in accesses if access.block in self.slots]
        parameters = ", ".join(f"{C_TYPES[a.dtype]}* __restrict p{accesses.index(a)}" for a in stored)
        definition = "\n".join([f"({parameters}) {{", *_loop_lines(loop, accesses, stored), "}"])
        name = self.functions.setdefault(definition, f"loop{len(self.functions)}")
        return f"{name}({', '.join(map(self._pointer, stored))});"


def _loop_lines(loop: Loop, accesses: list[Access], stored: list[Access]) -> Iterator[str]:
    """Access N has the pointer pN, and the value vN at the current index."""
    sizes, strides = _axes(loop.shape, stored)
    number = {access: number for number, access in enumerate(accesses)}
    element = {access: f"p{number[access]}[{_index(strides[access])}]" for access in stored}
    folds = {Access.of(assign.target, loop.shape): assign for assign in loop.body if assign.fold}
    starts = {access: FOLD_STARTS[str(assign.fold)] for access, assign in folds.items()}
    # A fold along the innermost axis keeps a partial result in each lane.
    totals = {access: f"lanes{number[access]}" for access in folds if strides[access][-1] == 0}
    inner, size = f"i{len(sizes) - 1}", sizes[-1]
    lanes = min(1 << (size - 1).bit_length(), MOST_LANES)

    for access, assign in folds.items():
        yield f"for (long i = 0; i < {assign.target.numel()}; i++) p{number[access]}[i] = {starts[access]};"
    yield from (f"for (long i{n} = 0; i{n} < {outer}; i{n}++)" for n, outer in enumerate(sizes[:-1]))
    yield "{"
    for access, name in totals.items():
        yield f"{C_TYPES[access.dtype]} {name}[] = {{{', '.join([starts[access]] * lanes)}}};"
    if totals or size < MOST_LANES:  # a short row is one masked vector, and not so many scalars
        yield f"for (int first = 0; first < {size}; first += {lanes})\n#pragma omp simd"
        yield f"for (int lane = 0; lane < {lanes}; lane++) {{ long {inner} = long(first) + lane;"
        yield from (f"auto v{number[access]} = {name}[lane];" for access, name in totals.items())
        yield f"if (first + lane < {size}) {{" if size % lanes else "{"
    else:
        yield f"#pragma omp simd\nfor (long {inner} = 0; {inner} < {size}; {inner}++) {{{{"
    yield from _body(loop, number, element, totals)
    yield "}"
    yield from (f"{name}[lane] = v{number[access]};" for access, name in totals.items())
    yield "}"
    for access, name in totals.items():
        fold = _fold(folds[access])
        yield f"{element[access]} = {fold}({element[access]}, across<{lanes}, {fold}>({name}));"
    yield "}"


def _body(
    loop: Loop, number: dict[Access, int], element: dict[Access, str], totals: Container[Access]
) -> Iterator[str]:
    for access in number:
        if access not in totals:
            yield f"{C_TYPES[access.dtype]} v{number[access]} = {element.get(access, 0)};"
    for assign in loop.body:
        names = {name: f"v{number[Access.of(each, loop.shape)]}" for name, each in assign.operands.items()}
        access, formula = Access.of(assign.target, loop.shape), assign.formula.format_map(names)
        value = f"v{number[access]}"
        yield f"{value} = {_fold(assign)}({value}, {formula});" if assign.fold else f"{value} = {formula};"
        if access in element and access not in totals:
            yield f"{element[access]} = {value};"


def _fold(assign: Assign) -> str:
    functions = {"sum": f"plus<{C_TYPES[assign.target.dtype]}>", "min": "smaller", "max": "larger"}
    return functions[str(assign.fold)]


def _index(strides: list[int]) -> str:
    return " + ".join(f"i{axis} * {stride}" for axis, stride in enumerate(strides) if stride) or "0"


def _axes(shape: tuple[int, ...], accesses: list[Access]) -> tuple[list[int], dict[Access, list[int]]]:
    """The fewest axes that cover the shape, in the order of memory, and each access's strides on them."""
    axes = [(size, [a.strides[axis] for a in accesses]) for axis, size in enumerate(shape) if size > 1]
    merged: list[tuple[int, list[int]]] = []
    for size, strides in sorted(axes, key=lambda axis: -sum(axis[1])):
        continues = merged and merged[-1][1] == [size * stride for stride in strides]
        merged.append((merged.pop()[0] * size if continues else size, strides))
    merged = merged or [(1, [0] * len(accesses))]
    if len(merged) > 1 and merged[-1][0] <= NARROW and merged[-2][0] >= MOST_LANES:
        merged[-2:] = merged[:-3:-1]
    return [size for size, _ in merged], {a: [s[n] for _, s in merged] for n, a in enumerate(accesses)}

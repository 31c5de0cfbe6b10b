"""Writes loops and products as C++."""

from collections.abc import Iterable, Iterator
from importlib.resources import files

from torch import Tensor

from irl.compile.native.fusion import Access, Loop
from irl.compile.native.lowering import C_TYPES, Product

FOLDS = {
    None: "{0} = {1};",
    "sum": "{0} += {1};",
    "min": "{0} = smaller({0}, {1});",
    "max": "{0} = larger({0}, {1});",
}
FOLD_STARTS = {"sum": "0", "min": "INFINITE", "max": "-INFINITE"}


class Source:
    """A file in the making. Each of its entry points takes the table of the blocks' addresses."""

    def __init__(self, slots: dict[int, int]) -> None:
        """`slots` gives each block's place in the table. A block without one lives in a register."""
        self.slots = slots
        self.functions: dict[str, str] = {}  # name by definition, so that like loops are compiled once
        self.entries: list[str] = []

    def add_entry(self, kernels: Iterable[Loop | Product]) -> str:
        name = f"run{len(self.entries)}"
        calls = [self._loop(k) if isinstance(k, Loop) else self._product(k) for k in kernels]
        self.entries.append("\n".join([f'extern "C" void {name}(char** blocks) {{', *calls, "}"]))
        return name

    def text(self) -> str:
        header = (files(__package__) / "kernels.h").read_text(encoding="utf-8")
        functions = [f"KERNEL {name}{definition}" for definition, name in self.functions.items()]
        return "\n".join([header, *functions, *self.entries])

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
    value = {access: f"v{number}" for number, access in enumerate(accesses)}
    element = {access: f"p{accesses.index(access)}[{_index(strides[access])}]" for access in stored}
    folds = {Access.of(assign.target, loop.shape): assign for assign in loop.body if assign.fold}
    # A sum along the innermost axis is kept in a register, where it can be vectorised.
    totals = [access for access, a in folds.items() if a.fold == "sum" and strides[access][-1] == 0]

    for access, assign in folds.items():
        start = FOLD_STARTS[str(assign.fold)]
        yield f"for (long i = 0; i < {assign.target.numel()}; i++) p{accesses.index(access)}[i] = {start};"
    yield from (f"for (long i{n} = 0; i{n} < {size}; i{n}++)" for n, size in enumerate(sizes[:-1]))
    yield "{"
    yield from (f"{C_TYPES[access.dtype]} {value[access]} = 0;" for access in totals)
    if all(access in totals or strides[access][-1] for access in folds):
        yield "#pragma omp simd" + "".join(f" reduction(+: {value[access]})" for access in totals)
    inner = f"i{len(sizes) - 1}"
    yield f"for (long {inner} = 0; {inner} < {sizes[-1]}; {inner}++) {{"
    for access in accesses:
        if access not in totals:
            yield f"{C_TYPES[access.dtype]} {value[access]} = {element.get(access, 0)};"
    for assign in loop.body:
        names = {name: value[Access.of(tensor, loop.shape)] for name, tensor in assign.operands.items()}
        access, formula = Access.of(assign.target, loop.shape), assign.formula.format_map(names)
        target = value[access]
        yield FOLDS[assign.fold].format(target, formula)
        if access in element and access not in totals:
            yield f"{element[access]} = {target};"
    yield "}"
    yield from (f"{element[access]} += {value[access]};" for access in totals)
    yield "}"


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
    return [size for size, _ in merged], {a: [s[n] for _, s in merged] for n, a in enumerate(accesses)}

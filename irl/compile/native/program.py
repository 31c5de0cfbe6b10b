"""A recorded step, with its own memory, ready to be called again and again."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils import _pytree as pytree

from irl.compile.native.fusion import Kernel, Loop, fuse
from irl.compile.native.library import load_or_build
from irl.compile.native.lowering import Product, lower
from irl.compile.native.recording import Call, Recorder, block_of, tensors_in
from irl.compile.native.source import Source, header
from irl.core.protocols import Metrics


class Program:
    """Building one runs the function once. Tensors that the function finds for itself, such as
    weights, are used where they lie. Each call overwrites the results of the last."""

    def __init__(self, function: Callable[..., Metrics], name: str, examples: Sequence[Tensor]) -> None:
        self.inputs = [example.clone(memory_format=torch.contiguous_format) for example in examples]
        with Recorder() as recorder:
            results = function(*self.inputs)
        self.results = {key: result.detach() for key, result in results.items()}
        kernels = fuse(statement for call in recorder.calls for statement in lower(call, recorder.scratch))
        temporaries = recorder.temporaries - {block_of(result) for result in results.values()}
        self.memory = _plan_memory(kernels, temporaries)
        self._shared = load_or_build(header("kernels") + header("products") + header("turns"), "products")
        self.stages = _link(kernels, self.memory, name, self._shared.multiply)
        self.input_size = sum(slot.numel() for slot in self.inputs)
        self._places = [(slot.data_ptr(), slot.nbytes, slot.dtype) for slot in self.inputs]
        self._order = _order_of(self.stages)

    def __call__(self, *inputs: Tensor) -> Metrics:
        for slot, tensor in zip(self.inputs, inputs, strict=True):
            slot.copy_(tensor)
        for stage in self.stages:
            stage()
        return self.results

    def on_arrays(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The same call without torch, whose dispatch takes longer than a policy does. Results are copies."""
        slots, results = self._arrays
        for slot, array in zip(slots, inputs, strict=True):
            slot[...] = array
        for stage in self.stages:
            stage()
        return {name: result.copy() for name, result in results.items()}

    def takes_in_turn(self, inputs: Sequence[Tensor]) -> bool:
        """Whether native code alone can copy these inputs, and run the program."""
        for (_, _, dtype), tensor in zip(self._places, inputs, strict=True):
            if not (tensor.is_cpu and tensor.dtype is dtype and tensor.is_contiguous()):
                return False
        return bool(self._order)

    @staticmethod
    def in_turn(calls: Sequence[tuple["Program", Sequence[Tensor]]]) -> Callable[[], None]:
        """One native call for them all. It holds addresses, so the inputs have to outlive it."""
        orders = []  # four numbers each, as in turns.h
        for program, inputs in calls:
            for (place, size, _), tensor in zip(program._places, inputs, strict=True):
                orders += [0, place, tensor.data_ptr(), size]
            orders += program._order
        return partial(program._shared.call_in_turn, np.array(orders, np.uintp).ctypes, len(orders) // 4)

    @cached_property
    def _arrays(self) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        return [slot.numpy() for slot in self.inputs], {k: v.numpy() for k, v in self.results.items()}


def _plan_memory(kernels: list[Kernel], temporaries: set[int]) -> dict[int, UntypedStorage]:
    """Where each block lives. A temporary takes over the place freed last, which is still in the cache."""
    uses = [{block_of(tensor): tensor.untyped_storage() for tensor in kernel.tensors()} for kernel in kernels]
    last_use = {block: index for index, used in enumerate(uses) for block in used}
    memory: dict[int, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size
    for index, (kernel, used) in enumerate(zip(kernels, uses, strict=True)):
        ending = [block for block in used if block in temporaries and last_use[block] == index]
        for block, own in used.items():
            in_register = isinstance(kernel, Loop) and block in ending and block not in kernel.folded
            if block not in memory and not in_register:
                spare = free[own.nbytes()]
                memory[block] = spare.pop() if spare and block in temporaries else own
        for block in ending:
            if block in memory:
                free[memory[block].nbytes()].append(memory[block])
    return memory


def _link(
    kernels: list[Kernel], memory: dict[int, UntypedStorage], name: str, multiply: Any
) -> list[partial]:
    """Stretches of native code, and between them the operations that torch runs."""

    def moved(tensor: Tensor) -> Tensor:
        where = memory[block_of(tensor)], tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(*where)

    source = Source({block: slot for slot, block in enumerate(memory)})
    stages: list[Any] = []
    for left_to_torch, stretch in groupby(kernels, key=lambda kernel: isinstance(kernel, Call)):
        if left_to_torch:
            stages += [partial(_run_in_torch, pytree.tree_map_only(Tensor, moved, call)) for call in stretch]
        else:
            stages.append(source.add_entry(cast(Iterable[Loop | Product], stretch)))

    library = load_or_build(source.text(), name)
    table = (ctypes.c_void_p * len(memory))(*(storage.data_ptr() for storage in memory.values()))
    return [partial(library[stage], table, multiply) if isinstance(stage, str) else stage for stage in stages]


def _order_of(stages: list[partial]) -> list[int]:
    """What has turns.h run a program. There is none if torch runs a part of it."""
    if len(stages) != 1 or stages[0].func is _run_in_torch:
        return []
    entry, table = cast(Any, stages[0].func), stages[0].args[0]
    return [cast(int, ctypes.cast(entry, ctypes.c_void_p).value), ctypes.addressof(table), 0, 0]


def _run_in_torch(call: Call) -> None:
    for place, result in zip(tensors_in(call.result), tensors_in(call.op(**call.arguments)), strict=True):
        place.copy_(result)

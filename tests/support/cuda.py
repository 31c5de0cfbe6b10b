"""A stand-in for a GPU, written from the CUDA semantics in PyTorch's and NVIDIA's manuals.

Values are computed on the CPU, and a register says which storages count as the GPU's. It keeps these rules:

- An operation takes tensors of one device. Only scalars and indices may come from the host.
- NumPy cannot read the GPU's memory.
- A graph replays its kernels on the same memory, with the Python numbers that they were captured with.
- Nothing that is captured may wait for the GPU, or copy to or from the host.
- A process captures one graph at a time. In the global mode, no other thread may wait meanwhile either.

It finds code that breaks them, and says nothing of a real GPU's speed, memory or rounding.
"""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

GPU = torch.device("cuda:0")
MIXED = "Expected all tensors to be on the same device, but {} found cuda:0 and cpu."
TO_PYTHON = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}
FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
READS_NO_VALUES = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}

_storages = WeakIdKeyDictionary()


def on_gpu(tensor):
    return _storage(tensor) in _storages


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _put_on_gpu(values):
    for tensor in _tensors(values):
        _storages[_storage(tensor)] = True
    return values


class Placement(TorchFunctionMode):
    """Where each result lies, and which tensors may meet."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in READS_NO_VALUES:
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu"):
            return self._to(*args, **kwargs) if name == "to" else self._to(args[0], "cpu")
        if kwargs.get("device") is not None:
            return self._created(func, args, kwargs)
        tensors = _tensors((args, kwargs))
        if not any(map(on_gpu, tensors)):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("Cannot convert a cuda:0 tensor to numpy. Use Tensor.cpu() first.")
            return self._to(args[0].detach(), "cpu").numpy()
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
        elif name == "copy_":
            if not all(map(on_gpu, tensors)):
                Graph.wait("a copy between devices")
        else:
            self._check_operands(name, tensors, kwargs)
        result = func(*args, **kwargs)
        return result if name in ("__getitem__", "copy_") and not on_gpu(args[0]) else _put_on_gpu(result)

    def _attribute(self, getter, tensor):
        if not on_gpu(tensor):
            return getter(tensor)
        told = {"device": GPU, "is_cuda": True, "is_cpu": False}
        name = getattr(getter.__self__, "__name__", None)
        return told[name] if name in told else _put_on_gpu(getter(tensor))

    def _to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = GPU if on_gpu(args[0]) else device
        to_gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        if moves := to_gpu != on_gpu(tensor):
            Graph.wait("a copy between devices")
        result = tensor.to(dtype or tensor.dtype, copy=copy or moves)
        return _put_on_gpu(result) if to_gpu else result

    def _created(self, func, args, kwargs):
        device, result = kwargs["device"], func(*args, **kwargs | {"device": "cpu"})
        if func.__name__ in FROM_PYTHON:
            was_there = isinstance(args[-1], Tensor) and on_gpu(args[-1])
            return self._to(_put_on_gpu(result) if was_there else result, device)
        if torch.device(device).type != "cuda":
            return result
        if kwargs.get("generator"):
            raise RuntimeError("Expected a 'cuda' device type for the generator, but found 'cpu'.")
        return _put_on_gpu(result)

    def _check_operands(self, name, tensors, kwargs):
        takes_scalars = name not in ("cat", "stack")
        writes_to_host = name.endswith("_") and not name.endswith("__") and not on_gpu(tensors[0])
        on_host = [tensor for tensor in tensors if not on_gpu(tensor)]
        if writes_to_host or kwargs.get("generator") or any(t.dim() or not takes_scalars for t in on_host):
            raise RuntimeError(MIXED.format(name))
        if name in TO_PYTHON | {"new_tensor"}:
            Graph.wait(name)

    def _check_indexing(self, tensor, index, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if isinstance(part, Tensor | np.ndarray | list) and np.ndim(part)]
        for array in arrays:
            here = isinstance(array, Tensor) and on_gpu(array)
            if here and not on_gpu(tensor):
                raise RuntimeError("Indices should be on the CPU, or on the device of the indexed tensor.")
            if not here or (array.dtype == torch.bool and not isinstance(value, int | float)):
                Graph.wait("indexing by a mask, or from the host")
        if isinstance(value, Tensor) and value.dim() and on_gpu(value) != on_gpu(tensor):
            if arrays:
                raise RuntimeError(MIXED.format("index_put_"))
            Graph.wait("a copy between devices")


class Graph(TorchDispatchMode):
    """`torch.cuda.CUDAGraph`"""

    under_way = None

    def __init__(self):
        super().__init__()
        self.kernels = []

    @classmethod
    def wait(cls, cause):
        graph = cls.under_way
        if graph and (graph.mode == "global" or graph.thread is threading.current_thread()):
            raise RuntimeError(f"Operation not permitted when a stream is capturing: {cause}.")

    @contextmanager
    def capture(self, stream=None, capture_error_mode="global"):
        """`torch.cuda.graph`"""
        if Graph.under_way:
            raise RuntimeError("Only one capture may be under way in a process.")
        self.mode, self.thread, Graph.under_way = capture_error_mode, threading.current_thread(), self
        try:
            with self:
                yield
        finally:
            Graph.under_way = None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        sized_by_values = (
            torch.Tag.dynamic_output_shape in func.tags and func is not torch.ops.aten.index.Tensor
        )
        if sized_by_values and any(map(on_gpu, _tensors(args))):
            self.wait(func.name())
        result = func(*args, **kwargs)
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            self.kernels.append((func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction():
            for func, args, kwargs, result in self.kernels:
                for held, new in zip(_tensors(result), _tensors(func(*args, **kwargs)), strict=True):
                    held.copy_(new)


@contextmanager
def gpu():
    """Within this, and in the threads that start within it, torch has one GPU."""
    stream, run = SimpleNamespace(wait_stream=lambda other: None), threading.Thread.run

    def run_with_gpu(thread):
        with Placement():
            run(thread)

    api = {
        "device_count": lambda: 1,
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "CUDAGraph": Graph,
        "graph": Graph.capture,
    }
    with patch.multiple(torch.cuda, **api), patch.object(threading.Thread, "run", run_with_gpu), Placement():
        yield

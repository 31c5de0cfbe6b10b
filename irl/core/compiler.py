"""Makes a step fast, so that no algorithm has to know the back end.

A step is a module whose `forward` takes tensors of fixed shapes, changes the module's own tensors
in place and returns named tensors, which its next call may overwrite. It draws no random numbers and
never reads a tensor's value.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from irl.core.native.program import Program
from irl.core.native.recording import CannotCompile
from irl.core.protocols import Metrics
from irl.core.saving import tensors_of

log = logging.getLogger(__name__)

Step = Callable[..., Metrics]

# Compiling costs about as much time as this many compiled updates save.
WORTHWHILE_CALLS = 1000


class Backend:
    """Runs the steps of one run: eagerly, as compiled C++, or as CUDA graphs. Inputs come from the CPU."""

    def __init__(self, device: torch.device, mode: str) -> None:
        self.device, self.mode = device, mode
        self.accelerated: set[str] = set()  # the names of the steps

    def prepare(self, step: nn.Module, name: str, planned_calls: float) -> Step:
        # The cache has no say here: the same seed must give the same weights, warm or cold.
        if self.mode == "never" or (self.mode == "auto" and planned_calls < WORTHWHILE_CALLS):
            return self.eager(step)
        by_shapes: dict[tuple[torch.Size, ...], Step] = {}

        def run(*inputs: Tensor) -> Metrics:
            shapes = tuple(tensor.shape for tensor in inputs)
            if shapes not in by_shapes:
                by_shapes[shapes] = self._accelerate(step, name, inputs)
            return by_shapes[shapes](*inputs)

        return run

    def eager(self, step: nn.Module) -> Step:
        return partial(_run_eagerly, step, self.device)

    def _accelerate(self, step: nn.Module, name: str, inputs: tuple[Tensor, ...]) -> Step:
        if self.mode == "never":
            return self.eager(step)
        try:
            with _undone(step):
                on_gpu = self.device.type == "cuda"
                fast = (
                    _capture_cuda_graph(step, inputs, self.device) if on_gpu else Program(step, name, inputs)
                )
        except CannotCompile as reason:
            log.warning("Running eagerly, which is several times slower: %s", reason)
            self.mode = "never"
            return self.eager(step)
        self.accelerated.add(name)
        return fast


def _run_eagerly(step: nn.Module, device: torch.device, *inputs: Tensor) -> Metrics:
    return step(*(tensor.to(device) for tensor in inputs))


@contextmanager
def _undone(step: nn.Module) -> Iterator[None]:
    """Both back ends run the step to see what it does, which must not count as training."""
    before = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors_of(step).values()]
    try:
        yield
    finally:
        for tensor, saved in before:
            tensor.copy_(saved)


def _capture_cuda_graph(step: nn.Module, examples: tuple[Tensor, ...], device: torch.device) -> Step:
    slots = [example.to(device, copy=True) for example in examples]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        # Capture needs a few real calls on a side stream first.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step(*slots)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side):
            results = step(*slots)

    def replay(*inputs: Tensor) -> Metrics:
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return results

    return replay

"""Makes a step fast, so that no algorithm has to know the back end.

A step is a function that takes tensors of fixed shapes, changes the tensors of the run's modules in place,
and returns named tensors, which its next call may overwrite. It draws no random numbers and never reads a
tensor's value. One that does otherwise still works: a compiled step is used only once it has given the
eager step's result on a batch that it was not built from.
"""

import logging
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from textwrap import shorten
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from irl.compile import trials
from irl.compile.native.program import Program
from irl.compile.native.recording import CannotCompile
from irl.core.protocols import Metrics
from irl.errors import InputError

log = logging.getLogger(__name__)

Step = Callable[..., Metrics]
ArrayStep = Callable[..., dict[str, np.ndarray]]
T = TypeVar("T")

# Compiling costs about as much time as this many compiled updates save.
WORTHWHILE_CALLS = 1000

# torch captures one CUDA graph at a time, and meanwhile no thread may draw random numbers on the GPU.
capturing = threading.RLock()


class Backend:
    """Runs the steps of one run: eagerly, as compiled C++, or as CUDA graphs. Inputs come from the CPU."""

    def __init__(self, device: torch.device, mode: str, quiet: bool = False) -> None:
        self.device, self.mode, self.quiet = device, mode, quiet
        self.modules: list[nn.Module] = []  # all that its steps may change
        self.accelerated: set[str] = set()  # the names of the steps
        self.declined: dict[str, str] = {}  # the steps that could not be, and why

    def apart(self) -> "Backend":
        """For steps that run beside this one's, since compiling saves and restores all of its modules."""
        other = Backend(self.device, self.mode, self.quiet)
        other.accelerated, other.declined = self.accelerated, self.declined
        return other

    def compile(self, step: Step, name: str, calls: float) -> Step:
        """`calls` is about how often it will be called. A step that is a module may change itself too."""
        if not self._is_worthwhile(calls):
            return self.eager(step)
        return ByShape(lambda inputs: self._accelerate(step, name, inputs))

    def compile_for_arrays(self, step: Step, name: str, calls: float) -> ArrayStep:
        """As `compile`, for a caller that has NumPy arrays, and keeps those that it gets back."""
        if not self._is_worthwhile(calls):
            return _on_arrays(self.eager(step))
        return ByShape(
            lambda inputs: _on_arrays(self._accelerate(step, name, [*map(torch.from_numpy, inputs)]))
        )

    def eager(self, step: Step) -> Step:
        return partial(_run_eagerly, step, self.device)

    def _is_worthwhile(self, calls: float) -> bool:
        """The cache has no say here: the same seed must give the same weights, warm or cold."""
        return self.mode == "always" or (self.mode == "auto" and calls >= WORTHWHILE_CALLS)

    @torch.inference_mode(False)  # or the step's memory could be written only in that mode
    def _accelerate(self, step: Step, name: str, inputs: Sequence[Tensor]) -> Step:
        """Each step is judged alone, so that a resumed run, which meets them in another order, agrees."""
        eager = self.eager(step)
        state = nn.ModuleList([*self.modules, *([step] if isinstance(step, nn.Module) else [])])
        expected = trials.outcome(eager, state, inputs)  # a fault of the step's own is raised here
        try:
            if habit := trials.work_in_python(eager, state, inputs):
                raise CannotCompile(f"the step {habit}.")
            # A GPU's sums are not repeatable to the last bit.
            if self.device.type == "cpu" and not trials.repeats(eager, state, inputs, expected):
                raise CannotCompile("the step keeps state, or draws random numbers, outside torch's buffers.")
            fast = self._build(step, state, name, trials.decoys(inputs))
            if trials.difference(expected, trials.outcome(fast, state, inputs)):
                raise CannotCompile("the compiled step gave other results than the eager one.")
        except Exception as error:  # a user's network can defeat the back ends in any way
            reason = str(error) if isinstance(error, CannotCompile) else f"compiling failed with {error!r}."
            if not self.quiet and reason not in self.declined.values():
                log.warning("Running eagerly, which is several times slower: %s", shorten(reason, 400))
            self.declined[name] = reason
            return eager
        self.accelerated.add(name)
        return fast

    def _build(self, step: Step, state: nn.Module, name: str, examples: Sequence[Tensor]) -> Step:
        with trials.undone(state):  # both back ends call the step to see what it does
            if self.device.type == "cuda":
                return _capture_cuda_graph(step, examples, self.device)
            return Program(step, name, examples)


def find_device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return device


class ByShape(Generic[T]):
    """A step that is built when it first meets inputs of some shapes."""

    def __init__(self, build: Callable[[Sequence[Any]], Callable[..., T]]) -> None:
        self.build = build
        self.built: dict[tuple[Any, ...], Callable[..., T]] = {}

    def __call__(self, *inputs: Any) -> T:
        if (shapes := _shapes(inputs)) not in self.built:
            self.built[shapes] = self.build(inputs)
        return self.built[shapes](*inputs)

    def built_for(self, inputs: Sequence[Any]) -> Callable[..., T] | None:
        return self.built.get(_shapes(inputs))


def _shapes(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([each.shape for each in inputs])


def _on_arrays(step: Step) -> ArrayStep:
    def through_tensors(*inputs: np.ndarray) -> dict[str, np.ndarray]:
        results = step(*map(torch.from_numpy, inputs))
        return {name: result.cpu().numpy().copy() for name, result in results.items()}

    return step.on_arrays if isinstance(step, Program) else through_tensors


def _run_eagerly(step: Step, device: torch.device, *inputs: Tensor) -> Metrics:
    return step(*(tensor.to(device) for tensor in inputs))


def _capture_cuda_graph(step: Step, examples: Sequence[Tensor], device: torch.device) -> Step:
    slots = [example.to(device, copy=True) for example in examples]
    graph = torch.cuda.CUDAGraph()
    with capturing, torch.cuda.device(device):
        # Capture needs a few real calls on a side stream first.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step(*slots)
        torch.cuda.current_stream().wait_stream(side)
        # A failed capture does not put the stream back itself. With --overlap, another thread acts meanwhile.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            results = step(*slots)

    def replay(*inputs: Tensor) -> Metrics:
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return results

    return replay

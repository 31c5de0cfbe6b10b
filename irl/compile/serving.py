"""Steps that users call from a loop of their own, whose length and threads nobody here knows."""

import threading
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import nn

from irl.compile.backend import Backend
from irl.io.saving import tensors_of

MODE, CPU = "always", torch.device("cpu")


class Served:
    """A module on arrays. For inputs of one shape, it is compiled after so many `eager_calls`.

    With none, the first call takes the delay, so that none comes later, in the middle of a robot's move.
    """

    def __init__(self, step: nn.Module, name: str, eager_calls: int = 0) -> None:
        self.step, self.name, self.eager_calls = step, name, eager_calls
        self._eager = self._compiled = Backend(CPU, "never").compile_for_arrays(step, name, calls=0)
        self._tensors, self._addresses = list(tensors_of(step).values()), list[int]()
        self._calls = Counter[tuple[int, ...]]()
        self._lock = threading.Lock()  # a compiled step has one place for its inputs

    def __call__(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock:
            if self.eager_calls and self._calls[inputs[0].shape] < self.eager_calls:
                self._calls[inputs[0].shape] += 1
                return self._eager(*inputs)
            # Sending a module to another process moves its tensors into shared memory.
            if (addresses := [tensor.data_ptr() for tensor in self._tensors]) != self._addresses:
                backend, self._addresses = Backend(CPU, MODE, quiet=True), addresses
                self._compiled = backend.compile_for_arrays(self.step, self.name, calls=0)
            return self._compiled(*inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself, since the code holds its tensors by address."""
        return Served, (self.step, self.name, self.eager_calls)

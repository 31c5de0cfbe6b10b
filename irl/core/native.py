"""Compiles a step to a shared library, and keeps the libraries on disk.

`torch.compile` would break the graph at the backward pass and cannot differentiate the gradient
penalty, so the whole step is traced with `make_fx` and handed to Inductor ahead of time. Loading
the result imports none of the compiler.
"""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from irl.core.files import atomic_write
from irl.core.protocols import Metrics
from irl.core.saving import tensors_of
from irl.core.signals import immediate_signals

log = logging.getLogger(__name__)


# tanh from exp is several times faster than the exact routine, and agrees to float32 rounding.
OPTIONS = {"cpp.use_decompose_tanh": True}


class CannotCompile(Exception):
    """This machine cannot build or load the step."""


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("IRL_CACHE_DIR") or user_cache / "irl")


def load_or_compile(step: nn.Module, name: str, examples: Sequence[Tensor]) -> Callable[..., Metrics]:
    """The step as native code that changes the module's own tensors."""
    state = tensors_of(step)
    metric_names: list[str] = []

    def flat_step(*tensors: Tensor) -> tuple[Tensor, ...]:
        swapped = dict(zip(state, tensors, strict=False))
        metrics = torch.func.functional_call(step, swapped, tensors[len(state) :], tie_weights=False)
        metric_names[:] = metrics
        return tuple(metrics.values())

    def copies() -> list[Tensor]:
        # Recording and tracing run the step, which must not count as training.
        owned = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in state.values()]
        return owned + [tensor.clone(memory_format=torch.contiguous_format) for tensor in examples]

    library = cache_folder() / f"{name}-{fingerprint(flat_step, copies())}.so"
    try:
        runner = _load(library)
    except RuntimeError:  # absent, or damaged
        with immediate_signals():
            runner = _compile(flat_step, copies(), library, name)
    views = [tensor.detach() for tensor in state.values()]

    def run(*inputs: Tensor) -> Metrics:
        outputs = runner.run(views + [tensor.contiguous() for tensor in inputs])
        return dict(zip(metric_names, outputs, strict=True))

    return run


def fingerprint(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> str:
    """A digest of every operation that the function runs, and of the machine that will run them.

    Tracing freezes shapes and Python numbers. Recording what actually runs catches each of them, and
    any change to the code, in a hundredth of the time that tracing takes.
    """
    with _Recorder(inputs) as recorder:
        outputs = function(*inputs)
    recorder.note("outputs", outputs)
    machine = (torch.__version__, torch.get_num_threads(), platform.machine(), platform.libc_ver(), _cpu())
    return hashlib.sha256(repr((machine, OPTIONS, recorder.lines)).encode()).hexdigest()[:32]


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.seen: dict[int, tuple[int, Tensor]] = {}  # holds each tensor, so that its id is not reused
        self._number(inputs)
        self.note("inputs", inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports Dynamo, which takes as long as importing torch

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.note(str(func), (args, kwargs))
        result = func(*args, **(kwargs or {}))
        self._number(result)
        return result

    def note(self, label: str, values: Any) -> None:
        self.lines.append(f"{label} {pytree.tree_map_only(Tensor, self._describe, values)}")

    def _describe(self, tensor: Tensor) -> str:
        known = self.seen.get(id(tensor))
        origin = f"%{known[0]}" if known else f"constant {tensor.tolist()}"
        return f"{origin} {tensor.dtype} {tuple(tensor.shape)} {tensor.stride()}"

    def _number(self, values: Any) -> None:
        for leaf in pytree.tree_leaves(values):
            if isinstance(leaf, Tensor):
                self.seen.setdefault(id(leaf), (len(self.seen), leaf))


def _cpu() -> str:
    """The instruction sets, since a home folder is often shared between unlike machines."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def _load(library: Path) -> Any:
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)


def _compile(function: Callable[..., Any], inputs: list[Tensor], library: Path, name: str) -> Any:
    compiler = os.environ.get("CXX") or {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    if shutil.which(compiler) is None:
        raise CannotCompile(f"no C++ compiler was found. Install {compiler}, or name another in CXX.")
    log.info("Compiling the %s step. Later runs with these settings will find it in the cache.", name)

    from torch._inductor import aot_compile
    from torch.fx.experimental.proxy_tensor import make_fx

    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            graph = make_fx(function, tracing_mode="fake")(*inputs)
            options = {
                "aot_inductor.output_path": f"{scratch}/step.so",
                **OPTIONS,
                "cpp.threads": torch.get_num_threads(),
            }
            with torch.no_grad():
                built = aot_compile(graph, tuple(tensor.detach() for tensor in inputs), options=options)
            with atomic_write(library) as partial:
                shutil.copy(str(built), partial)
        return _load(library)
    except Exception as error:  # Inductor's failures share no base class
        log.debug("The compiler's full report", exc_info=True)
        raise CannotCompile(f"compiling into {library.parent} failed ({str(error)[:300]}).") from error

"""Networks that other programs saved, as ONNX or TorchScript. They map raw observations to actions."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from irl.core.extras import import_extra
from irl.core.origin import Origin
from irl.core.trees import map_leaves, named_leaves
from irl.errors import InputError
from irl.summaries import Summarised

STATE, NEXT_STATE = "state", "next_state"  # as `irl export` names them
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class ForeignPolicy(Summarised):
    """Takes one observation, which its network gets as a batch of one. The first output is the action."""

    origin = Origin()

    def __init__(self, path: Path) -> None:
        self.path = path

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        try:
            return self._run(observation, None if episode_start else state)
        except InputError:
            raise
        except Exception as error:  # each runtime has errors of its own
            cause = str(error).strip().splitlines()[-1 if isinstance(error, RuntimeError) else 0]
            raise InputError(f"The network in {self.path} does not take this observation: {cause}") from error

    def seed(self, seed: int) -> None:
        """Any randomness is the network's own."""

    def summary(self) -> str:
        return f"<{type(self).__name__}: {self.path.name}>"

    def _run(self, observation: Any, state: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class OnnxPolicy(ForeignPolicy):
    """An input takes the whole observation, or the entry of its name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        runtime = import_extra("onnxruntime", extra="onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            self.session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{path} is cut off, damaged or not an ONNX file ({error}).") from error
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.inputs = self.session.get_inputs()
        self.state_input = self.inputs.pop() if self.outputs[-1] == NEXT_STATE else None

    def weight_files(self) -> list[Path]:
        """A large model keeps its weights beside it."""
        model = import_extra("onnx", extra="onnx").load(self.path, load_external_data=False)
        entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        return sorted({self.path.parent / entry.value for entry in entries if entry.key == "location"})

    def sources(self, names: list[str]) -> list[str]:
        """Of the observation's arrays, as `irl export` names them, the one that each input takes."""
        if len(names) == len(self.inputs) == 1:
            return names
        known = {alias: name for name in names for alias in (name, name.removeprefix("observation."))}
        if unknown := [own.name for own in self.inputs if own.name not in known]:
            raise InputError(
                f"{self.path} has the input {unknown[0]!r}, and the observation holds {', '.join(names)}."
            )
        return [known[own.name] for own in self.inputs]

    def _run(self, observation: Any, state: Any) -> tuple[Any, Any]:
        arrays = {name.replace("/", "."): own for name, own in named_leaves(observation, "observation")}
        feed = {}
        for own, name in zip(self.inputs, self.sources(list(arrays)), strict=True):
            array = np.asarray(arrays[name], _DTYPES.get(own.type, own.type.removeprefix("tensor(")[:-1]))
            feed[own.name] = array if array.ndim == len(own.shape) else array[None]
        if own := self.state_input:
            feed[own.name] = np.zeros((1, own.shape[1]), np.float32) if state is None else state
        action, *others = self.session.run(None, feed)
        return _unbatched(action), others[-1] if self.state_input else None


class TorchScriptPolicy(ForeignPolicy):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            with warnings.catch_warnings(action="ignore"):  # torch would rather that no one used it
                self.module = torch.jit.load(path, map_location="cpu").eval()
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{path} is cut off or damaged ({error}).") from error

    @torch.no_grad()
    def _run(self, observation: Any, state: Any) -> tuple[Any, Any]:
        output = self.module(map_leaves(_as_batch, observation))
        return _unbatched((output[0] if isinstance(output, tuple | list) else output).numpy()), None


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def is_torchscript(path: Path) -> bool:
    """Such a file is a program."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _as_batch(values: Any) -> torch.Tensor:
    batch = torch.tensor(np.asarray(values))[None]
    return batch.float() if batch.is_floating_point() else batch


def _unbatched(action: np.ndarray) -> np.ndarray:
    return action[0] if action.ndim > 1 and len(action) == 1 else action

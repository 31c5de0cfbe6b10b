"""Saved state: arrays in safetensors, with a versioned JSON header. Loading runs no code."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor, nn

from irl.core.protocols import State
from irl.errors import InputError
from irl.io.files import require_file, require_format
from irl.io.outputs import Kind, atomic_write, holds
from irl.upgrade import upgraded

M = TypeVar("M", bound=nn.Module)

# Stands in the header where an array was, and holds the array's name.
ARRAY_KEY = "$array"


@dataclass(frozen=True)
class StateFormat:
    """A kind of file that holds a tree of plain data, Structs and NumPy arrays."""

    name: str
    version: int

    def kind(self, name: str) -> Kind:
        """Such files as outputs. They are known by their header's first key, so also when cut off."""
        return Kind(name, holds(rf"{{\"format\": \"{self.name}\"".encode()))

    def write(self, path: Path, state: State) -> None:
        arrays: dict[str, np.ndarray] = {}
        header = {"format": self.name, "format_version": self.version, **_split(state, "", arrays)}
        with atomic_write(path) as partial:
            partial.touch()
            mode = partial.stat().st_mode
            try:
                save_file(arrays, partial, {"irl": json.dumps(header)})
            except SafetensorError as error:
                raise OSError(f"{path}: {error}") from error
            partial.chmod(mode)  # safetensors would leave the file private to its owner

    @contextmanager
    def read(self, path: Path) -> Iterator[State]:
        """Yield the state, in today's form. What the caller cannot use is reported as damage."""
        require_file(path, self.name)
        try:
            with safe_open(path, framework="np") as file:
                text = (file.metadata() or {}).get("irl", "{}")
                require_format(path, json.loads(text), self.name, self.version)

                def fetch(node: State) -> Any:
                    return file.get_tensor(node[ARRAY_KEY]) if ARRAY_KEY in node else node

                state = json.loads(text, object_hook=fetch)
            yield upgraded(state)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        except (SafetensorError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(f"{path} is cut off, damaged or not an {self.name} file ({error}).") from error


def require_kind(path: Path, state: State, *known: str) -> None:
    if state["kind"] not in known:
        raise InputError(
            f"{path} holds a model of the kind {state['kind']!r}, unknown to this release. Upgrade irl."
        )


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Every parameter and buffer, once, even where modules share it."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors_of(module).items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Copy in place, since a compiled step holds the module's tensors by address.

    A tensor that several parts share is there once, under any of its names.
    """
    tensors: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    tensors |= module.named_buffers(remove_duplicate=False)
    fit = all(name in tensors and tensors[name].shape == array.shape for name, array in weights.items())
    wanted = sorted(map(id, tensors_of(module).values()))
    if not fit or sorted(id(tensors[name]) for name in weights) != wanted:
        raise ValueError("its arrays are not those of the network that the settings describe")
    for name, array in weights.items():
        tensors[name].detach().copy_(torch.tensor(array))


def rebuild(build: Callable[[], M], weights: dict[str, np.ndarray]) -> M:
    """A frozen module holding saved weights. Building it leaves torch's random stream where it was."""
    with torch.random.fork_rng(devices=[]):
        module = build()
    load_weights(module, weights)
    return module.requires_grad_(False).eval()


def _split(node: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The tree as JSON data, with its arrays moved to `arrays`."""
    if isinstance(node, np.ndarray):
        arrays[name] = np.require(node, requirements="C")
        return {ARRAY_KEY: name}
    if isinstance(node, dict):
        return {key: _split(value, f"{name}/{key}".lstrip("/"), arrays) for key, value in node.items()}
    if isinstance(node, list):
        return [_split(value, f"{name}/{index}", arrays) for index, value in enumerate(node)]
    return msgspec.to_builtins(node)

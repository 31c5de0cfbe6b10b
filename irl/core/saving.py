"""Saved state: tensors in safetensors, with a versioned JSON header. Loading runs no code."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from irl.core.files import atomic_write, require_file, require_format
from irl.errors import InputError

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class TensorFormat:
    name: str
    version: int

    def write(self, path: Path, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
        text = json.dumps({"format": self.name, "format_version": self.version, **header})
        on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with atomic_write(path) as partial:
            partial.write_bytes(save(on_cpu, {"irl": text}))

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
        """Yield the header and the tensors. Contents that the caller cannot use are reported as damage."""
        require_file(path, self.name)
        try:
            with safe_open(path, framework="pt") as file:
                header = json.loads((file.metadata() or {}).get("irl", "{}"))
                require_format(path, header, self.name, self.version)
                # Copied, because a view would change with the file that it maps.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            yield header, tensors
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        except (SafetensorError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(f"{path} is cut off, damaged or not an {self.name} file ({error}).") from error


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Every parameter and buffer, once, even where modules share it."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def rebuild(build: Callable[[], M], tensors: Mapping[str, Tensor]) -> M:
    """A frozen module holding saved tensors. Building it leaves torch's random stream where it was."""
    with torch.random.fork_rng(devices=[]):
        module = build()
    module.load_state_dict(tensors)
    return module.requires_grad_(False).eval()

"""Demo files: the native layout, which is written and read, and the flat D4RL layout, which is read."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from irl.core.files import PathLike, as_path, atomic_write, require_file, require_format
from irl.core.trees import Tree
from irl.demos.dataset import Demos
from irl.errors import InputError

FORMAT, VERSION = "irl-demos", 1

_COMMON = {name: name for name in ("observations", "next_observations", "actions", "rewards")}
NATIVE_KEYS = _COMMON | {name: name for name in ("terminated", "truncated", "episode_ends")}
FLAT_KEYS = _COMMON | {"terminated": "terminals", "truncated": "timeouts"}


def load_demos(path: PathLike) -> Demos:
    """Read a demo file, in whichever layout its content shows."""
    path = as_path(path, "Demos must be one file's path, or come from irl.Demos.from_arrays")
    require_file(path, "demo")
    try:
        if not h5py.is_hdf5(path):
            raise InputError("It is empty." if path.stat().st_size == 0 else "It is not an HDF5 file.")
        with h5py.File(path, "r", locking=False) as file:
            return _read(file, path)
    except InputError as error:
        raise InputError(f"Cannot read the demos in {path}. {error}") from error
    except PermissionError as error:
        raise InputError(f"Cannot read the demos in {path}: permission denied.") from error
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or record it again.") from error


def save_demos(demos: Demos, path: Path) -> None:
    with atomic_write(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update(
            format=FORMAT,
            format_version=VERSION,
            env_id=demos.env_id or "",
            env_kwargs=json.dumps(demos.env_kwargs),
            provenance=json.dumps(demos.provenance),
        )
        for name in (*NATIVE_KEYS, "has_successor"):
            if (tree := getattr(demos, name)) is not None:
                _write_tree(file, name, tree)


def _read(file: h5py.File, path: Path) -> Demos:
    native = "format_version" in file.attrs and "terminals" not in file
    if native:
        header = {key: _attribute(file, key) for key in ("format", "format_version")}
        require_format(path, header, FORMAT, VERSION)
    keys = NATIVE_KEYS if native else FLAT_KEYS
    found = {name: _read_tree(file, key) for name, key in keys.items() if key in file}
    if "observations" not in found or not found.keys() & {"terminated", "truncated"}:
        raise InputError(
            f"It needs 'observations', and {keys['terminated']!r} or {keys['truncated']!r} to mark where "
            f"episodes end. It holds: {', '.join(file) or 'nothing'}."
        )
    demos = Demos.from_arrays(
        **found,
        env_id=str(_attribute(file, "env_id") or "") or None,
        env_kwargs=_json_attribute(file, "env_kwargs"),
        provenance=_json_attribute(file, "provenance") if native else {},
        format="native" if native else "flat",
    )
    if not native:
        return demos
    return replace(
        demos, has_successor=np.asarray(_read_tree(file, "has_successor"), bool).reshape(demos.steps)
    )


def _attribute(file: h5py.File, name: str) -> Any:
    value = file.attrs.get(name)
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return value.decode() if isinstance(value, bytes) else value


def _json_attribute(file: h5py.File, name: str) -> dict[str, Any]:
    text = _attribute(file, name) or "{}"
    try:
        value = json.loads(text)
    except (ValueError, TypeError):
        value = text
    if not isinstance(value, dict | None):
        raise InputError(f"Its attribute {name} must be a JSON object, and is {text!r}.")
    return value or {}


def _read_tree(group: h5py.Group, key: str) -> Tree:
    if isinstance(group.get(key, getlink=True), h5py.ExternalLink):
        raise InputError(f"{key!r} is a link to another file, and those are never followed.")
    node = group[key]
    if isinstance(node, h5py.Group):
        if node.attrs.get("tuple"):
            return tuple(_read_tree(node, str(index)) for index in range(len(node)))
        return {unquote(name): _read_tree(node, name) for name in node}
    if node.file != group.file or node.external or node.is_virtual:
        raise InputError(f"{key!r} keeps its data in another file, and those are never opened.")
    return node[()]


def _write_tree(group: h5py.Group, key: str, tree: Tree) -> None:
    if not isinstance(tree, dict | tuple):
        group.create_dataset(key, data=tree, fletcher32=True)
        return
    child = group.create_group(key)
    child.attrs["tuple"] = isinstance(tree, tuple)
    for name, part in enumerate(tree) if isinstance(tree, tuple) else tree.items():
        _write_tree(child, quote(str(name), safe=""), part)  # a slash would start a group

"""Writes demos as HDF5, in the native layout or the flat one of D4RL."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from irl.core.trees import Tree
from irl.demos.assemble.boundaries import PER_STEP
from irl.demos.dataset import Demos
from irl.demos.pooling import recounted
from irl.demos.read.hdf5 import FLAT_FORMAT, NATIVE_FORMAT, VERSION, is_written_by_irl
from irl.demos.stated import STATED, stated_json
from irl.io.outputs import Kind, atomic_write
from irl.secrets import hidden

log = logging.getLogger(__name__)


DEMO_FILE = Kind("a demo file that irl wrote", is_written_by_irl)
COPY_IN_RUN = "demos-copy.h5"


def is_run_copy(path: Path) -> bool:
    with h5py.File(path, "r", locking=False) as file:
        return "run_copy" in file.attrs


def save_demos(demos: Demos, path: Path, **marks: bool) -> None:
    arrays = {name: getattr(demos, name, None) for name in (*PER_STEP, "episode_ends")}
    _write(demos, path, NATIVE_FORMAT, arrays, **marks)


def save_flat(demos: Demos, path: Path) -> None:
    """Only flags mark episodes here, so one that had none becomes a time-out."""
    timeouts = demos.truncated.copy()
    timeouts[demos.episode_ends[~demos.finished] - 1] = True
    arrays: dict[str, Any] = {
        "observations": demos.observations,
        "actions": demos.actions,
        "rewards": demos.rewards,
        "terminals": demos.terminated,
        "timeouts": timeouts,
        "intervened": demos.intervened,
    }
    lacking = np.flatnonzero(~demos.has_successor)
    # The layout's own way to say that last steps have no successor is to hold none.
    if not np.array_equal(lacking, demos.episode_ends - 1) or len(demos.unchained_rows()):
        arrays["next_observations"] = demos.next_observations
        if len(lacking):
            arrays["has_successor"] = demos.has_successor
            log.warning("In other tools, skip the %d rows where has_successor is false.", len(lacking))
    _write(demos, path, FLAT_FORMAT, arrays)


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """A file that is built in memory, since HDF5 cannot close one cleanly after a write has failed."""
    with h5py.File(content := io.BytesIO(), "w") as file:
        yield file
    path.write_bytes(content.getvalue())


def _write(demos: Demos, path: Path, format: str, arrays: dict[str, Tree], **marks: bool) -> None:
    with atomic_write(path) as partial, new_hdf5(partial) as file:
        file.attrs.update(
            format=format,
            format_version=VERSION,
            env_id=demos.env_id or "",
            env_kwargs=json.dumps(hidden(demos.env_kwargs)),
            provenance=json.dumps(recounted(demos)),
            **{STATED: stated_json(demos)},
            **marks,
        )
        if demos.success is not None:  # other tools expect a row for each step in every array
            arrays["success"] = demos.success.astype(np.float32).repeat(demos.lengths)
        for name, tree in arrays.items():
            if tree is not None:
                _write_tree(file, name, tree)


def _write_tree(group: h5py.Group, key: str, tree: Tree) -> None:
    if not isinstance(tree, dict | tuple):
        group.create_dataset(key, data=np.asarray(tree), fletcher32=True)
        return
    child = group.create_group(key)
    child.attrs["tuple"] = isinstance(tree, tuple)
    for name, part in enumerate(tree) if isinstance(tree, tuple) else tree.items():
        _write_tree(child, quote(str(name), safe=""), part)  # a slash would start a group

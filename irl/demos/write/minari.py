"""Writes demos as a Minari dataset, with every array as it is: minari itself would turn some into JPEG."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple

from irl.core.actions import without_simplex
from irl.core.extras import import_extra
from irl.core.parts import parts_of
from irl.core.spaces import Spaces
from irl.core.trees import Tree, take
from irl.demos.dataset import Demos, concatenated
from irl.demos.read.minari import FORMAT, HDF5_FILE, MARK, METADATA_FILE, VERSION, datasets_root
from irl.demos.stated import STATED, stated_json
from irl.demos.write.hdf5 import new_hdf5
from irl.errors import InputError
from irl.io.files import PathLike, read_json
from irl.io.outputs import Kind, atomic_write, claim, remove_partial
from irl.secrets import PLACEHOLDER, hidden

log = logging.getLogger(__name__)


def _is_ours(path: Path) -> bool:
    """Only `data` is replaced."""
    if not (data := path / "data").exists():
        return True
    files = {file.name for file in data.glob("[!.]*")}
    return files == {METADATA_FILE, HDF5_FILE} and MARK in read_json(data / METADATA_FILE)


DATASET = Kind("a Minari dataset that irl wrote", _is_ours, is_folder=True)


def claim_dataset(out: PathLike, force: bool, inputs: Iterable[object]) -> Path:
    import_extra("minari", extra="minari")
    remove_partial(path := claim(out, DATASET, force, inputs), "data")
    return path


def save_minari(demos: Demos, path: Path, spaces: Spaces | None, spec: EnvSpec | None) -> None:
    """Without the env's spaces, they are made from the arrays."""
    serialize = import_extra("minari.serialization", extra="minari").serialize_space
    if demos.actions is None:
        raise InputError("Minari needs actions, and the demos hold none. Choose --format native or flat.")
    if demos.rewards is None:
        log.warning("Minari needs rewards, and the demos hold none, so they are written as NaN.")
    observation = spaces.observation if spaces else _space_of(demos.observations)
    action = without_simplex(spaces.action) if spaces else _action_space_of(demos.actions)
    _require_plain_keys(observation)
    episodes = list(_episodes(demos))
    metadata = {
        "total_episodes": len(episodes),
        "total_steps": sum(len(episode["rewards"]) for episode in episodes),
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": serialize(observation),
        "action_space": serialize(action),
        "dataset_id": _dataset_id(path),
        "minari_version": import_extra("minari", extra="minari").__version__,
        MARK: {
            "format": FORMAT,
            "format_version": VERSION,
            "env_id": demos.env_id,
            "env_kwargs": hidden(demos.env_kwargs),
            STATED: stated_json(demos),
        },
    }
    if spec:
        with suppress(TypeError, ValueError):  # one that holds code has no JSON, and the mark names the env
            metadata["env_spec"] = _without_secrets(spec.to_json(), demos.env_kwargs)

    is_new = not path.exists()  # otherwise, whatever lies beside `data` stays
    with atomic_write(path if is_new else path / "data") as partial:
        (data := partial / "data" if is_new else partial).mkdir(parents=True)
        with new_hdf5(data / HDF5_FILE) as file:
            for number, episode in enumerate(episodes):
                _write_tree(file, name := f"episode_{number}", episode)
                file[name].attrs.update(id=number, total_steps=len(episode["rewards"]))
        metadata["dataset_size"] = round((data / HDF5_FILE).stat().st_size / 1e6, 1)
        (data / METADATA_FILE).write_text(json.dumps(metadata), encoding="utf-8")


def _without_secrets(spec_json: str, kwargs: dict[str, Any]) -> str:
    """A spec holds what the env was really given, and what it was registered with."""
    spec = json.loads(spec_json)
    placeholders = {key: value for key, value in kwargs.items() if PLACEHOLDER.search(str(value))}
    spec["kwargs"] = hidden(spec["kwargs"] | placeholders)
    return json.dumps(hidden(spec))


def _write_tree(group: h5py.Group, key: str, tree: Tree) -> None:
    if isinstance(tree, tuple):
        tree = {f"_index_{index}": part for index, part in enumerate(tree)}
    if not isinstance(tree, dict):
        group.create_dataset(key, data=tree, maxshape=(None, *tree.shape[1:]), fletcher32=True)
        return
    child = group.create_group(key)
    for name, part in tree.items():
        _write_tree(child, name, part)


def _episodes(demos: Demos) -> Iterator[dict[str, Any]]:
    """Each as an unbroken chain of T+1 observations. A step with no successor cannot be part of one."""
    assert demos.actions is not None
    starts = demos.episode_ends - demos.lengths
    firsts = starts + ~demos.has_successor[starts]
    ends = demos.episode_ends - ~demos.has_successor[demos.episode_ends - 1]
    if len(broken := np.setdiff1d(demos.unchained_rows(), starts[firsts > starts])):
        raise InputError(
            f"Minari stores unbroken episodes, and {demos.locate(broken[0])} does not lead to the next. "
            "Choose --format native or flat."
        )
    if not (ends > firsts).any():
        raise InputError("Minari stores a next observation for each step, and the demos hold none.")
    if dropped := int((~demos.has_successor).sum()):
        log.warning(
            "Minari cannot hold the %d steps that have no next observation; they are left out.", dropped
        )
    rewards = np.full(demos.steps, np.nan) if demos.rewards is None else demos.rewards
    for number in np.flatnonzero(ends > firsts):
        first, end = firsts[number], ends[number]
        rows = slice(first, end)
        last = take(demos.next_observations, slice(end - 1, end))
        truncated = demos.truncated[rows].copy()
        truncated[-1] |= not demos.terminated[end - 1]
        infos = {}  # each begins with that of the reset
        if demos.success is not None and not np.isnan(demos.success[number]):
            is_last = np.arange(first, end + 1) == end
            infos["success"] = is_last & bool(demos.success[number])
        if demos.intervened is not None:
            infos["intervened"] = np.append(False, demos.intervened[rows])
        yield ({"infos": infos} if infos else {}) | {
            "observations": concatenated([take(demos.observations, rows), last]),
            "actions": take(demos.actions, rows),
            "rewards": rewards[rows],
            "terminations": demos.terminated[rows],
            "truncations": truncated,
        }


def _space_of(tree: Tree) -> Space:
    if isinstance(tree, dict):
        return Dict({key: _space_of(part) for key, part in tree.items()})
    if isinstance(tree, tuple):
        return Tuple(map(_space_of, tree))
    if tree.dtype == np.uint8:
        return Box(0, 255, tree.shape[1:], np.uint8)
    dtype: Any = tree.dtype if tree.dtype.kind == "f" else np.float64
    return Box(-np.inf, np.inf, tree.shape[1:], dtype)


def _action_space_of(actions: Tree) -> Space:
    if isinstance(actions, np.ndarray) and actions.ndim == 1 and actions.dtype.kind in "iu":
        start = min(int(actions.min()), 0)
        return Discrete(int(actions.max()) + 1 - start, start=start)
    return _space_of(actions)


def _require_plain_keys(space: Space) -> None:
    for key in (str(key) for part in parts_of(space) for key in part.path):
        if "/" in key or unquote(key) != key:
            raise InputError(f"Minari cannot store the key {key!r}. Choose --format native or flat.")


def _dataset_id(path: Path) -> str:
    """As minari names the folder, which must end in a version."""
    folder, root = path.resolve(), datasets_root().resolve()
    name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
    name = re.sub(r"[^\w/-]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"

"""Writes demos as a Minari dataset."""

import logging
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple

from irl.core.extras import import_extra
from irl.core.files import PathLike, make_folder
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves, take
from irl.demos.dataset import Demos
from irl.demos.readers.minari import data_folder, datasets_root
from irl.errors import InputError

log = logging.getLogger(__name__)


def prepare_dataset(out: PathLike, force: bool) -> Path:
    """Check, before any work is done, that a dataset may be written. Only a dataset is ever replaced."""
    import_extra("minari", extra="minari")
    path = Path(out)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A Minari dataset needs a folder.")
    if (path / "data").exists() and data_folder(path) != path / "data":
        raise InputError(f"{path} is not a Minari dataset, and its data would be lost. Choose another --out.")
    if path.is_dir() and any(path.iterdir()) and not force:
        raise InputError(f"{path} exists and is not empty. Choose another --out, or pass --force.")
    return path


def save_minari(demos: Demos, path: Path, spaces: Spaces | None, spec: EnvSpec | None) -> None:
    """Without the env's spaces, they are made from the arrays."""
    minari = import_extra("minari", extra="minari")
    buffer = import_extra("minari.data_collector", extra="minari").EpisodeBuffer
    storage_class = import_extra("minari.dataset.minari_storage", extra="minari").MinariStorage
    if demos.actions is None:
        raise InputError("Minari needs actions, and the demos hold none. Choose --format native or flat.")
    if spaces and spaces.images:
        raise InputError(
            "Minari stores images with loss, and irl reads none from it. Choose --format native or flat."
        )
    if demos.rewards is None:
        log.warning("Minari needs rewards, and the demos hold none, so they are written as NaN.")
    observation = spaces.observation if spaces else _space_of(demos.observations)
    action = spaces.action if spaces else _action_space_of(demos.actions)
    _require_plain_keys(observation)
    episodes = [buffer(id=index, **arrays) for index, arrays in enumerate(_episodes(demos))]

    make_folder(path)
    partial, replaced = (path / f".{uuid.uuid4().hex}.partial" for _ in range(2))
    try:
        storage = storage_class.new(partial.resolve(), observation, action, spec, data_format="hdf5")
        storage.update_metadata({"dataset_id": _dataset_id(path), "minari_version": minari.__version__})
        storage.update_episodes(episodes)
        if (path / "data").exists():
            (path / "data").rename(replaced)
        partial.rename(path / "data")
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _episodes(demos: Demos) -> Iterator[dict[str, Any]]:
    """Each as an unbroken chain of T+1 observations. A step with no successor cannot be part of one."""
    assert demos.actions is not None
    starts = demos.episode_ends - demos.lengths
    firsts, ends = (
        starts + ~demos.has_successor[starts],
        demos.episode_ends - ~demos.has_successor[demos.episode_ends - 1],
    )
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
    for first, end in zip(firsts[ends > firsts], ends[ends > firsts], strict=True):
        rows = slice(first, end)
        last = take(demos.next_observations, slice(end - 1, end))
        truncated = demos.truncated[rows].copy()
        truncated[-1] |= not demos.terminated[end - 1]
        yield {
            "observations": map_leaves(
                lambda *parts: np.concatenate(parts), take(demos.observations, rows), last
            ),
            "actions": demos.actions[rows],
            "rewards": rewards[rows],
            "terminations": demos.terminated[rows],
            "truncations": truncated,
        }


def _space_of(tree: Tree) -> Space:
    if isinstance(tree, dict):
        return Dict({key: _space_of(part) for key, part in tree.items()})
    if isinstance(tree, tuple):
        return Tuple(map(_space_of, tree))
    dtype: Any = tree.dtype if tree.dtype.kind == "f" else np.float64
    return Box(-np.inf, np.inf, tree.shape[1:], dtype)


def _action_space_of(actions: np.ndarray) -> Space:
    if actions.ndim == 1 and actions.dtype.kind in "iu":
        start = min(int(actions.min()), 0)
        return Discrete(int(actions.max()) + 1 - start, start=start)
    return _space_of(actions)


def _require_plain_keys(space: Space) -> None:
    if isinstance(space, Dict) and (key := next((key for key in space if "/" in key), None)):
        raise InputError(
            f"Minari cannot store the key {key!r}, with its slash. Choose --format native or flat."
        )
    for part in space.values() if isinstance(space, Dict) else space if isinstance(space, Tuple) else ():
        _require_plain_keys(part)


def _dataset_id(path: Path) -> str:
    """As minari names the folder, which must end in a version."""
    folder, root = path.resolve(), datasets_root().resolve()
    name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
    name = re.sub(r"[^\w/-]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"

"""Minari datasets, read without minari, whose loader may make an env that the file names."""

import math
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import h5py
import numpy as np

from irl.config.reading import ReadConfig
from irl.core.protocols import SUCCESS_KEYS
from irl.core.trees import named_leaves, take
from irl.core.wrappers import WRAPPERS, wrappers_in
from irl.demos.assemble.boundaries import is_column
from irl.demos.read.arrow import columns
from irl.demos.read.hdf5 import attributes, read_hdf5
from irl.demos.read.pictures import pictures
from irl.demos.source import Record, Source, json_object, natural_order, rows_of
from irl.demos.stated import STATED, from_stated_json
from irl.errors import InputError
from irl.io.files import require_format
from irl.io.untrusted import SizeLimit, first_bytes

METADATA_FILE, HDF5_FILE = "metadata.json", "main_data.hdf5"
MARK, FORMAT, VERSION = "irl", "irl-minari", 1  # the key of irl's own part of the metadata, and its format
_PER_STEP = ("actions", "rewards", "terminations", "truncations")


def datasets_root() -> Path:
    """Where minari keeps its local datasets, by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def data_folder(path: Path) -> Path | None:
    """The folder of a dataset's files, if the path is that, the dataset, or its HDF5 file."""
    if path.is_file() and path.name == HDF5_FILE:
        return path.parent
    for folder in (path / "data", path):
        metadata = folder / METADATA_FILE
        if (folder / HDF5_FILE).is_file() or (metadata.is_file() and (folder / "0").is_dir()):
            return folder
    return None


@contextmanager
def read_minari(folder: Path, read: ReadConfig, limit: SizeLimit) -> Iterator[Source]:
    metadata = _metadata(folder)
    space = json_object(metadata.get("observation_space"), "observation_space")
    actions = json_object(metadata.get("action_space"), "action_space")
    # The env that collected may have no goal or no time limit. That for evaluating states the task.
    spec = "eval_env_spec" if metadata.get("eval_env_spec") else "env_spec"
    details, notes = _env(json_object(metadata.get(spec), spec))
    if ours := metadata.get(MARK):
        require_format(folder / METADATA_FILE, ours, FORMAT, VERSION)
        if not details["env_id"] and ours["env_id"]:
            details = {"env_id": str(ours["env_id"]), "env_kwargs": dict(ours["env_kwargs"])}
        details |= from_stated_json(ours.get(STATED))

    def source(records: Any) -> Source:
        parts = _Parts(decodes=read.images)
        shaped = (parts.shaped(record, space, actions) for record in _all_of(records, metadata))
        first = list(islice(shaped, 1))  # it shows what is left out of all
        unread = {"unread": (*details.get("unread", ()), *parts.texts)}
        return Source(
            "minari", chain(first, shaped), episodic=True, details=details | unread, assumptions=notes
        )

    if (folder / HDF5_FILE).is_file():
        first_bytes(folder / HDF5_FILE)
        with read_hdf5(folder / HDF5_FILE) as file:
            yield source(file.records if file.episodic else [])
    else:
        episodes = sorted((path for path in folder.iterdir() if path.name.isdecimal()), key=natural_order)
        yield source(_arrow_episode(path, limit) for path in episodes)


def _metadata(folder: Path) -> dict[str, Any]:
    if (path := folder / METADATA_FILE).is_file():
        first_bytes(path)
        return json_object(path.read_text(encoding="utf-8-sig"), METADATA_FILE)
    first_bytes(folder / HDF5_FILE)
    with h5py.File(folder / HDF5_FILE, "r", locking=False) as file:  # as before minari 0.5
        return attributes(file, "observation_space", "action_space", "env_spec", "eval_env_spec")


def _env(spec: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Its entry point names code, and is passed over."""
    env_id, notes = spec.get("id") and str(spec["id"]), []
    kwargs = {key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"}
    registered, limit = gym.registry.get(env_id or ""), spec.get("max_episode_steps")
    if limit and limit != (registered and registered.max_episode_steps):
        kwargs["max_episode_steps"] = limit
        if registered:
            notes.append(
                f"It was recorded with a time limit of {limit} steps, which {env_id} takes over unless "
                "--env-kwargs is given."
            )
    if wrappers := wrappers_in(spec.get(WRAPPERS) or ()):
        kwargs[WRAPPERS] = wrappers
    return {"env_id": env_id, "env_kwargs": kwargs}, tuple(notes)


def _all_of(records: Any, metadata: dict[str, Any]) -> Iterator[Record]:
    count = 0
    for record in records:
        count += 1
        yield record
    if count < metadata.get("total_episodes", 0):
        raise InputError(f"It holds {count} of its {metadata['total_episodes']} episodes. Copy it again.")


def _arrow_episode(folder: Path, limit: SizeLimit) -> Record:
    """Columns have one length, so all but the observations end in a row of padding."""
    table = columns(sorted(folder.glob("part-*"), key=natural_order), limit)
    steps = (rows_of(table["observations"]) or 1) - 1
    return ChainMap({key: take(table[key], slice(steps)) for key in _PER_STEP}, cast(Any, table))


def _marks(record: Record) -> Record:
    """An episode's infos may begin with that of its reset."""
    infos, steps = None, rows_of(record["rewards"]) or 0
    with suppress(ValueError, KeyError):  # they may hold anything, and matter only for these
        infos = record["infos"]
    found = {}
    for role, keys in ("success", SUCCESS_KEYS), ("intervened", ("intervened",)):
        marks = [infos[key] for key in keys if isinstance(infos, Mapping) and key in infos]
        if marks and is_column(marks[0], steps, steps + 1):
            found[role] = marks[0][-steps:]
    return found


@dataclass
class _Parts:
    """Gives arrays the form of their spaces."""

    decodes: bool  # whether JPEG pictures are wanted
    texts: dict[str, None] = field(default_factory=dict)  # the paths of the parts that hold text

    def shaped(self, record: Record, observation: dict[str, Any], action: dict[str, Any]) -> Record:
        shaped = {**{key: record[key] for key in _PER_STEP}, **_marks(record)}
        for key, space in (("observations", observation), ("actions", action)):
            shaped[key] = self._as_space(record[key], space, key)
            if all(leaf is None for _, leaf in named_leaves(shaped[key], "")):
                raise InputError(
                    f"Its {key} hold only text, which is not read, or pictures that are left out."
                )
        return shaped

    def _as_space(self, value: Any, space: dict[str, Any], name: str) -> Any:
        """Tuples are stored as groups, and Arrow stores each array flat. None for what is left out."""
        match space:
            case {"type": "Dict", "subspaces": parts}:
                members = {
                    key: self._as_space(value[key], own, f"{name}/{key}") for key, own in parts.items()
                }
                return {key: member for key, member in members.items() if member is not None}
            case {"type": "Tuple", "subspaces": parts}:
                pairs = enumerate(zip(sorted(value, key=natural_order), parts, strict=True))
                items = [self._as_space(value[key], own, f"{name}/{index}") for index, (key, own) in pairs]
                return tuple(item for item in items if item is not None)
            case {"type": "Text"}:
                self.texts[name] = None
                return None
            case {"dtype": "uint8", "shape": [_, _, *_] as shape} if _is_encoded(value, shape):
                return pictures(value, shape) if self.decodes else None
            case {"shape": shape} if hasattr(value, "reshape") and not isinstance(value, Mapping):
                return value.reshape(len(value), *shape)
        return value


def _is_encoded(value: Any, shape: list[int]) -> bool:
    """Which pictures minari compresses depends on its version, so the stored array is asked."""
    return value.dtype != np.uint8 or math.prod(value.shape[1:]) != math.prod(shape)

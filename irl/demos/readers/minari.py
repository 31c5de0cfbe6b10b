"""Minari datasets, read without minari, whose loader may make an env that the file names."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py

from irl.core.trees import take
from irl.core.untrusted import SizeLimit, first_bytes
from irl.demos.readers.arrow import columns
from irl.demos.readers.hdf5 import attributes, read_hdf5
from irl.demos.source import Record, Source, json_object, natural_order, rows_of
from irl.errors import InputError

METADATA_FILE, HDF5_FILE = "metadata.json", "main_data.hdf5"
_PER_STEP = ("actions", "rewards", "terminations", "truncations")


def datasets_root() -> Path:
    """Where minari keeps its local datasets, by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def data_folder(path: Path) -> Path | None:
    """The folder of a dataset's files, if the path is that, the dataset, or its HDF5 file."""
    for folder in (path / "data", path) if path.is_dir() else [path.parent] * (path.name == HDF5_FILE):
        metadata = folder / METADATA_FILE
        if (folder / HDF5_FILE).is_file() or (metadata.is_file() and (folder / "0").is_dir()):
            return folder
    return None


@contextmanager
def read_minari(folder: Path, limit: SizeLimit) -> Iterator[Source]:
    metadata = _metadata(folder)
    space = json_object(metadata.get("observation_space"), "observation_space")
    actions = json_object(metadata.get("action_space"), "action_space")
    details, notes = _env(json_object(metadata.get("env_spec"), "env_spec"))

    def source(records: Any) -> Source:
        shaped = (_shaped(record, space, actions) for record in _all_of(records, metadata))
        return Source("minari", shaped, episodic=True, details=details, assumptions=notes)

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
        return attributes(file, "observation_space", "action_space", "env_spec")


def _env(spec: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The id and kwargs alone are kept. The entry point and the wrappers name code."""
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
    if wrappers := [str(wrapper["name"]) for wrapper in spec.get("additional_wrappers") or ()]:
        notes.append(f"It was recorded through {', '.join(wrappers)}, which --env does not apply.")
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
    return {
        "observations": table["observations"],
        **{key: take(table[key], slice(steps)) for key in _PER_STEP},
    }


def _shaped(record: Record, observation_space: dict[str, Any], action_space: dict[str, Any]) -> Record:
    spaces = {"observations": observation_space, "actions": action_space}
    return {key: _as_space(record[key], spaces.get(key, {})) for key in ("observations", *_PER_STEP)}


def _as_space(value: Any, space: dict[str, Any]) -> Any:
    """Tuples are stored as groups, and Arrow stores each array flat."""
    match space:
        case {"type": "Dict", "subspaces": parts}:
            kept = {key: part for key, part in parts.items() if not _is_picture_or_text(part)}
            return {key: _as_space(value[key], part) for key, part in kept.items()}
        case {"type": "Tuple", "subspaces": parts}:
            keys = sorted(value, key=natural_order)
            return tuple(_as_space(value[key], part) for key, part in zip(keys, parts, strict=True))
        case {"type": _} if _is_picture_or_text(space):
            raise InputError("Its observations are images or text, and those are not supported.")
        case {"shape": shape} if hasattr(value, "reshape") and not isinstance(value, Mapping):
            return value.reshape(len(value), *shape)
    return value


def _is_picture_or_text(space: dict[str, Any]) -> bool:
    return space["type"] == "Text" or (space.get("dtype") == "uint8" and len(space.get("shape", ())) >= 3)

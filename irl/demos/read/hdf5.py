"""HDF5: native and flat (D4RL) files, and files with a group for each episode (robomimic, Minari)."""

import math
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import h5py
import numpy as np

from irl.demos.assemble.clocks import PERIODS, RATES, stated_rate
from irl.demos.assemble.leftovers import subject_of
from irl.demos.assemble.names import role_of
from irl.demos.source import Doubt, LazyArray, LazyRecord, Record, Source, json_object, listed, natural_order
from irl.demos.stated import STATED, from_stated_json
from irl.errors import InputError
from irl.io.files import require_format
from irl.io.isolation import isolated

NATIVE_FORMAT, FLAT_FORMAT, VERSION = "irl-demos", "irl-flat", 1
NATIVE_ARRAYS = {"terminated", "truncated", "episode_ends", "has_successor"}
FILES_AT_ONCE = 100  # within the time and memory of an isolated call
_sound_headers = ContextVar[frozenset[str]]("sound_headers", default=frozenset())
_RANDOM_SPLIT = re.compile(r"(\d+_percent_?)?(train|val|valid|validation|test)?")


@contextmanager
def read_hdf5(path: Path, subset: str | None = None) -> Iterator[Source]:
    """The file stays open, since its arrays are read only as far as they are needed."""
    with h5py.File(path, "r", locking=False) as file:
        yield _source(file, path, subset)


def is_written_by_irl(path: Path) -> bool:
    with h5py.File(path, "r", locking=False) as file:
        return attributes(file, "format").get("format") in (NATIVE_FORMAT, FLAT_FORMAT)


def attributes(node: h5py.HLObject, *names: str) -> dict[str, Any]:
    """Those that it has. Text lies in a heap with no checksum, where damage can hang or crash HDF5."""
    attrs = node.attrs  # which h5py makes anew each time
    found = [name for name in names if name in attrs]

    def read() -> dict[str, Any]:
        return {name: _plain(attrs[name]) for name in found}

    has_text = any(attrs.get_id(name).dtype.hasobject for name in found)
    if has_text and not (isinstance(node, h5py.File) and node.filename in _sound_headers.get()):
        return isolated(read)
    return read()


@contextmanager
def headers_tried(paths: Sequence[Path]) -> Iterator[None]:
    """One isolated call reads the headers of many files, and those that did no harm then need no other."""

    def tried(some: Sequence[Path]) -> list[str]:
        for path in some:
            with h5py.File(path, "r", locking=False) as file:
                list(file.attrs.values())
        return [str(path) for path in some]

    files, sound = [path for path in paths if _is_hdf5(path)], set(_sound_headers.get())
    for start in range(0, len(files), FILES_AT_ONCE):
        with suppress(Exception):  # reading each by itself then finds the one at fault
            sound.update(isolated(partial(tried, files[start : start + FILES_AT_ONCE])))
    token = _sound_headers.set(frozenset(sound))
    try:
        yield
    finally:
        _sound_headers.reset(token)


def _is_hdf5(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and h5py.is_hdf5(path)
    return False


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.item() if value.size == 1 else value.tolist()
    return value.decode() if isinstance(value, bytes) else value


def _source(file: h5py.File, path: Path, subset: str | None) -> Source:
    header = attributes(file, "format", "format_version", "env_id", "env_kwargs", "provenance", STATED)
    details: dict[str, Any] = {
        "env_id": str(header.get("env_id") or "") or None,
        "env_kwargs": json_object(header.get("env_kwargs"), "attribute env_kwargs"),
    }
    if header.get("format") in (NATIVE_FORMAT, FLAT_FORMAT):
        details |= from_stated_json(header.get(STATED))
    else:
        details["fps"] = stated_rate(attributes(file, *RATES, *PERIODS))
    names = list(file)
    if subset not in (None, "all") and "mask" not in names:
        raise InputError("--read.subset names a list of episodes in mask/, and it has none.")
    if header.get("format") == FLAT_FORMAT:
        require_format(path, header, FLAT_FORMAT, VERSION)
    elif header.get("format") == NATIVE_FORMAT or NATIVE_ARRAYS.issubset(names):
        require_format(path, header, NATIVE_FORMAT, VERSION)
        if missing := NATIVE_ARRAYS.difference(names):
            raise LookupError(f"it lacks {min(missing)}")
        provenance = json_object(header.get("provenance"), "attribute provenance")
        return Source("native", [_record(file)], details=details | {"provenance": provenance})

    if not any(role_of(name) == "observations" for name in names):
        if "data" in names and isinstance(data := _open(file, "data"), h5py.Group):
            if _episode_names(data) or len(data) == 0:
                episodes, notes = _subset(file, _episode_names(data), subset)
                details["fps"] = details["fps"] or _control_rate(data)
                records = _episodes(data, episodes)
                return Source("robomimic", records, episodic=True, details=details, assumptions=notes)
            return Source("hdf5", [_record(data)], details=details)
        if episodes := _episode_names(file):
            return Source("hdf5", _episodes(file, episodes), episodic=True, details=details)
    return Source("flat", [_with_attributes(file)], details=details)


def _control_rate(data: h5py.Group) -> float | None:
    """robomimic keeps its env's arguments as JSON."""
    if rate := stated_rate(attributes(data, *RATES, *PERIODS)):
        return rate
    with suppress(InputError, LookupError, TypeError):
        return stated_rate(json_object(attributes(data, "env_args")["env_args"], "env_args")["env_kwargs"])
    return None


def _subset(file: h5py.File, episodes: list[str], subset: str | None) -> tuple[list[str], tuple[str, ...]]:
    """The episodes to read, of which robomimic lists subsets in mask/, and a note."""
    masks = _open(file, "mask") if "mask" in file else None
    if subset == "all" or not isinstance(masks, h5py.Group) or not len(masks):
        return episodes, ()
    if subset is None:
        note = f"Its mask/ lists subsets of the episodes ({listed(masks)})."
        if all(map(_RANDOM_SPLIT.fullmatch, masks)):
            note += " These are random splits, so all are read. --read.subset NAME takes one."
            return episodes, (note,)
        return episodes, (Doubt(f"{note} Take one with --read.subset NAME, or pass --read.subset all."),)
    if subset not in list(masks):
        raise InputError(f"--read.subset names {subset!r}, and its mask/ lists {listed(masks, 40)}.")
    mask = _tree(_open(masks, subset))
    wanted = {name.decode() for name in mask[: len(episodes)]}
    if missing := wanted.difference(episodes):
        raise InputError(f"Its mask/{subset} lists episodes that it lacks: {listed(sorted(missing))}.")
    return [name for name in episodes if name in wanted], ()


def _episode_names(group: h5py.Group) -> list[str]:
    """The numbered groups, and any others that are laid out as the first of those is."""
    names = sorted(group, key=natural_order)
    numbered = dict.fromkeys(name for name in names if re.fullmatch(r"[A-Za-z_-]*\d+", name))
    if not numbered or not isinstance(first := _open(group, next(iter(numbered))), h5py.Group):
        return []

    def is_alike(name: str) -> bool:
        return isinstance(other := _open(group, name), h5py.Group) and list(other) == list(first)

    return [name for name in names if name in numbered or is_alike(name)]


def _episodes(group: h5py.Group, names: list[str]) -> Iterator[Record]:
    return (_with_attributes(_open(group, name)) for name in names)


def _with_attributes(group: h5py.Group) -> Record:
    """With its outcome, task or goal, as Isaac Lab marks success. A ChainMap is as lazy as the record."""
    stated = attributes(group, *filter(subject_of, group.attrs))
    return ChainMap(cast(Any, _record(group)), stated)


def _record(group: h5py.Group) -> Record:
    names = {unquote(name): name for name in group}
    return LazyRecord(names, lambda name: _tree(_open(group, names[name])))


def _tree(node: h5py.Group | h5py.Dataset) -> Any:
    if isinstance(node, h5py.Group):
        if attributes(node, "tuple").get("tuple"):
            return tuple(_tree(_open(node, str(index))) for index in range(len(node)))
        return _record(node)
    layout = node.id.get_create_plist()
    if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
        raise InputError(f"{node.name!r} keeps its data in another file, and those are never opened.")
    # A chunk is unpacked whole, however little of it is asked for.
    if layout.get_layout() == h5py.h5d.CHUNKED and math.prod(layout.get_chunk()) > max(node.size, 2**24):
        raise ValueError(f"the chunks of {node.name} are far larger than it is")
    shape, dtype = node.shape, node.dtype
    if dtype.kind in "biuf":
        return LazyArray(shape, dtype, partial(_numbers, node, shape, dtype))
    if h5py.check_vlen_dtype(dtype) == np.uint8 and len(shape) == 1:
        return LazyArray(shape, np.dtype(object), lambda rows: _files(node, rows))
    return LazyArray(shape, np.dtype(object if dtype.hasobject else "S1"), lambda rows: _labels(node, rows))


def _numbers(node: h5py.Dataset, shape: tuple[int, ...], dtype: np.dtype, rows: Any) -> np.ndarray:
    """To slice a short array takes h5py longer than to read it."""
    if not (isinstance(rows, slice) and rows == slice(None)):
        return node[rows]
    node.id.read(h5py.h5s.ALL, h5py.h5s.ALL, whole := np.zeros(shape, dtype))
    return whole


def _files(node: h5py.Dataset, rows: slice) -> np.ndarray:
    """Minari's JPEG pictures. They declare no size, but together cannot be larger than what holds them."""

    def as_hex(some: range) -> list[str]:
        return [content.tobytes().hex() for content in node[some.start : some.stop]]

    room, contents, wanted = node.file.id.get_filesize(), [], range(len(node))[rows]
    for start in range(0, len(wanted), FILES_AT_ONCE):
        batch = [*map(bytes.fromhex, isolated(partial(as_hex, wanted[start : start + FILES_AT_ONCE])))]
        if (room := room - sum(map(len, batch))) < 0:
            raise ValueError(f"the rows of {node.name} overlap")
        contents += batch
    return np.array(contents, object)


def _labels(node: h5py.Dataset, rows: Any) -> np.ndarray:
    """Short strings may be episode ids. Anything of varying length declares no size, so it is never read."""
    if node.dtype.kind != "S" or node.dtype.itemsize > 64:
        raise InputError(f"{node.name!r} must hold numbers for each step, not {node.dtype}.")
    return node[rows]


def _open(group: h5py.Group, name: str) -> Any:
    """Follows links one step at a time, since HDF5 itself would follow them out of the file."""
    kind = group.id.links.get_info(name.encode()).type
    if kind == h5py.h5l.TYPE_HARD:
        found = h5py.h5o.open(group.id, name.encode())  # in half the time of group[name]
        return h5py.Dataset(found, readonly=True) if isinstance(found, h5py.h5d.DatasetID) else group[name]
    if kind != h5py.h5l.TYPE_SOFT:
        raise InputError(f"{name!r} is a link to another file, and those are never followed.")
    target = group.get(name, getlink=True).path
    node = group.file if target.startswith("/") else group
    for part in filter(None, target.split("/")):
        node = _open(node, part)
    return node

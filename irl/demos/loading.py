"""Finds the reader for a file or folder from its content."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Unpack
from zipfile import ZipFile

import h5py
import msgspec
from numpy.lib.format import MAGIC_PREFIX as NPY

from irl.config.reading import ReadConfig
from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from irl.core.trees import named_leaves
from irl.demos.agents import per_agent_sources, side_by_side
from irl.demos.agreement import joined_as_stated
from irl.demos.assemble.boundaries import cut_off
from irl.demos.assemble.inputs import is_left_out, matches
from irl.demos.assemble.names import OtherNames, role_of
from irl.demos.assemble.records import assemble
from irl.demos.cameras import decoded
from irl.demos.dataset import Demos
from irl.demos.families import as_family, of_one_env, per_task_sources
from irl.demos.pooling import pooled
from irl.demos.read import arrow, minari
from irl.demos.read.hdf5 import headers_tried, is_written_by_irl, read_hdf5
from irl.demos.read.json_text import is_json, load_json
from irl.demos.read.lerobot import read_lerobot, with_footage
from irl.demos.read.npz import read_npy, read_npz, refuse_zarr
from irl.demos.read.objects import read_objects
from irl.demos.read.text import read_matrix, read_text
from irl.demos.selection import selected
from irl.demos.source import (
    EPISODE_FORMATS,
    SIZE_CURE,
    Doubt,
    LazyArray,
    LazyRecord,
    Source,
    listed,
    load,
    natural_order,
    size_limit,
    within,
)
from irl.demos.stated import with_notes, with_unread
from irl.demos.tasks import with_present_tasks
from irl.errors import InputError, require_at_least
from irl.io.files import PathLike
from irl.io.torch_files import is_torch_zip, load_pickle, load_torch_zip
from irl.io.untrusted import SizeLimit, blaming, first_bytes, open_decompressed, reading
from irl.keywords import ReadSettings

DemoSource = Demos | PathLike | Mapping[str, Any] | Sequence[Any]

# Later protocols announce themselves. The first two start with a list, a dict or a class.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|[\]}]q[\0\1]|\(+[ld]p[01]\n|c[\w.]+\n\w+\n(p\d\n|q|\()")
_NOT_DATA = re.compile(
    r"[._]|readme|licen[cs]e|notes?\.|thumbs\.db|.*\.(md|ya?ml|ini|png|mp4|py)$", re.IGNORECASE
)


def load_demos(
    path: DemoSource, *, episodes: int | None = None, select: Any = None, **read: Unpack[ReadSettings]
) -> Demos:
    """Read demos of any known kind: a file, a folder, a local Minari id, arrays by name, or a list of files.

    `select` picks episodes, as in `[0, 2]`, "success" or "top:0.5", and `episodes` then takes the first N.
    The other keywords are the `read` settings, such as `horizon`.
    """
    return read_chosen(path, read_config(read), episodes, select).with_arrays()


def read_chosen(source: DemoSource, read: ReadConfig, episodes: int | None, select: Any) -> Demos:
    terms = validate({"select": select}, ImitationConfig).select
    demos = read_lean(source, read, episodes if terms is None else None)
    return with_present_tasks(selected(demos, terms).first(episodes))


def read_config(settings: Mapping[str, Any] | None) -> ReadConfig:
    return validate({"read": settings or {}}, ImitationConfig).read


def read_demos(source: DemoSource, read: ReadConfig, at_most: int | None = None) -> Demos:
    return read_lean(source, read, at_most).with_arrays()


def read_lean(
    source: DemoSource, read: ReadConfig, at_most: int | None = None, filmed: bool = False
) -> Demos:
    """Next observations that a file lacks are left as `Successors`. If `filmed`, no video is decoded."""
    demos = _read_any(source, read, at_most)
    return demos if filmed else decoded(demos, read.max_gb)


def _read_any(source: DemoSource, read: ReadConfig, at_most: int | None) -> Demos:
    require_at_least(1, episodes=at_most)
    if isinstance(source, Demos):
        return _already_read(source, read)
    if several := per_task_sources(source):
        names = [f"recording {n}" if isinstance(one, Demos) else str(one) for n, one in enumerate(several)]
        parts = _read_several(several, read, at_most)
        if len(parts) == 1:
            return parts[0]
        if of_one_env(parts):
            return pooled(parts, names, read.pool_anyway)
        return as_family(parts, names)
    if agents := per_agent_sources(source):
        return side_by_side(dict(zip(agents, _read_several([*agents.values()], read, at_most), strict=True)))
    if not isinstance(source, str | os.PathLike):
        return assemble(read_objects(source, "memory"), read, at_most)
    path = locate(source)
    if not (path.is_file() or path.is_dir()):
        is_id = re.fullmatch(r"[\w/-]+-v\d+", str(source)) and not path.is_absolute()
        hint = f" If it is a Minari dataset, fetch it first: minari download {source}" if is_id else ""
        raise InputError(f"No demo file at {source}.{hint}")
    with reading(path, "demos"):
        limit = size_limit(read)
        if path.is_dir() or minari.data_folder(path):
            return _read_folder(path, read, limit, at_most)
        with _open_file(path, read, limit) as opened:
            return assemble(opened, read, at_most)


def _already_read(demos: Demos, read: ReadConfig) -> Demos:
    """Only the inputs that could not be read can still be left out."""
    usual = ReadConfig(max_gb=read.max_gb, pool_anyway=read.pool_anyway, without=read.without)
    is_usual = read in (usual, msgspec.structs.replace(usual, split_at_jumps=False))
    if not is_usual or (read.without and not demos.unread):
        raise InputError("These demos are already read. Give the `read` settings to irl.load_demos.")
    if not read.without:
        return demos
    return with_unread(demos, [name for name in demos.unread if not is_left_out(name, read)])


def _read_several(sources: list[Any], read: ReadConfig, at_most: int | None) -> list[Demos]:
    """Settings that describe a layout are for the files that need them. `max_gb` is for all together."""
    if all(isinstance(source, Demos) for source in sources):
        return [_already_read(demos, read) for demos in sources]
    with headers_tried([Path(source) for source in sources if isinstance(source, str | os.PathLike)]):
        return _read_each(sources, read, at_most)


def _read_each(sources: list[Any], read: ReadConfig, at_most: int | None) -> list[Demos]:
    own_layout = [_states_its_layout(source) for source in sources]
    usual = read if all(own_layout) else _without_layout(read)
    kept = SizeLimit(read.max_gb, f"That counts the files before it. {SIZE_CURE}")
    parts, misses = [], []
    for source, has_own in zip(sources, own_layout, strict=True):
        if isinstance(source, Demos):
            parts.append(source)
            continue
        try:
            parts.append(_read_any(source, usual if has_own else read, at_most))
        except OtherNames as miss:
            misses.append(miss)
            if len(misses) >= own_layout.count(False):  # no file has those names
                raise misses[0] from None
            try:
                parts.append(_read_any(source, usual, at_most))
            except InputError:
                raise miss from None
        with reading(Path(source), "demos"):
            kept.spend(_size(parts[-1]))
    return parts


def settings_for(sources: list[Any], read: ReadConfig) -> ReadConfig:
    """Those of other demos, as far as they can apply to these."""
    if all(isinstance(source, Demos) for source in sources):
        return ReadConfig(max_gb=read.max_gb)
    return _without_layout(read) if all(map(_states_its_layout, sources)) else read


def _states_its_layout(source: Any) -> bool:
    if isinstance(source, Demos):
        return True
    path = locate(source)
    with suppress(Exception):  # reading it says what is wrong
        return bool(minari.data_folder(path)) or is_written_by_irl(path)
    return False


def _without_layout(read: ReadConfig) -> ReadConfig:
    """Only what the user leaves out, and the limit."""
    left_out = {role: getattr(read, role) for role in ("actions", "rewards", "success")}
    return ReadConfig(
        **{role: value for role, value in left_out.items() if value in ("none", ("none",))},
        images=read.images,
        without=read.without,
        pairs=read.pairs,
        max_gb=read.max_gb,
    )


def _size(demos: Demos) -> int:
    arrays = (demos.observations, demos.next_observations, demos.actions, demos.rewards)
    return sum(getattr(leaf, "nbytes", 0) for _, leaf in named_leaves(arrays, ""))


def locate(source: PathLike) -> Path:
    """The path itself, or else the local Minari dataset of that id."""
    path = Path(source)
    if path.exists():
        return path
    dataset = minari.datasets_root() / path
    return dataset if dataset.is_dir() else path


@contextmanager
def _open_file(path: Path, read: ReadConfig, limit: SizeLimit) -> Iterator[Source]:
    head = first_bytes(path)
    if h5py.is_hdf5(path):
        with read_hdf5(path, read.subset) as source:
            yield source
    elif head.startswith(b"PK\x03\x04"):
        with ZipFile(path) as archive:
            yield _read_zip(archive, limit)
    elif head.startswith((arrow.PARQUET, arrow.ARROW_FILE, arrow.ARROW_STREAM)):
        yield arrow.read_table([path], limit)
    elif head.startswith(NPY):
        content = read_npy(lambda: path.open("rb"), limit)
        if isinstance(content, LazyArray):
            yield Source("npy", [{"observations": content}], packed=content)
        else:
            yield read_objects(content, "npy")
    else:
        limit.fresh().spend(path.stat().st_size)
        with open_decompressed(path) as file:
            head = file.read(512)
            file.seek(0)
            if _PICKLE.match(head):
                format = "torch" if head[2:4] == b"\x8a\n" else "pickle"
                yield read_objects(load_pickle(file, limit), format)
            elif is_json(head):
                yield read_objects(load_json(file, limit), "json")
            else:
                yield read_text(file, read, limit)


def _read_zip(archive: ZipFile, limit: SizeLimit) -> Source:
    if "policy.pth" in archive.namelist():
        raise InputError("It is a Stable-Baselines3 model. To make demos from it, use `irl record`.")
    if "xl/workbook.xml" in archive.namelist():
        raise InputError("It is an Excel workbook. Save the sheet as CSV.")
    if is_torch_zip(archive):
        return read_objects(load_torch_zip(archive, limit), "torch")
    return read_npz(archive, limit)


def _read_folder(path: Path, read: ReadConfig, limit: SizeLimit, at_most: int | None) -> Demos:
    if data := minari.data_folder(path):
        with minari.read_minari(data, read, limit) as source:
            return assemble(source, read, at_most)
    if (path / "state.json").is_file():
        return assemble(arrow.read_saved_dataset(path, limit), read, at_most)
    if tables := [*path.glob("data/**/[!.]*.parquet"), *path.glob("chunk-*/[!.]*.parquet")]:
        source, cameras = read_lerobot(path, sorted(tables, key=natural_order), read, limit)
        return with_footage(assemble(source, read, at_most), cameras)

    names = sorted((entry.name for entry in path.iterdir()), key=natural_order)
    refuse_zarr(names)
    entries = [path / name for name in names if not _NOT_DATA.match(name)]
    entries = [entry for entry in entries if not _is_unwanted(entry, read)]
    files = [entry for entry in entries if entry.is_file()]
    if all(map(_is_json, files)) and (not files or len(files) < len(entries)):
        cure = " Name one of its folders, or put their files together in one." if entries else ""
        raise InputError(f"It has no file of demos. It holds: {listed(names)}.{cure}")
    parts = {file.name.partition(".")[0]: file for file in files if not _is_json(file)}
    if _has_parts(parts) or parts.keys() & read.observations:
        return assemble(_arrays_in(parts, read, limit), read, at_most)
    return _read_logs(entries, read, limit, at_most)


def _is_unwanted(entry: Path, read: ReadConfig) -> bool:
    """A pattern has to end as the file does, since one such as *task* is meant for keys."""
    ending = (entry.suffix or entry.name).casefold()
    return matches(entry.name, [own for own in read.without if own.casefold().endswith(ending)])


def _is_json(entry: Path) -> bool:
    return entry.suffix.casefold() == ".json"


def _has_parts(parts: Mapping[str, Path]) -> bool:
    """Whether the files are arrays named for their roles, such as observations.csv and actions.csv."""
    return any(role_of(name) == "observations" and not name[-1].isdecimal() for name in parts)


def _arrays_in(files: Mapping[str, Path], read: ReadConfig, limit: SizeLimit) -> Source:
    headers: dict[str, list[str]] = {}

    @cache
    def array(name: str) -> Any:
        content, headers[name] = read_array(files[name], read, limit)
        return content

    format = "npy" if next(iter(files.values())).suffix == ".npy" else "csv"
    return Source(format, [LazyRecord(files, array)], columns=headers)


def read_array(path: Path, read: ReadConfig, limit: SizeLimit) -> tuple[Any, list[str]]:
    """The one in a file, and its header."""
    with blaming(path), within(path.name):
        limit.fresh().spend(path.stat().st_size)
        if first_bytes(path).startswith(NPY):
            content = read_npy(lambda: path.open("rb"), limit)
            return load(content, limit.fresh()) if isinstance(content, LazyArray) else content, []
        with open_decompressed(path) as file:
            return read_matrix(file, read, limit, role_of(path.name.partition(".")[0]) or "")


def _read_logs(entries: list[Path], read: ReadConfig, limit: SizeLimit, at_most: int | None) -> Demos:
    """A file for each episode, or for each sitting."""
    files, others = _logs_among(entries, read, limit)
    parts: list[Demos] = []
    kept = limit.fresh()
    with headers_tried(files[:at_most]):
        for path in files:
            parts.append(_read_log(path, read, limit, at_most))
            kept.spend(_size(parts[-1]))
            if at_most and sum(part.episodes for part in parts) >= at_most:
                break
    names = [file.name for file in files[: len(parts)]]
    demos = _without_cut_off_tail(joined_as_stated(parts, names, read.pool_anyway))
    doubts = []
    if others:
        patterns = dict.fromkeys(f"*{entry.suffix}" if entry.suffix else entry.name for entry in others)
        doubts.append(
            f"Only files such as {names[0]} are read, and not {listed(entry.name for entry in others)}. Name "
            f"all that hold demos with --demos, or leave those out: --read.without {shlex.join(patterns)}"
        )
    if not (read.pool_anyway or of_one_env(parts)):
        envs = listed(sorted({part.env_id for part in parts if part.env_id}))
        doubts.append(
            f"Its files were recorded on different envs, or with different kwargs ({envs}). Name the files "
            "themselves to make each a task, or pool them with --read.pool-anyway."
        )
    return with_present_tasks(with_notes(demos, [*map(Doubt, doubts)]).at_most(at_most))


def _logs_among(entries: list[Path], read: ReadConfig, limit: SizeLimit) -> tuple[list[Path], list[Path]]:
    """The commonest kind of file that holds demos, and what else may be data."""
    kinds: dict[str, list[Path]] = {}
    for entry in filter(Path.is_file, entries):
        kinds.setdefault(entry.suffix.casefold(), []).append(entry)
    groups = sorted(kinds.values(), key=lambda files: (_is_json(files[0]), -len(files)))

    @cache
    def holds_demos(file: Path) -> bool:
        with suppress(InputError):
            return bool(_read_log(file, read, limit.fresh(), 1))
        return False

    logs = groups[0]
    if len(groups) > 1:  # if none does, reading the commonest says what is wrong
        logs = next((files for files in groups if holds_demos(files[0])), logs)
    others = sorted(set(entries).difference(logs), key=natural_order)
    # JSON beside other files describes them.
    return logs, [entry for entry in others if not _is_json(entry) or holds_demos(entry)]


def _read_log(path: Path, read: ReadConfig, limit: SizeLimit, at_most: int | None) -> Demos:
    with blaming(path), within(path.name), _open_file(path, read, limit) as source:
        return assemble(replace(source, whole=True), read, at_most)


def _without_cut_off_tail(demos: Demos) -> Demos:
    """A file that holds a lone unflagged episode shows only beside the others whether that is whole."""
    keys = demos.provenance.get("keys", {})
    flags_time_outs = "truncated" in keys or "last" in keys or ("done" in keys and "terminated" in keys)
    if flags_time_outs or demos.format in ("native", *EPISODE_FORMATS):
        return demos
    truncated = demos.truncated.copy()
    truncated[cut_off(demos.episode_ends, demos.terminated, demos.episode_ends[-1:]) - 1] = False
    return replace(demos, truncated=truncated)

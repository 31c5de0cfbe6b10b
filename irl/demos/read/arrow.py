"""Parquet and Arrow: imitation's folders, and tables with a row for each step."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from irl.core.extras import import_extra
from irl.demos.read.pictures import are_pictures, pictures
from irl.demos.source import LazyRecord, Record, Source
from irl.errors import InputError
from irl.io.files import read_json
from irl.io.untrusted import SizeLimit, blaming, first_bytes

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def read_table(files: list[Path], limit: SizeLimit) -> Source:
    table = columns(files, limit)
    record = LazyRecord(table, lambda name: _decoded(table[name]))
    return Source("lerobot" if "episode_index" in record and "frame_index" in record else "table", [record])


def _decoded(column: Any) -> Any:
    """Hugging Face stores a picture as its file's bytes beside its path."""
    rows = column.get("bytes") if isinstance(column, dict) else column
    return pictures(rows) if are_pictures(rows) else column


def read_saved_dataset(folder: Path, limit: SizeLimit) -> Source:
    """Hugging Face's `save_to_disk`. imitation has a row for each episode; its infos stay undecoded."""
    names = [shard["filename"] for shard in read_json(folder / "state.json")["_data_files"]]
    if outside := [name for name in names if Path(name).name != name]:
        raise InputError(f"Its state.json names {outside[0]!r}, and files outside it are never opened.")
    record = columns([folder / name for name in names], limit)
    if "obs" not in record or "acts" not in record:
        return Source("table", [record])
    kept = {key: record[key] for key in ("obs", "acts", "rews", "terminal") if key in record}
    episodes = (dict(zip(kept, row, strict=True)) for row in zip(*kept.values(), strict=True))
    return Source("imitation", episodes, episodic=True)


def columns(files: list[Path], limit: SizeLimit) -> Record:
    """The files' rows, one after another. A column is decoded when it is asked for."""
    arrow = import_extra("pyarrow", extra="arrow")
    if not files:
        raise InputError("It holds no data files.")
    tables = {}
    for path in files:
        with blaming(path):
            tables[path] = _open(path, limit)

    @cache
    def column(name: str) -> Any:
        chunks = []
        for path, table in tables.items():
            if name not in table:
                raise InputError(f"{path.name} lacks the column {name!r}, which {files[0].name} has.")
            with blaming(path):
                chunks += (own := table[name].chunks)
                for chunk in own:
                    chunk.validate(full=True)  # damaged offsets would otherwise be followed
        if len({chunk.type for chunk in chunks}) > 1:  # such as lists of a fixed and of an open length
            return _joined([_to_numpy(chunk) for chunk in chunks if len(chunk)], name)
        return _to_numpy(arrow.concat_arrays(chunks)) if chunks else np.empty(0)

    return LazyRecord(tables[files[0]], column)


def _joined(parts: list[Any], name: str) -> Any:
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        return {key: _joined([part[key] for part in parts], name) for key in parts[0]}
    if any(isinstance(part, dict) for part in parts):
        raise InputError(f"The parts of the column {name!r} differ from file to file.")
    # A single value may be a list of one in some files.
    shapes = {np.shape(part)[1:] if isinstance(part, np.ndarray) else None for part in parts}
    if None in shapes or (len(shapes) > 1 and shapes != {(), (1,)}):
        return [row for part in parts for row in part]
    return np.concatenate([part.reshape(len(part), *parts[0].shape[1:]) for part in parts])


def _open(path: Path, limit: SizeLimit) -> Record:
    arrow, head = import_extra("pyarrow", extra="arrow"), first_bytes(path)
    if not head.startswith(PARQUET):
        opener = arrow.ipc.open_file if head.startswith(ARROW_FILE) else arrow.ipc.open_stream
        reader, batches = opener(arrow.memory_map(str(path))), []
        for batch in _batches(reader):
            limit.spend(batch.get_total_buffer_size())
            batches.append(batch)
        table = arrow.Table.from_batches(batches, reader.schema)
        return dict(zip(table.column_names, table.columns, strict=True))

    parquet = import_extra("pyarrow.parquet", extra="arrow")
    metadata = parquet.read_metadata(path)

    def column(name: str) -> Any:
        limit.spend(8 * sum(_value_counts(metadata, name)))
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read([name], use_threads=False)[name]

    return LazyRecord(metadata.schema.to_arrow_schema().names, column)


def _batches(reader: Any) -> Iterator[Any]:
    if hasattr(reader, "num_record_batches"):
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)


def _value_counts(metadata: Any, name: str) -> Iterator[int]:
    """Counts, since a run of equal values takes next to no bytes on disk."""
    paths = (metadata.schema.column(index).path for index in range(metadata.num_columns))
    leaves = [index for index, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")]
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from (max(group.column(index).num_values, group.num_rows) for index in leaves)


def _to_numpy(array: Any) -> Any:
    """Structs become dicts, and lists a further axis, or a list where their lengths differ."""
    array = getattr(array, "storage", array)  # an extension type, such as a tensor
    if hasattr(array, "field"):
        return {field.name: _to_numpy(array.field(index)) for index, field in enumerate(array.type)}
    if not hasattr(array, "value_lengths"):
        return array.to_numpy(zero_copy_only=False)
    values, lengths = _to_numpy(array.flatten()), array.value_lengths().fill_null(0).to_numpy()
    if isinstance(values, np.ndarray) and len(lengths) and (lengths == lengths[0]).all():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return [values[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)]

"""CSV, TSV and their kin, with a row for each step."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from irl.config.schema import ReadConfig
from irl.core.untrusted import SizeLimit
from irl.demos.boundaries import MARKS
from irl.demos.names import find_keys
from irl.demos.readers.dialect import MISSING, WORDS, Dialect, Row, find_dialect, rows
from irl.demos.source import LazyRecord, Source, natural_order
from irl.errors import InputError

SAMPLE_LINES, BLOCK_CELLS, LONGEST_LINE = 100, 50_000, 2**22


def read_text(file: IO[bytes], read: ReadConfig, limit: SizeLimit) -> Source:
    dialect, table = _open(file, read, limit)
    names = dialect.header or [str(index) for index in range(dialect.width)]
    if dialect.header is None and not read.observations:
        raise InputError(
            f"It has {dialect.width} columns and no header. Add one, or give the columns by number from 0, "
            "as in: --read.observations 0 1 2 --read.actions 3"
        )
    keys = find_keys([name for name in names if name], read)
    roles = {names.index(name): role for role, found in keys.items() for name in found}
    columns = _columns(table, dialect, names, roles)
    return Source("csv", [LazyRecord(filter(None, names), lambda name: columns.get(names.index(name)))])


def read_matrix(file: IO[bytes], read: ReadConfig, limit: SizeLimit, role: str) -> np.ndarray:
    """A file that holds one array, such as observations.csv. A column with no name is a row index."""
    dialect, table = _open(file, read, limit)
    names = dialect.header or [str(index) for index in range(dialect.width)]
    columns = _columns(table, dialect, names, {index: role for index, name in enumerate(names) if name})
    numbered = len({re.sub(r"\d+", "", names[index]).casefold() for index in columns}) == 1
    order = sorted(columns, key=lambda index: natural_order(names[index])) if numbered else columns
    return np.column_stack([columns[index] for index in order])


def _open(file: IO[bytes], read: ReadConfig, limit: SizeLimit) -> tuple[Dialect, Iterator[Row]]:
    encoding = json.detect_encoding(file.read(4))  # UTF-8, 16 or 32, with or without a byte-order mark
    file.seek(0)
    lines = _lines(io.TextIOWrapper(file, encoding, errors="replace"), limit)
    sample = list(islice(lines, SAMPLE_LINES))
    if any("\0" in line for line in sample):
        raise InputError(
            "It is not an HDF5, npz, parquet, Arrow, pickle, joblib, torch or text file, or its start is "
            "damaged."
        )
    dialect = find_dialect(sample, read)
    table = rows(chain(sample, lines), dialect.separator)
    return dialect, (row for row in table if row[0] >= dialect.first_line)


def _lines(text: IO[str], limit: SizeLimit) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        limit.spend(len(line))
        yield line


def _columns(
    table: Iterator[Row], dialect: Dialect, names: list[str], roles: dict[int, str]
) -> dict[int, Any]:
    """The columns that have a role, parsed a block at a time, since text takes more memory than numbers."""
    labels: dict[str, float] = {}
    blocks: dict[int, list[np.ndarray]] = {index: [] for index in roles}
    width = max(index for index, name in enumerate(names) if name) + 1
    data = _data_rows(table, names, width)
    while block := list(islice(data, BLOCK_CELLS // width + 1)):
        lines, cells = [line for line, _ in block], list(zip(*(row for _, row in block), strict=False))
        for index, role in roles.items():
            parse = _parser(role, dialect.decimal_comma, labels)
            blocks[index].append(_parse(cells[index], parse, lines, names[index], dialect.decimal_comma))
    for index, parts in blocks.items():
        if len({part.shape[1:] for part in parts}) > 1:
            raise InputError(f"The lists in the column {names[index]} differ in length.")
    columns = {index: np.concatenate(parts or [[]]) for index, parts in blocks.items()}
    # A flag is often written only where it is set.
    return {
        i: np.nan_to_num(array) if roles[i] in (*MARKS, "starts") else array for i, array in columns.items()
    }


def _data_rows(table: Iterator[Row], names: list[str], width: int) -> Iterator[Row]:
    for line, cells in table:
        if cells[0].startswith("#") or (cells[0].lstrip("\ufeff") == names[0] and _is_header(cells, names)):
            continue
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise InputError(
                f"Line {line} has {len(cells)} cells, where the table has {width}. Mend or remove it. If "
                "commas mark both decimals and columns, save the file with semicolons."
            )
        yield line, cells


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Logs that were appended to one another repeat it."""
    return [cell.strip() for cell in cells[1:]] == names[1:] and not "".join(names).isdecimal()


def _parser(role: str, decimal_comma: bool, labels: dict[str, float]) -> Callable[[str], Any]:
    def number(cell: str) -> Any:
        word = cell.strip().casefold().replace("\u2212", "-")
        if word in MISSING or word in WORDS:
            return WORDS.get(word, np.nan)
        if word.startswith("[") and word.endswith("]"):  # a whole vector in one cell
            return [float(part) for part in word[1:-1].replace(",", " ").split()]
        if decimal_comma and "." in word:
            raise ValueError
        return float(word.replace(",", ".") if decimal_comma else word)

    def label(cell: str) -> float:
        """Episodes may have names, which become numbers of their own, and a step may be a date."""
        try:
            return float(number(cell))
        except (ValueError, TypeError):
            return labels.setdefault(cell.strip(), len(labels) + 0.5) if role == "episode" else np.nan

    return label if role in ("episode", "step") else number


def _parse(
    cells: Sequence[str], parse: Callable[[str], Any], lines: list[int], name: str, decimal_comma: bool
) -> np.ndarray:
    try:
        if not decimal_comma:
            return np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        pass
    values = []
    for line, cell in zip(lines, cells, strict=True):
        try:
            values.append(parse(cell))
        except ValueError:
            raise InputError(
                f"Line {line} has {cell[:40]!r} in the column {name}, which is not a number with a decimal "
                f"{'comma' if decimal_comma else 'point'}. Mend or remove it, or set --read.decimal."
            ) from None
    vector = next((value for value in values if isinstance(value, list)), None)
    return np.array(values if vector is None else list(_vectors(values, len(vector), lines, name)), float)


def _vectors(values: list[Any], size: int, lines: list[int], name: str) -> Iterator[Any]:
    for line, value in zip(lines, values, strict=True):
        blank = not isinstance(value, list) and np.isnan(value)
        if not blank and np.size(value) != size:
            raise InputError(f"Line {line} has {np.size(value)} values in {name}, where others have {size}.")
        yield np.broadcast_to(value, size)

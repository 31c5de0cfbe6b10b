"""CSV, TSV and their kin, with a row for each step."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np

from irl.config.reading import ReadConfig
from irl.demos.assemble.inputs import is_camera
from irl.demos.assemble.leftovers import may_matter
from irl.demos.assemble.names import find_keys, role_of, unused
from irl.demos.assemble.records import further_keys
from irl.demos.read.cells import UNUSED, CellParser
from irl.demos.read.dialect import Dialect, find_dialect, rows
from irl.demos.source import LazyRecord, Source, natural_order
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

SAMPLE_LINES, LONGEST_LINE = 100, 2**22


class BareTable(InputError):
    """No column is named as an observation. As demos that is ambiguous, but as points it is not."""


def read_text(file: IO[bytes], read: ReadConfig, limit: SizeLimit) -> Source:
    dialect, lines = _open(file, read, limit)
    names = dialect.names
    if dialect.header is None and not read.observations:
        raise BareTable(
            f"It has {dialect.width} columns and no header. Add one, or give the columns by number from 0, "
            "as in: --read.observations 0 1 2 --read.actions 3. For observations.csv and actions.csv, name "
            "their folder."
        )
    try:
        keys = find_keys([name for name in names if name], read)
    except InputError as error:
        bare = not read.observations and not any(role_of(name) for name in names)
        raise BareTable(error) if bare else error from None
    marks, inputs = further_keys([name for name in names if name], keys, read)
    keys |= marks | {role: found for role, found in inputs.items() if not is_camera(found[0])}
    roles = {names.index(name): role for role, found in keys.items() for name in found}
    first_lines = list(islice(lines, 2))
    first_rows = [cells for _, cells in rows(first_lines, dialect.separator)]
    for name in filter(None, unused(names, keys)):
        index = names.index(name)
        begins_constant = len({cells[index] for cells in first_rows if index < len(cells)}) == 1
        if may_matter(name, keys, read, begins_constant):
            roles[index] = UNUSED
    columns = CellParser(dialect, roles).columns(chain(first_lines, lines))
    return Source("csv", [LazyRecord(filter(None, names), lambda name: columns.get(names.index(name)))])


def read_matrix(
    file: IO[bytes], read: ReadConfig, limit: SizeLimit, role: str
) -> tuple[np.ndarray, list[str]]:
    """The one array of a file such as observations.csv, and its header. A nameless column is a row index."""
    dialect, lines = _open(file, read, limit)
    names = dialect.names
    roles = {index: role for index, name in enumerate(names) if name}
    columns = CellParser(dialect, roles).columns(lines)
    numbered = len({re.sub(r"\d+", "", names[index]).casefold() for index in columns}) == 1
    order = sorted(columns, key=lambda index: natural_order(names[index])) if numbered else columns
    header = [names[index] for index in order] if dialect.header else []
    return np.column_stack([columns[index] for index in order]), header


def _open(file: IO[bytes], read: ReadConfig, limit: SizeLimit) -> tuple[Dialect, Iterator[str]]:
    lines = text_lines(file, limit)
    sample = list(islice(lines, SAMPLE_LINES))
    if any("\0" in line for line in sample):
        raise InputError(
            "It is not an HDF5, npz, parquet, Arrow, pickle, joblib, torch or text file, or its start is "
            "damaged."
        )
    dialect = find_dialect(sample, read)
    return dialect, chain(sample[dialect.first_line - 1 :], lines)


def text_lines(file: IO[bytes], limit: SizeLimit) -> Iterator[str]:
    encoding = json.detect_encoding(file.read(4))  # UTF-8, 16 or 32, with or without a byte-order mark
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="replace")
    while line := text.readline(LONGEST_LINE):
        limit.spend(len(line))
        yield line

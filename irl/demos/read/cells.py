"""Lines of a text table as columns of numbers."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from irl.demos.assemble.boundaries import MARKS
from irl.demos.assemble.clocks import seconds_of
from irl.demos.assemble.fields import outcome_of
from irl.demos.assemble.names import VECTORS, marks_failure
from irl.demos.read.dialect import MISSING, WORDS, Dialect, rows
from irl.errors import InputError

BLOCK_CELLS = 50_000
UNUSED = "unused"  # the role of a column that is only looked at
_ANY_TEXT = ("task", UNUSED)
_PLAIN_NUMBERS = (*VECTORS, "rewards", "goal")
_HASHED_VALUE = re.compile(r"#[A-Z][A-Z/0]*[!?]|#N/[AD]|#NV|#+#")  # spreadsheets' error values
_SWAP_MARKS = str.maketrans(",.", ".,")

Columns = dict[int, np.ndarray]


class CellParser:
    """Parses the columns that have a role, a block at a time, since text takes more memory than numbers."""

    def __init__(self, dialect: Dialect, roles: dict[int, str]) -> None:
        self.dialect, self.names, self.roles = dialect, dialect.names, roles
        self.width = max(index for index, name in enumerate(self.names) if name) + 1
        self.labels: dict[str, float] = {}
        self.texts: dict[int, dict[str, int]] = defaultdict(dict)  # by column, a number for each text

    def columns(self, lines: Iterator[str]) -> Columns:
        """`lines` starts at the dialect's first line of data."""
        blocks, start = [], self.dialect.first_line
        while block := list(islice(lines, BLOCK_CELLS // self.width + 1)):
            if "".join(block).count('"') % 2:  # a quoted cell runs on over the next lines
                block += _through_a_quote(lines)
            blocks.append(self._quickly(block) or self._cell_by_cell(block, start))
            start += len(block)
        columns = {}
        for index in self.roles:
            parts = [part for block in blocks if len(part := block.pop(index))] or [np.empty(0)]
            if len({part.shape[1:] for part in parts}) > 1:
                raise InputError(f"The lists in the column {self.names[index]} differ in length.")
            columns[index] = np.concatenate(parts)
            if self.roles[index] in _ANY_TEXT:
                columns[index] = self._values_of(self.texts[index])[columns[index].astype(int)]
        return columns

    def _values_of(self, texts: dict[str, int]) -> np.ndarray:
        """Numbers if all are, since those have an order of their own, and otherwise text."""
        with suppress(ValueError, TypeError):
            return np.array([_number(text, self.dialect.decimal_comma) for text in texts], float)
        return np.array(list(texts))

    def _quickly(self, block: list[str]) -> Columns | None:
        """NumPy's parser, which takes tidy rows only."""
        separator, swap = self.dialect.separator, _SWAP_MARKS if self.dialect.decimal_comma else {}
        if (swap and separator == ",") or not block[0].strip() or any(line[0] == "#" for line in block):
            return None
        fields = [(str(index), float if index in self.roles else "U1") for index in range(len(self.names))]
        # Flags and ids may be words, and have few values.
        wordy = [
            index for index, role in self.roles.items() if role not in _PLAIN_NUMBERS and "/" not in role
        ]
        converters: Any = {i: lru_cache(2048)(partial(self._swapped_back, i, swap)) for i in wordy}
        with suppress(ValueError):
            table = np.loadtxt(
                [line.translate(swap) for line in block] if swap else block,
                fields,
                comments=None,
                delimiter=separator.strip(" ") or None,
                converters=converters,
                quotechar='"',
                ndmin=1,
            )
            return {index: table[str(index)].copy() for index in self.roles}
        return None

    def _swapped_back(self, index: int, swap: dict[int, int], cell: str) -> Any:
        return self._value(index, cell.translate(swap))

    def _cell_by_cell(self, block: list[str], start: int) -> Columns:
        table = list(self._data_rows(block, start))
        return {index: self._column(index, table) for index in self.roles}

    def _data_rows(self, block: list[str], start: int) -> Iterator[tuple[int, list[str]]]:
        for line, cells in rows(block, self.dialect.separator):
            # Logs that were appended to one another repeat the header.
            is_header = self.dialect.header and [cell.strip("\ufeff ") for cell in cells] == self.names
            if is_header or self._is_comment(cells):
                continue
            if len(cells) < self.width or "".join(cells[self.width :]).strip():
                raise InputError(
                    f"Line {start + line - 1} has {len(cells)} cells, where the table has {self.width}. Mend "
                    "or remove it. If commas mark both decimals and columns, save the file with semicolons."
                )
            yield start + line - 1, cells

    def _is_comment(self, cells: list[str]) -> bool:
        """A row of data may start with # too: a spreadsheet's #N/A, or an id such as #1."""
        if not cells[0].startswith("#"):
            return False
        numeric = any(character.isdigit() for cell in cells[1:] for character in cell)
        is_data = _HASHED_VALUE.fullmatch(cells[0].strip()) or (
            self.roles.get(0) == "episode" and numeric and " " not in cells[0]
        )
        return not (is_data and len(cells) >= self.width)

    def _column(self, index: int, table: list[tuple[int, list[str]]]) -> np.ndarray:
        name, values = self.names[index], []
        for line, cells in table:
            try:
                values.append(self._value(index, cells[index]))
            except ValueError:
                cure = "set --read.decimal"
                if self.roles[index] == "goal" or "/" in self.roles[index]:
                    cure = f"leave the column out with --read.without {shlex.quote(name)}"
                mark = "comma" if self.dialect.decimal_comma else "point"
                raise InputError(
                    f"Line {line} has {cells[index][:40]!r} in the column {name}, which is not a number "
                    f"with a decimal {mark}. Mend or remove it, or {cure}."
                ) from None
        if (vector := next((value for value in values if isinstance(value, list)), None)) is None:
            return np.array(values, float)
        for (line, _), value in zip(table, values, strict=True):
            if np.size(value) != len(vector) and (isinstance(value, list) or not np.isnan(value)):
                raise InputError(
                    f"Line {line} has {np.size(value)} values in {name}, and others {len(vector)}."
                )
        return np.array([np.broadcast_to(value, len(vector)) for value in values], float)

    def _value(self, index: int, cell: str) -> Any:
        role = self.roles[index]
        if role in _ANY_TEXT:
            return self.texts[index].setdefault(cell.strip(), len(self.texts[index]))
        try:
            value = _number(cell, self.dialect.decimal_comma)
        except ValueError:
            if role == "episode":  # a name becomes a number of its own
                return self.labels.setdefault(cell.strip(), len(self.labels) + 0.5)
            if role == "time":
                return seconds_of(cell)
            if role in ("step", "discount"):  # a date or a word, which is of no help
                return np.nan
            if role == "success":
                return outcome_of(cell, marks_failure(self.names[index]))
            raise
        if role in ("success", "time", "discount") and isinstance(value, list):
            return -1.0
        # A flag is often written only where it is set.
        return (
            0.0 if role in (*MARKS, "starts", "last", "timed_out", "intervened") and value != value else value
        )


def _number(cell: str, decimal_comma: bool) -> Any:
    with suppress(ValueError):
        return float(cell.translate(_SWAP_MARKS) if decimal_comma else cell)
    word = cell.strip().casefold().replace("\u2212", "-")
    if word in MISSING or word in WORDS:
        return WORDS.get(word, np.nan)
    if word.startswith("[") and word.endswith("]"):  # a whole vector in one cell
        return [float(part) for part in word[1:-1].replace(",", " ").split()]
    return float(word.translate(_SWAP_MARKS) if decimal_comma else word)


def _through_a_quote(lines: Iterator[str]) -> Iterator[str]:
    for line in islice(lines, 1000):
        yield line
        if line.count('"') % 2:
            return

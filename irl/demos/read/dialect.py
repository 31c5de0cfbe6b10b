"""How a text table is written: its separator, its decimal mark and its header."""

import csv
import re
from collections.abc import Iterable, Iterator
from statistics import multimode
from typing import NamedTuple

from irl.config.reading import ReadConfig
from irl.demos.assemble.names import role_of
from irl.errors import InputError

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING = {"", "na", "n/a", "#n/a", "none", "null"}

_NUMBER = re.compile(
    r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|\[[^\[\]]*\]", re.IGNORECASE
)

Row = tuple[int, list[str]]  # a line's number and its cells


class Dialect(NamedTuple):
    separator: str
    header: list[str] | None
    first_line: int  # of the data
    width: int
    decimal_comma: bool = False

    @property
    def names(self) -> list[str]:
        """Without a header, columns are named by number."""
        return self.header or [str(index) for index in range(self.width)]


def rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if any(cells) and "".join(cells).strip())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell := cell.strip())) or cell.casefold() in WORDS


def find_dialect(lines: list[str], read: ReadConfig) -> Dialect:
    """The separator under which the first lines are most like a table of numbers with a header."""
    separators = [SEPARATORS[read.separator]] if read.separator else SEPARATORS.values()
    # numpy.savetxt writes its header as a comment.
    lines = [re.sub(r"^#\s*(?=.*[^\W\d])", "", line) for line in lines]
    tried = [found for separator in separators if (found := _try(lines, separator))]
    if not tried:
        raise InputError(
            "It has no rows of numbers, and is not an HDF5, npz, parquet, Arrow, pickle or torch file."
        )
    _, dialect, cells = max(tried, key=lambda found: found[0])
    comma = read.decimal == "comma" if read.decimal else _has_decimal_commas(cells)
    return dialect._replace(decimal_comma=comma)


def _try(lines: list[str], separator: str) -> tuple[tuple[bool, float, int], Dialect, list[str]] | None:
    try:
        table = list(rows(lines, separator))
    except csv.Error:
        return None
    counts = [sum(map(is_number, cells)) for _, cells in table]
    if not any(counts):
        return None
    usual = max(multimode(filter(None, counts)))
    typical = counts.index(usual)
    width = len(table[typical][1])
    at = _header_index(table[: typical + 1], counts, width)
    header = None if at is None else [name.strip() for name in table[at][1]]
    # Rows of words are skipped, as is a title with a number or two where no header shows it to be one.
    below, least = (0, usual / 2) if at is None else (at + 1, 0)
    start = next((index for index in range(below, len(table)) if counts[index] > least), len(table))
    cells = [cell.strip() for _, row in table[start:] for cell in row if cell.strip()]
    if not cells:
        return None
    score = (header is not None and len(header) == width, sum(map(is_number, cells)) / len(cells), width)
    first_line = table[start - 1][0] + 1 if start else 1
    return score, Dialect(separator, header, first_line, len(header or ()) or width), cells


def _header_index(table: list[Row], counts: list[int], width: int) -> int | None:
    """Among the rows of words above the numbers, the one with most known names, and then most names."""
    ranked: list[tuple[int, int, int]] = []
    for index, (_, cells) in enumerate(table):
        names = [cell.strip() for cell in cells if cell.strip()]
        if names == [*map(str, range(len(names)))] and (len(names) > 2 or not cells[0]) and not ranked:
            return index  # pandas numbers the columns of a bare array
        known = sum(role_of(name) is not None for name in names)
        if (counts[index] == 0 or known > 1) and len(names) > width / 2 - 1:
            ranked.append((known, len(names), index))
    return max(ranked)[2] if ranked else None


def _has_decimal_commas(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if is_number(cell) and not cell.startswith("[")]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) <= sum("." in cell for cell in numbers):
        return False
    if all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"The comma in {commas[0]!r} could mark decimals or thousands. Pass --read.decimal comma, or "
            "save the numbers without thousands separators."
        )
    return True

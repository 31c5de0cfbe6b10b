"""The rows of a CSV file of answers, however it was saved, and of several that were joined end to end."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from irl.demos.read.dialect import SEPARATORS, rows
from irl.demos.read.text import text_lines
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

COLUMNS, CLIPS = ("first", "second", "better"), "clips"
ANSWERS = {"first": 1.0, "second": 0.0, "equal": 0.5}  # how much the first clip wins
MOST_GIGABYTES = 0.01


class Answer(NamedTuple):
    line: int
    first: str
    second: str
    better: str
    clips: str


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_sheet(path: Path) -> Iterator[Answer]:
    """The rows that hold an answer. A header rules the lines up to the next, and titles are skipped."""
    limit = SizeLimit(MOST_GIGABYTES)
    limit.fresh().spend(path.stat().st_size)
    with path.open("rb") as file:
        lines = [line.lstrip("\ufeff") for line in text_lines(file, limit)]  # each joined file has its mark
    headers = list(_headers(lines))
    if not headers:
        raise InputError(f"No line names the columns {', '.join(COLUMNS)}.")
    top = headers[0]
    above = _answers(lines[: top.line - 1], top._replace(line=0))
    yield from (answer for answer in above if answer.better.casefold() in ANSWERS)
    ends = [*(header.line - 1 for header in headers[1:]), len(lines)]
    for header, end in zip(headers, ends, strict=True):
        yield from _answers(lines[header.line : end], header)


def _answers(lines: list[str], header: Header) -> Iterator[Answer]:
    for line, cells in rows(lines, header.separator):
        row = dict(zip(header.names, cells, strict=False))
        answer = Answer(header.line + line, *(row.get(name, "").strip() for name in (*COLUMNS, CLIPS)))
        is_title = not (answer.first or answer.second or answer.better.casefold() in ANSWERS)
        if answer.better and not is_title:
            yield answer


def _headers(lines: list[str]) -> Iterator[Header]:
    """They are known by their names, since a sheet of answers has too few numbers to tell its dialect."""
    for number, line in enumerate(lines, start=1):
        if "better" not in line.casefold():
            continue
        for separator in SEPARATORS.values():
            names = [cell.strip().casefold() for _, cells in rows([line], separator) for cell in cells]
            if set(COLUMNS) <= set(names) and (separator != " " or set(names) <= {*COLUMNS, CLIPS}):
                if twice := [name for name in (*COLUMNS, CLIPS) if names.count(name) > 1]:
                    raise InputError(f"It has two columns named {twice[0]}.")
                yield Header(number, separator, names)
                break

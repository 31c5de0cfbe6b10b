"""JSON, and JSON Lines with a step or an episode on each line."""

import json
import re
from typing import IO, Any

from irl.demos.read.text import text_lines
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

MEMORY_PER_CHARACTER = 4  # each number becomes a Python object first

_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{])')
_SPACE = re.compile(r"\s*")


def is_json(head: bytes) -> bool:
    return bool(_START.match(head.decode(json.detect_encoding(head), errors="ignore")))


def load_json(file: IO[bytes], limit: SizeLimit) -> Any:
    """Its one value, or a list of its several."""
    text = "".join(text_lines(file, limit))
    limit.spend((MEMORY_PER_CHARACTER - 1) * len(text))
    decoder, values, end = json.JSONDecoder(object_hook=_as_list), [], 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"Its JSON is cut off or faulty. {error}.") from error
        values.append(value)
    return values[0] if len(values) == 1 else values


def _as_list(members: dict[str, Any]) -> Any:
    """pandas writes a column as an object, with the rows' numbers as its keys, or a table as rows."""
    if members.keys() - {"index"} == {"columns", "data"}:
        return [dict(zip(map(str, members["columns"]), row, strict=True)) for row in members["data"]]
    if members and all(key.isdecimal() for key in members):
        return [members[key] for key in sorted(members, key=int)]
    return members

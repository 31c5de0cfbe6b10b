"""The folder beside a report, which holds each figure as PDF and SVG, and its numbers as CSV."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from irl.io.files import read_json, require_format
from irl.io.outputs import Kind
from irl.reports.figures import Drawing
from irl.reports.rendering import pdf
from irl.reports.tables import as_csv

INDEX_FILE, INDEX_FORMAT, INDEX_VERSION = "figures.json", "irl-figures", 1
SYSTEM_FILES = (".DS_Store", "Thumbs.db")  # left by looking at a folder
MAX_STEM_LENGTH = 60


def _is_untouched(folder: Path) -> bool:
    """The figures are made to be edited, and an edited one is the user's work."""
    index = read_json(folder / INDEX_FILE)
    require_format(folder / INDEX_FILE, index, INDEX_FORMAT, INDEX_VERSION)
    files = (path for path in folder.iterdir() if path.name not in (INDEX_FILE, *SYSTEM_FILES))
    return all(index.get("sha256", {}).get(path.name) == _digest(path.read_bytes()) for path in files)


FOLDER = Kind(
    "a folder of figures as irl wrote them, with none edited or added", _is_untouched, is_folder=True
)


def folder_beside(page: Path) -> Path:
    return page.with_name(f"{page.stem}-figures")


def contents(
    overall: Mapping[str, Drawing | None], tasks: Mapping[str, Mapping[str, Drawing | None]]
) -> dict[str, bytes]:
    drawings = dict(overall) | {
        f"{stem}-{part}": drawing
        for task, stem in _stems(tasks).items()
        for part, drawing in tasks[task].items()
    }
    files = {}
    for name, drawing in drawings.items():
        if drawing is None:
            continue
        files[f"{name}.pdf"] = pdf(drawing.figure)
        files[f"{name}.svg"] = drawing.svg
        files[f"{name}.csv"] = as_csv(drawing.numbers)
    digests = {name: _digest(content) for name, content in files.items()}
    index = {"format": INDEX_FORMAT, "format_version": INDEX_VERSION, "sha256": digests}
    return files | {INDEX_FILE: json.dumps(index, indent=2).encode() + b"\n"}


def _stems(tasks: Iterable[str]) -> dict[str, str]:
    """For each task, a file name that any system accepts and tells from the others."""
    named: dict[str, str] = {}
    for task in tasks:
        stem = re.sub(r"[^\w-]+", "_", task, flags=re.ASCII)[:MAX_STEM_LENGTH].strip("_-") or "task"
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        named[task] = next(name for name in names if name.lower() not in map(str.lower, named.values()))
    return named


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

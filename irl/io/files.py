"""Paths that users give, and the headers of stored files."""

import os
from pathlib import Path
from typing import Any

import msgspec

from irl.errors import InputError

PathLike = str | os.PathLike[str]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from error


def require_file(path: Path, what: str) -> None:
    if not path.is_file():
        raise InputError(f"No {what} file at {path}" + (", which is a folder." if path.is_dir() else "."))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def require_format(path: Path, header: dict[str, Any], expected: str, latest: int) -> None:
    """Refuse a file of another kind, or one from a later release."""
    found, version = header.get("format"), header.get("format_version")
    if found != expected:
        raise InputError(f"{path} is not an {expected} file" + (f": it is {found}." if found else "."))
    if not isinstance(version, int) or not 1 <= version <= latest:
        raise InputError(
            f"{path} has {expected} version {version}, and this release reads up to {latest}. Upgrade irl."
        )

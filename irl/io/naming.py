"""How files remember what the user handed over, without ever running code on a file's word."""

import os
import shlex
from pathlib import Path

from irl.errors import InputError

FROM_PYTHON = "(given from Python)"


def name_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        return FROM_PYTHON
    return str(Path(source).resolve()) if Path(source).exists() else os.fspath(source)


def require_harmless(saved: str, argument: str) -> str:
    """A name from a file, if it is a path or a bundled expert's."""
    if saved == FROM_PYTHON:
        raise InputError(f"The run's {argument} was given from Python. Pass it again, as `{argument}`.")
    if ":" in saved and not Path(saved).is_absolute():
        raise InputError(
            f"A file names the {argument} {saved!r}, which would import a module. "
            f"If you trust it, name it yourself: --{argument} {shlex.quote(saved)}"
        )
    return saved

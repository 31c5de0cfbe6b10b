"""DAgger's expert: how a run's settings name it, and how it is found again."""

import os
from pathlib import Path

from irl import bundled
from irl.errors import InputError
from irl.experiments.policies import LoadedPolicy, PolicySource, as_policy

FROM_PYTHON = "(given from Python)"


def name_of(source: PolicySource) -> str:
    if not isinstance(source, str | os.PathLike):
        return FROM_PYTHON
    return str(Path(source).resolve()) if Path(source).exists() else os.fspath(source)


def load(given: PolicySource | None, saved: str | None) -> LoadedPolicy | None:
    """The expert that the user gave, or else the one that a file names, unless that would run code."""
    if given is not None:
        return as_policy(given)
    if saved is None:
        return None
    if saved == FROM_PYTHON:
        raise InputError("The run's expert was given from Python. Pass it again, as `expert`.")
    if saved in bundled.experts() or ":" not in saved or Path(saved).is_absolute():
        return as_policy(saved)
    raise InputError(
        f"A file names the expert {saved!r}, which would import a module. "
        f"If you trust it, name it yourself: --expert {saved}"
    )

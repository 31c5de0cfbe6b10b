"""Optional dependencies, imported only when used."""

from importlib import import_module
from types import ModuleType

from irl.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which did not import ({error}). "
            f'In a clone of irl, run: pip install ".[{extra}]"'
        ) from error

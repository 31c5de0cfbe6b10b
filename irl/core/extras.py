"""Imports that wait until they are needed: optional dependencies, and functions that the user names."""

import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from irl.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which did not import ({error}). "
            f'In a clone of irl, run: pip install ".[{extra}]"'
        ) from error


def import_named(name: str, what: str, mapping: str) -> Callable[..., Any] | None:
    """The function that the user named as `module:callable`. None for a name of another form."""
    if not (match := re.fullmatch(r"([A-Za-z_][\w.]*):(\w+)", name)):
        return None
    try:
        function = getattr(import_module(match[1]), match[2])
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the {what} {name}: {error}") from error
    if not callable(function):
        raise InputError(f"{name} must be a function {mapping}.")
    return function

"""From settings as plain data to a checked configuration."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from irl.config.fields import OWN, Settings, choices, members
from irl.config.layers import KWARGS_KEYS
from irl.config.schema import ImitationConfig
from irl.errors import InputError, suggest

S = TypeVar("S", bound=msgspec.Struct)

_type_info = cache(types.type_info)


def validate(settings: Settings, schema: type[S], prefix: str = "") -> S:
    """Apply settings to the schema's defaults, naming any key or value that does not belong."""
    _check_names(settings, _type_info(schema), prefix)
    if schema is ImitationConfig:
        settings = settings | _in_stored_form(settings)
    try:
        return msgspec.convert(_whole_as_int(plain(settings)), schema)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad setting: {str(error).replace('$.', prefix)}.") from error


def plain(settings: Settings) -> Settings:
    """As JSON can hold them."""
    return msgspec.to_builtins(_paths_as_text(settings), enc_hook=_plain)


def _check_names(value: Any, info: types.Type, prefix: str) -> None:
    """Catch unknown keys and choices first, since msgspec's own message offers no cure."""
    kind = members(info)[0]
    if isinstance(kind, types.StructType) and isinstance(value, Mapping):
        fields = {prefix + field.name: field.type for field in kind.fields}
        for key, item in value.items():
            if (name := f"{prefix}{key}") not in fields:
                raise InputError(f"Unknown setting {name!r}. {suggest(name, fields)}")
            _check_names(item, fields[name], f"{name}.")
    elif value is not None and (known := choices(info)):
        choice = OWN if ":" in str(value) else value
        if choice not in known:
            raise InputError(f"Unknown {prefix.rstrip('.')} {value!r}. Choose from: {', '.join(known)}.")


def _in_stored_form(settings: Settings) -> Settings:
    """A list of demo files as one text, and a selection of one term, or a range, as a list."""
    demos, select, changes = settings.get("demos"), settings.get("select"), Settings()
    if isinstance(demos, list | tuple):
        changes["demos"] = ",".join(map(str, demos))
    if isinstance(select, str | int | range):
        changes["select"] = list(select) if isinstance(select, range) else [select]
    return changes


def _whole_as_int(value: Any) -> Any:
    """People write steps = 1e6. A setting that wants a float takes an int just as well."""
    if isinstance(value, dict):
        return {key: item if key in KWARGS_KEYS else _whole_as_int(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _paths_as_text(value: Any) -> Any:
    """A `Run` is a path and also a dataclass, which msgspec would take apart."""
    if isinstance(value, dict):
        return {key: _paths_as_text(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"Settings must be plain data, and {value!r} is not. To build an env, pass a factory.")

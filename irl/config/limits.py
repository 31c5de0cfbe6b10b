"""The limits of single sizes, which their settings declare. They bind new work, and no stored file."""

from typing import Any

from msgspec import inspect as types

from irl.config.fields import Settings, fields_of, members, noted
from irl.config.layers import dotted, flag_of
from irl.errors import InputError

MOST_LAYERS = 64
MOST_OF_ANY_COUNT = 10**15  # so that sums and products stay within 64 bits


def require_within_limits(settings: Settings, schema: type) -> None:
    limits = limits_of(schema)
    for name, value in dotted(settings).items():
        if name in limits:
            require_within(name, value, limits[name])


def require_within(name: str, value: Any, limit: int) -> None:
    """A list holds the widths of layers. What is no number is left to validation."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    sizes = value if isinstance(value, list | tuple) else [value]
    if len(sizes) > MOST_LAYERS:
        raise InputError(f"{flag_of(name)} takes at most {MOST_LAYERS} layers, not {len(sizes):,}.")
    for size in sizes:
        if isinstance(size, int | float) and size > limit:
            raise InputError(f"{flag_of(name)} can be at most {limit:,}.")


def limits_of(schema: type) -> dict[str, int]:
    """By dotted name."""
    limits = {}
    for name, field in fields_of(schema).items():
        if noted(field.type, "limit"):
            limits[name] = noted(field.type, "limit")
        elif name != "seed" and isinstance(members(field.type)[0], types.IntType):
            limits[name] = MOST_OF_ANY_COUNT
    return limits

"""Settings as plain data: nested by section or flat by dotted name, and laid over one another."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from irl.config.fields import Settings

# Their values are the env's own business, and no section of settings.
KWARGS_KEYS = ("env_kwargs", "test_env_kwargs")


class Layer(NamedTuple):
    source: str  # as --explain names it
    settings: Mapping[str, Any]


def merged(layers: Iterable[Layer]) -> Settings:
    return merge(*(layer.settings for layer in layers))


def changes(layers: Iterable[Layer], settings: Mapping[str, Any]) -> Settings:
    """Those of the settings that the layers do not give already, so that the others keep their source."""
    known = dotted(merged(layers))
    return nested({name: new for name, new in dotted(settings).items() if new != known.get(name)})


def merge(*layers: Mapping[str, Any]) -> Settings:
    """Later layers win. Sections merge key by key; `env_kwargs` is one value."""
    result: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            both_sections = is_section(key, value) and isinstance(result.get(key), Mapping)
            result[key] = merge(result[key], value) if both_sections else value
    return result


def dotted(settings: Mapping[str, Any]) -> Settings:
    """{"sac": {"lr": x}} as {"sac.lr": x}."""
    flat: Settings = {}
    for key, value in settings.items():
        if is_section(key, value):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    return flat


def nested(flat: Mapping[str, Any]) -> Settings:
    """{"sac.lr": x} as {"sac": {"lr": x}}."""
    parts = ((name.partition("."), value) for name, value in flat.items())
    return merge(*({first: {rest: value} if rest else value} for (first, _, rest), value in parts))


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_section(key: str, value: Any) -> bool:
    return key not in KWARGS_KEYS and isinstance(value, Mapping)

"""The user's own code in a run. Files hold its name, and only the user's word ever imports it."""

import shlex
from collections.abc import Mapping
from pkgutil import resolve_name
from types import MappingProxyType
from typing import Any, NamedTuple

from irl.config.fields import Settings
from irl.config.layers import dotted, merge, nested
from irl.config.sources import PLUGIN_KEYS
from irl.errors import InputError


class Plugin(NamedTuple):
    name: str  # module:attr
    value: Any


Plugins = Mapping[str, Plugin]  # by the dotted name of the setting
NO_PLUGINS: Plugins = MappingProxyType({})


def take_plugins(arguments: Mapping[str, Any]) -> tuple[Settings, dict[str, Plugin]]:
    """The user's arguments with a name in the place of each object, and those objects."""
    given, plugins = dotted(arguments), {}
    for key in PLUGIN_KEYS:
        if isinstance(value := given.get(key), str) and ":" in value:
            try:
                plugins[key] = Plugin(value, resolve_name(value))
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"Cannot import the {key} {value}: {error}") from error
        elif value is not None and not isinstance(value, str):
            named = value if hasattr(value, "__qualname__") else type(value)
            plugins[key] = Plugin(f"{named.__module__}:{named.__qualname__}", value)
    return merge(arguments, nested({key: plugin.name for key, plugin in plugins.items()})), plugins


def require_plugins(settings: Mapping[str, Any], plugins: Plugins) -> None:
    """Every object that the dotted `settings` name must have been given, and no other in its place."""
    missing: dict[str, str] = {}
    for key, name in {key: str(settings[key]) for key in PLUGIN_KEYS if key in settings}.items():
        if key in plugins and _attribute(plugins[key].name) != _attribute(name):
            raise InputError(f"The {key} was {name}, and cannot become {plugins[key].name}.")
        if key not in plugins and ":" in name:
            missing[key] = name
    if missing:
        wanted = " and ".join(f"the {key} {name}" for key, name in missing.items())
        keywords = " and ".join(dict.fromkeys(f"`{key.partition('.')[0]}`" for key in missing))
        flags = " ".join(f"--{key} {shlex.quote(name)}" for key, name in missing.items())
        by_flag = f", or if you trust it, name it yourself: {flags}" if importable(*missing.values()) else "."
        raise InputError(
            f"This needs {wanted}, and files load no code. From Python, pass {keywords}{by_flag}"
        )


def importable(*names: str) -> bool:
    """Not a lambda, nor what a function or a script defined."""
    return not any("<" in name or name.startswith("__main__:") for name in names)


def _attribute(name: str) -> str:
    """A script's module is __main__ when it runs, and has its own name when it is imported."""
    return name.rpartition(":")[2].rpartition(".")[2]

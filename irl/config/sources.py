"""What the user gave: a config file or a mapping, and arguments over it."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from irl import bundled
from irl.config.fields import Settings
from irl.config.layers import Layer, dotted, flag_of, is_section, merge, merged
from irl.config.schema import Config
from irl.errors import InputError
from irl.upgrade import upgraded

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

# Keys of a run's config.json that describe the run and set nothing.
RECORD_KEYS = ("format", "format_version", "versions", "task")
REWARD_KEYS = ("discriminator.reward", "discriminator.network")  # the functions that a saved reward needs
DISCRIMINATOR_KEYS = ("discriminator.loss", *REWARD_KEYS)
# Settings that may name a module, which is imported only when the user, and not a file, names it.
PLUGIN_KEYS = ("method", "agent", *DISCRIMINATOR_KEYS)
IMPORTING = ("env", "test_env", "expert", "reward", "base", *PLUGIN_KEYS)


def read_settings(source: ConfigSource | None, arguments: Mapping[str, Any] | None = None) -> Settings:
    """The settings in a TOML or JSON file, a bundled preset or a mapping, with arguments laid over them."""
    return merged(read_layers(source, arguments or {})[0])


def read_layers(source: ConfigSource | None, arguments: Mapping[str, Any]) -> tuple[list[Layer], Settings]:
    """Those two, and by dotted name the settings that the user chose for this run, which it has to use.

    A run's config.json was written for another run, and a bundled preset serves any, so they choose none.
    """
    if source is None or isinstance(source, Mapping):
        saved, name, is_bundled = dict(source or {}), "config", False
    else:
        saved, name, is_bundled = _read_file(source), f"config {os.fspath(source)}", not Path(source).exists()
    given = {key: value for key, value in arguments.items() if value is not None}
    is_run = "format_version" in saved
    own = {key: value for key, value in upgraded(saved).items() if key not in RECORD_KEYS}
    if is_run:
        _require_same_parts(saved, given)
    if is_run and given.get("single_env") and not saved.get("single_env"):
        own.pop("random_actions", None)  # what a simulator could be sent says nothing of a device
    chosen = given if is_run or is_bundled else merge(own, given)
    return [Layer(name, own), Layer("argument", given)], dotted(chosen)


def _require_same_parts(saved: Settings, given: Settings) -> None:
    for key in ("method", "agent", "paper"):
        if given.get(key, saved.get(key)) != saved.get(key):
            raise InputError(
                f"A run's config.json fixes every setting that its {key} chose, so it cannot be combined "
                f"with --{key} {given[key]}. Write a config file with only the settings that you want."
            )


def module_flags(config: Config, keys: Sequence[str]) -> list[str]:
    """The flags with which a later command on a run has to name its modules again."""
    settings = dotted(msgspec.to_builtins(config))
    named = {key: str(settings.get(key)) for key in keys}
    return [word for key, name in named.items() if ":" in name for word in (flag_of(key), name)]


def _read_file(source: str | os.PathLike[str]) -> Settings:
    path = Path(source) if Path(source).exists() else bundled.presets().get(str(source))
    if path is None:
        raise InputError(f"No config file {str(source)!r}. Bundled presets: {', '.join(bundled.presets())}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML or JSON in UTF-8: {error}") from error
    if not settings:
        raise InputError(f"{path} holds no settings.")
    return _underscored(settings)


def _underscored(settings: Settings) -> Settings:
    """Accept keys spelled as their flags are."""
    renamed = {key.replace("-", "_"): value for key, value in settings.items()}
    return {key: _underscored(value) if is_section(key, value) else value for key, value in renamed.items()}

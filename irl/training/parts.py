"""From settings to the method and the agent that they name, built in or the user's own."""

import shlex
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

import msgspec

from irl.cloning.offline import NoAgent
from irl.config.fields import Settings
from irl.config.layers import Layer, changes, dotted, merge, merged
from irl.config.limits import require_within_limits
from irl.config.rows import Declared
from irl.config.schema import Config, ImitationConfig
from irl.config.sources import ConfigSource, read_layers
from irl.config.validation import plain, validate
from irl.core import credentials
from irl.core.plugins import Plugin, Plugins, require_plugins, take_plugins
from irl.errors import InputError
from irl.interfaces import Agent, Method, Part
from irl.secrets import split

P = TypeVar("P", bound=Part)


class Request(NamedTuple):
    layers: list[Layer]
    plugins: Plugins
    chosen: Settings  # the user's own settings, by dotted name

    @property
    def settings(self) -> Settings:
        return merged(self.layers)


def settings_and_plugins(
    config: ConfigSource | None, arguments: Mapping[str, Any]
) -> tuple[Settings, Plugins]:
    request = read_request(config, arguments)
    return request.settings, request.plugins


def read_request(config: ConfigSource | None, arguments: Mapping[str, Any]) -> Request:
    """A plug-in's preset and fields become settings, so that a run's files describe it without its code."""
    named, plugins = take_plugins(arguments)
    layers, chosen = read_layers(config, named)
    settings = merged(layers)
    if settings.get("ignore_unused") is True:  # it says nothing of the run, and so is not stored
        layers.append(Layer("argument", {"ignore_unused": False}))
        chosen = {}
    require_within_limits(settings, ImitationConfig)
    require_plugins(dotted(settings), plugins)
    _require_named_scheduler(config, settings, named)
    for key, base in {"method": Method, "agent": Agent}.items():
        if key not in plugins:
            continue
        plugin, kwargs = plugins[key], f"{key}_kwargs"
        # An object's own values are arguments, and so win over a file's.
        values = merge(settings.get(kwargs, {}), _changed_fields(plugin.value), named.get(kwargs) or {})
        part = _configured(base, plugin, values)
        declared = validate({"needs": part.needs, "offers": part.offers}, Declared, prefix=f"{plugin.name}.")
        source, fields = f"{key} {plugin.name}", changes(layers, {kwargs: _fields(part)})
        layers = [Layer(source, part.preset), *layers, Layer(source, fields | {"plugins": {key: declared}})]
    return Request(layers, plugins, chosen)


def _require_named_scheduler(config: ConfigSource | None, settings: Settings, named: Settings) -> None:
    """A scheduler answers in pickles, so its address is as good as code."""
    key = "workers.scheduler"
    if (
        (address := dotted(settings).get(key))
        and key not in dotted(named)
        and not isinstance(config, Mapping)
    ):
        raise InputError(
            f"{config} names the Dask scheduler {address}, which could run code here. If you trust it, "
            f"name it yourself: --{key} {shlex.quote(address)}. "
            f'To keep the envs on this machine, give --{key} "".'
        )


def method_of(config: Config, plugins: Plugins) -> Method:
    if "method" in plugins:
        return _with_secrets(Method, plugins["method"], getattr(config, "method_kwargs", {}))
    return resolve_name(config.method_row.code)()


def agent_of(config: Config, plugins: Plugins, method: Method) -> Agent:
    if isinstance(method, Agent) and (config.demo_free or not config.has_agent):
        return method
    if not config.has_agent:  # the method trains the policy itself
        return NoAgent()
    if "agent" in plugins:
        return _with_secrets(Agent, plugins["agent"], config.agent_kwargs)
    return resolve_name(config.agent_row.code)()


def _with_secrets(base: type[P], plugin: Plugin, values: Settings) -> P:
    """Those that a run's files lack come with the object, or as an env's do."""
    name = base.__name__.lower()
    public, given = split(values, name)
    own = split(_changed_fields(plugin.value), name)[1]
    secrets = credentials.secrets_for(plugin.name, public, own | given)
    credentials.remember(plugin.name, public, secrets)
    return _configured(base, plugin, credentials.filled(public, secrets))


def _configured(base: type[P], plugin: Plugin, values: Settings) -> P:
    """A new one with these values for its fields, all checked against their annotations."""
    kind = plugin.value if isinstance(plugin.value, type) else type(plugin.value)
    if not issubclass(kind, base):
        raise InputError(f"{plugin.name} is not an irl.extend.{base.__name__}, nor the name of one.")
    return validate(values, kind, prefix=f"{base.__name__.lower()}_kwargs.")


def _fields(part: Part) -> Settings:
    return plain(msgspec.structs.asdict(part))


def _changed_fields(part: object) -> Settings:
    """Those that an object was made with, where they are not its class's defaults."""
    if not isinstance(part, Part):
        return {}
    known = (field for field in msgspec.structs.fields(part) if field.default is not msgspec.NODEFAULT)
    defaults = plain({field.name: field.default for field in known})
    return {
        key: value for key, value in _fields(part).items() if key not in defaults or value != defaults[key]
    }

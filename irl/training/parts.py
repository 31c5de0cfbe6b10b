"""From settings to the method and the agent that they name, built in or the user's own."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, TypeVar

import msgspec
from torch.optim import Optimizer

from irl.config.presets import Settings
from irl.config.registry import Declared
from irl.config.resolve import ConfigSource, dotted, merge, plain, read_settings, validate
from irl.config.schema import Config
from irl.context import Context
from irl.core.plugins import Plugin, Plugins, require_plugins, take_plugins
from irl.errors import InputError
from irl.interfaces import Agent, Learner, Method, Signal, stored_reward

P = TypeVar("P", Method, Agent)


def settings_and_plugins(
    config: ConfigSource | None, arguments: Mapping[str, Any]
) -> tuple[Settings, Plugins]:
    """A plug-in's preset and fields become settings, so that a run's files describe it without its code."""
    named, plugins = take_plugins(arguments)
    settings = read_settings(config, named)
    require_plugins(dotted(settings), plugins)
    parts: dict[str, Method | Agent] = {}
    if "method" in plugins:
        parts["method"] = _configured(Method, plugins["method"], settings.get("method_kwargs", {}))
    if "agent" in plugins:
        parts["agent"] = _configured(Agent, plugins["agent"], settings.get("agent_kwargs", {}))
    for key, part in parts.items():
        declared = validate({"needs": list(part.needs), "offers": list(part.offers)}, Declared)
        settings = merge(part.preset, settings, {f"{key}_kwargs": _fields(part), "plugins": {key: declared}})
    return settings, plugins


def method_of(config: Config, plugins: Plugins) -> Method:
    if "method" in plugins:
        return _configured(Method, plugins["method"], getattr(config, "method_kwargs", {}))
    return resolve_name(config.method_row.code)()


def agent_of(config: Config, plugins: Plugins) -> Agent:
    if "agent" in plugins:
        return _configured(Agent, plugins["agent"], config.agent_kwargs)
    return resolve_name(config.agent_row.code)()


def require_sound(signal: Signal, context: Context[Any]) -> Signal:
    config = context.config
    if not isinstance(signal, Signal) or (config.has_agent and signal.reward is None):
        raise InputError(
            'A method must build a Signal with a reward, unless it offers a "policy" of its own.'
        )
    if context.expert_data and signal.reward is stored_reward and config.replay.hindsight:
        raise InputError("replay.hindsight would put the env's reward in the place of the stored one.")
    return signal


def require_saveable(learners: Sequence[Learner]) -> None:
    names = [name for learner in learners for name in learner.modules]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two learners keep modules under the name {repeated!r}. Give each its own `name`.")
    for learner in learners:
        parts = [learner, *(part for module in learner.modules.values() for part in module.modules())]
        if any(isinstance(value, Optimizer) for part in parts for value in vars(part).values()):
            raise InputError(
                f"{type(learner).__name__} has a torch.optim optimizer, which no checkpoint would hold. "
                "Use irl.extend.Adam."
            )


def _configured(base: type[P], plugin: Plugin, changes: Settings) -> P:
    """A copy with these values for its fields, all checked against their annotations."""
    is_class = isinstance(plugin.value, type)
    if not issubclass(kind := plugin.value if is_class else type(plugin.value), base):
        raise InputError(f"{plugin.name} is not an irl.extend.{base.__name__}, nor the name of one.")
    values = ({} if is_class else _fields(plugin.value)) | changes
    return validate(values, kind, prefix=f"{base.__name__.lower()}_kwargs.")


def _fields(part: Method | Agent) -> Settings:
    return plain(msgspec.structs.asdict(part))

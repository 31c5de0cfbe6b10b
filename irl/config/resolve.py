"""From what the user said to a full configuration: defaults, then presets, then a file, then arguments."""

import json
import math
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types
from msgspec.structs import replace

from irl import bundled
from irl.config import presets, registry
from irl.config.batches import env_conflicts, for_batch, style_conflicts, usual_batch
from irl.config.conflicts import (
    agent_conflicts,
    discriminator_conflicts,
    imitation_conflicts,
    network_conflicts,
)
from irl.config.fields import OWN, members
from irl.config.layers import KWARGS_KEYS, dotted, flag_of, is_section, merge
from irl.config.limits import require_within_limits
from irl.config.presets import Settings
from irl.config.refusing import require_used
from irl.config.schema import Config, FitConfig, ImitationConfig, StandaloneConfig
from irl.config.traits import Traits
from irl.config.warmups import for_short_run
from irl.errors import InputError, suggest
from irl.upgrade import upgraded

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
S = TypeVar("S", bound=msgspec.Struct)
C = TypeVar("C", bound=Config)

# Keys of a run's config.json that describe the run and set nothing.
RECORD_KEYS = ("format", "format_version", "versions", "task")
REWARD_KEYS = ("discriminator.reward", "discriminator.network")  # the functions that a saved reward needs
DISCRIMINATOR_KEYS = ("discriminator.loss", *REWARD_KEYS)
# Settings that may name a module, which is imported only when the user, and not a file, names it.
PLUGIN_KEYS = ("method", "agent", *DISCRIMINATOR_KEYS)
IMPORTING = ("env", "test_env", "expert", "reward", *PLUGIN_KEYS)


def read_settings(source: ConfigSource | None, arguments: Mapping[str, Any] | None = None) -> Settings:
    """The settings in a TOML or JSON file, a bundled preset or a mapping, with arguments laid over them."""
    return read_and_chosen(source, arguments or {})[0]


def read_and_chosen(source: ConfigSource | None, arguments: Mapping[str, Any]) -> tuple[Settings, Settings]:
    """Those settings, and by dotted name the ones that the user chose for this run, which it has to use.

    A run's config.json lists every setting, and a bundled preset serves any run, so they choose none.
    """
    if source is None or isinstance(source, Mapping):
        saved, is_bundled = dict(source or {}), False
    else:
        saved, is_bundled = _read_file(source), not Path(source).exists()
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in ("method", "agent", "paper"):
        if "format_version" in saved and given.get(key, saved.get(key)) != saved.get(key):
            raise InputError(
                f"A run's config.json fixes every setting that its {key} chose, so it cannot be combined "
                f"with --{key} {given[key]}. Write a config file with only the settings that you want."
            )
    own = {key: value for key, value in upgraded(saved).items() if key not in RECORD_KEYS}
    if "format_version" in saved and given.get("single_env") and not saved.get("single_env"):
        own.pop("random_actions", None)  # what a simulator could be sent says nothing of a device
    chosen = dotted(given if is_bundled or "format_version" in saved else merge(own, given))
    return merge(own, given), chosen


def plain(settings: Settings) -> Settings:
    """As JSON can hold them."""
    return msgspec.to_builtins(_paths_as_text(settings), enc_hook=_plain)


def validate(settings: Settings, schema: type[S], prefix: str = "") -> S:
    """Apply settings to the schema's defaults, naming any key or value that does not belong."""
    _check_names(settings, _type_info(schema), prefix)
    if schema is ImitationConfig:
        settings = settings | _in_stored_form(settings)
    try:
        return msgspec.convert(_whole_as_int(plain(settings)), schema)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad setting: {str(error).replace('$.', prefix)}.") from error


def resolve_expert(settings: Settings, task: Traits) -> Config:
    asked = _with_agent_chosen(validate(settings, Config), task)
    layers = [
        asked.agent_row.preset,
        presets.EXPERT,
        asked.agent_row.on_rewards,
        presets.IMAGES if task.images else {},
        presets.FAMILY if task.tasks > 1 else {},
    ]
    if asked.paper:
        layers = registry.paper_layers(asked)
    config = _over_presets(settings, [presets.UNCLONED, *layers], asked, task)
    _refuse(
        chain(network_conflicts(config, task), agent_conflicts(config, task), env_conflicts(config, task))
    )
    return _with_eval_period(_with_envs_for(task, config), task)


def resolve_imitation(settings: Settings, task: Traits) -> ImitationConfig:
    by_task = registry.task_defaults(validate(settings, ImitationConfig), task)
    settings = merge(by_task, settings)
    asked = _with_agent_chosen(validate(settings, ImitationConfig), task)
    if asked.counts_updates:  # there is no warm start, and bc's budget may go by either name
        cloning_steps = asked.validation.share is not None and settings.get("cloning", {}).get("steps")
        settings = merge(
            {"steps": cloning_steps} if cloning_steps else {}, settings, {"cloning": {"steps": 0}}
        )
    layers = [
        registry.method_base(asked),
        asked.agent_row.preset,
        asked.agent_row.on_demos,
        {} if task.has_actions and not asked.reads_motion else presets.WITHOUT_ACTIONS,
        asked.method_row.preset,
        presets.IMITATING_IMAGES if task.images else {},
        presets.FAMILY if task.tasks > 1 else {},
        presets.NO_CLONING if asked.policy.memory else {},
    ]
    if asked.paper:
        layers = registry.paper_layers(asked)
    if asked.paper or not validate(merge(*layers, settings), ImitationConfig).cloning.steps:
        layers.insert(0, presets.UNCLONED)
    config = _over_presets(settings, layers, asked, task)
    _refuse(chain(style_conflicts(config, task), env_conflicts(config, task)))
    _refuse(chain(network_conflicts(config, task), imitation_conflicts(config, task)))
    if config.offline and not config.counts_updates:
        config = replace(config, steps=0)
    return _with_eval_period(_with_envs_for(task, config), task)


def with_agent(config: Config, agent: str, task: Traits) -> Config:
    """A run's settings for another agent, which brings its own budget, kind of policy and replay."""
    if agent == config.agent:
        return config
    settings = msgspec.to_builtins(config) | {"agent": agent, "agent_kwargs": {}, "paper": False}
    row = validate(settings, type(config)).agent_row
    own = ("policy", "averaging", "steps", *([] if "replay" in row.offers else ["replay"]))
    shared = {key: value for key, value in settings.items() if key not in own}
    kept = ("frames", "action_repeat", "trunk", "experts", "task_heads")
    shared["policy"] = {name: getattr(config.policy, name) for name in kept}
    changed = validate(merge(presets.UNCLONED, row.preset, shared), type(config))
    _refuse(agent_conflicts(changed, task))
    return _with_envs_for(task, changed)


def resolve_fit(settings: Settings) -> FitConfig:
    require_within_limits(settings, FitConfig)
    preset = registry.METHODS[validate(settings, FitConfig).method].preset
    method = {"discriminator": preset.get("discriminator", {})}
    config = validate(merge(presets.PLAIN_DISCRIMINATOR, method, presets.POINT_SETS, settings), FitConfig)
    if config.discriminator.inputs != "state" or config.discriminator.shaped:
        raise InputError(
            "Points have no actions or successors, so the discriminator takes states alone, unshaped."
        )
    _refuse(discriminator_conflicts(config.discriminator))
    require_used(dotted(settings), config)
    return config


def resolve_standalone(settings: Settings, has_actions: bool) -> StandaloneConfig:
    require_within_limits(settings, StandaloneConfig)
    layers = {} if has_actions else presets.WITHOUT_ACTIONS, registry.METHODS[settings["method"]].preset
    preset = {"discriminator": merge(*layers).get("discriminator", {})}
    config = validate(merge(presets.PLAIN_DISCRIMINATOR, preset, settings), StandaloneConfig)
    if not has_actions and (config.discriminator.shaped or config.discriminator.inputs == "state-action"):
        raise InputError("The demos hold no actions, which AIRL and a state-action discriminator need.")
    _refuse(discriminator_conflicts(config.discriminator))
    require_used(dotted(settings), config)
    return config


def module_flags(config: Config, keys: Sequence[str]) -> list[str]:
    """The flags with which a later command on a run has to name its modules again."""
    settings = dotted(msgspec.to_builtins(config))
    named = {key: str(settings.get(key)) for key in keys}
    return [word for key, name in named.items() if ":" in name for word in (flag_of(key), name)]


def choices(info: types.Type) -> tuple[str, ...]:
    """Empty for a setting that is not a choice."""
    if isinstance(info, types.Metadata) and info.extra and "choices" in info.extra:
        return info.extra["choices"]
    return getattr(members(info)[0], "values", ())


@cache
def _type_info(schema: type) -> types.Type:
    return types.type_info(schema)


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


def _with_agent_chosen(asked: C, task: Traits) -> C:
    return replace(asked, agent=asked.agent or registry.default_agent(asked, task))


def _refuse(conflicts: Iterator[str]) -> None:
    if conflict := next(conflicts, None):
        raise InputError(conflict)


def _over_presets(settings: Settings, layers: list[Settings], asked: C, task: Traits) -> C:
    chosen, schema = {"agent": asked.agent}, type(asked)
    layers = [*layers, presets.SEVERAL_AGENTS] if task.agents else layers
    if task.vector or task.n_envs:
        layers = [*layers, _for_envs(validate(merge(*layers, chosen), schema), asked, task, settings)]
    layers = [*layers, for_short_run(validate(merge(*layers, settings, chosen), schema))]
    return validate(merge(*layers, settings, chosen), schema)


def _for_envs(base: Config, asked: Config, task: Traits, settings: Settings) -> Settings:
    """The layer for a vector env or a single instance."""
    device = {"device": task.device} if task.device else {}
    if not (asked.has_agent and asked.agent in registry.AGENTS and hasattr(base.agent_settings, "n_envs")):
        return device
    agent = str(asked.agent)
    n_envs = task.n_envs or (asked.n_envs if "n_envs" in settings.get(agent, {}) else usual_batch(base))
    return merge(device, {agent: {"n_envs": n_envs}}, {} if asked.paper else for_batch(base, n_envs))


def _with_envs_for(task: Traits, config: C) -> C:
    """A vector env says how many it has. Each task of a family gets equally many, and at least one."""
    if not hasattr(agent := config.agent_settings, "n_envs"):
        return config
    if config.agent not in registry.AGENTS:
        count = {"n_envs": task.n_envs} if task.n_envs else {}
        return replace(config, agent_kwargs=config.agent_kwargs | count)
    n_envs = task.n_envs or math.ceil(agent.n_envs / task.tasks) * task.tasks
    return replace(config, **{str(config.agent): replace(agent, n_envs=n_envs)})


def _with_eval_period(config: C, task: Traits) -> C:
    usual = max(config.steps // 10, 1 if config.offline else task.least_eval_period)
    return replace(config, eval=replace(config.eval, every=config.eval.every or usual))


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


def _underscored(settings: Settings) -> Settings:
    """Accept keys spelled as their flags are."""
    renamed = {key.replace("-", "_"): value for key, value in settings.items()}
    return {key: _underscored(value) if is_section(key, value) else value for key, value in renamed.items()}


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

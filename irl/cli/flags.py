"""Turns the settings' schema into flags, and the flags that were given back into settings."""

import argparse
import json
from collections.abc import Callable, Collection
from typing import Any

from msgspec import NODEFAULT
from msgspec import inspect as types

from irl.config.fields import Section, Settings, members
from irl.config.layers import dotted, flag_of, merge
from irl.config.limits import limit_of, require_within
from irl.config.more import MORE_AGENTS, MORE_METHODS
from irl.config.schema import ImitationConfig
from irl.config.validation import choices

# Choices, sections and settings that only --help-more shows.
MORE = {*MORE_AGENTS, *MORE_METHODS}
MORE |= {"ppo.variance_critic", "start.encoder", "encoder.pretrained", "policy.agents"}


def number(text: str) -> int | float:
    """Whether it must be whole is for the schema to say, which lets 1e6 be a count."""
    return int(text) if text.isdecimal() else float(text)


class _OneOrList(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values)


class _Limited(argparse.Action):
    """Refuses a size past its limit, the `const`, without waiting for torch's import."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        require_within(self.dest, values, self.const)
        setattr(namespace, self.dest, values)


class MoreHelp(argparse.Action):
    """Shows the settings that the usual help leaves out."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        choices = f"[--agent {'|'.join(MORE_AGENTS)}] [--method {'|'.join(MORE_METHODS)}]"
        other = argparse.ArgumentParser(usage=f"{parser.prog} {choices} [options]", add_help=False)
        add_settings(other, ImitationConfig, more=True)
        other.print_help()
        parser.exit()


SEVERAL: dict[str, Any] = {"nargs": "+", "action": _OneOrList}

_PARSERS: dict[type, tuple[Callable[[str], Any], str]] = {
    types.IntType: (number, "N"),
    types.FloatType: (number, "X"),
    types.StrType: (str, "TEXT"),
}


def add_settings(
    parser: argparse.ArgumentParser,
    schema: type[Section],
    *usual: Settings,
    more: bool = False,
    unused: Collection[str] = (),
) -> None:
    """A flag for each setting. One that is not given stays absent, so that presets and files can fill it.

    The help shows the defaults under the `usual` presets. With `more`, it lists only what is in `MORE`.
    It leaves out the `unused`, which the command refuses with its reason.
    """
    defaults = dotted(merge(*usual))
    info = types.type_info(schema)
    assert isinstance(info, types.StructType)
    for field in info.fields:
        kind = members(field.type)[0]
        if isinstance(kind, types.StructType):
            add_section(parser, field.name, kind.cls, defaults, more, unused)
        elif isinstance(field.type, types.Metadata):
            _add_flag(parser, field.name, field, defaults, _is_shown(field.name, more))


def add_section(
    parser: argparse.ArgumentParser,
    name: str,
    schema: type[Any],
    defaults: Settings | None = None,
    more: bool = False,
    unused: Collection[str] = (),
) -> None:
    info = types.type_info(schema)
    assert isinstance(info, types.StructType)
    group = parser.add_argument_group(f"{name} settings")
    for field in info.fields:
        key = f"{name}.{field.name}"
        if isinstance(field.type, types.Metadata):
            _add_flag(group, key, field, defaults or {}, _is_shown(key, more) and key not in unused)


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        # The text is not repeated, since it may hold a secret.
        raise argparse.ArgumentTypeError("""expected a JSON object such as '{"g": 9.8}', quotes included""")
    return value


def _is_shown(name: str, more: bool) -> bool:
    is_rare = name in MORE or name.partition(".")[0] in MORE
    return is_rare == more


def _add_flag(parser: Any, name: str, field: types.Field, defaults: Settings, is_shown: bool) -> None:
    assert isinstance(field.type, types.Metadata) and field.type.extra_json_schema
    description = field.type.extra_json_schema["description"]
    if limit := limit_of(field.type):
        description += f" (at most {limit:,})"
    if (default := defaults.get(name, field.default)) not in (None, (), NODEFAULT):
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        description += f" [{str(shown).lower()}]"
    if not is_shown:
        description = argparse.SUPPRESS
    known = [choice for choice in choices(field.type) if choice not in MORE]
    options = {"metavar": "|".join(known)} if known else _value_options(members(field.type)[0])
    if (field.type.extra or {}).get("several"):
        options = SEVERAL | {"metavar": field.name.upper()}
    if limit:
        options |= {"action": _Limited, "const": limit}
    parser.add_argument(flag_of(name), dest=name, help=description, **options)


def _value_options(kind: types.Type) -> dict[str, Any]:
    match kind:
        case types.BoolType():
            return {"type": _boolean, "nargs": "?", "const": True, "metavar": "true|false"}
        case types.VarTupleType(item_type=types.StrType()):
            return {"nargs": "+", "metavar": "NAME"}
        case types.VarTupleType(item_type=types.UnionType()):
            return {"nargs": "+", "metavar": "TERM"}
        case types.VarTupleType(item_type=types.FloatType()):
            return {"type": float, "nargs": "+", "metavar": "X"}
        case types.VarTupleType():
            return {"type": int, "nargs": "*", "metavar": "N"}
        case types.DictType():
            return {"type": json_object, "metavar": "JSON"}
    parse, metavar = _PARSERS[type(kind)]
    return {"type": parse, "metavar": metavar}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"

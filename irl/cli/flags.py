"""Turns the settings' schema into flags, and the flags that were given back into settings."""

import argparse
import json
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from msgspec import NODEFAULT
from msgspec import inspect as types

from irl.config import default
from irl.config.fields import Section, Settings, members
from irl.config.layers import dotted, flag_of, merge
from irl.config.limits import limit_of, require_within
from irl.config.more import MORE_AGENTS, MORE_METHODS
from irl.config.schema import Config, ImitationConfig
from irl.config.validation import choices

MORE = (*MORE_AGENTS, *MORE_METHODS)  # the choices and sections that only --help-more shows
FIRST = ("demos", "env", "method", "agent", "steps", "seed")  # in the help
LONGEST_METAVAR = 60  # longer lists of choices go into the help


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


class _Help(argparse.Action):
    """Shows the flags outside the sections, or the sections that are named. `const` holds the defaults."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        names, usage = values, f"{parser.prog} [options]"
        if option_string == "--help-more":
            names = MORE
            usage += f" [--agent {'|'.join(MORE_AGENTS)}] [--method {'|'.join(MORE_METHODS)}]"
        if names:
            parser = argparse.ArgumentParser(usage=usage, add_help=False)
        for name in names:
            add_section(parser, name, _sections(ImitationConfig)[name], self.const)
        parser.print_help()
        parser.exit()


SEVERAL: dict[str, Any] = {"nargs": "+", "action": _OneOrList}

_PARSERS: dict[type, tuple[Callable[[str], Any], str]] = {
    types.IntType: (number, "N"),
    types.FloatType: (number, "X"),
    types.StrType: (str, "TEXT"),
}


def add_settings(
    parser: argparse.ArgumentParser, schema: type[Section], *usual: Settings, hidden: Collection[str] = ()
) -> None:
    """A flag for each setting. One that is not given stays absent, so that presets and files can fill it.

    The help shows the defaults under the `usual` presets, and leaves out the `hidden` settings and sections.
    """
    defaults, sections = dotted(merge(*usual)), _sections(schema)
    for field in sorted(_fields(schema), key=lambda field: field.name not in FIRST):
        if field.name in sections:
            add_section(parser, field.name, sections[field.name], defaults, hidden)
        else:
            _add_flag(parser, field.name, field, defaults, field.name not in hidden)


def add_run_settings(
    parser: argparse.ArgumentParser, schema: type[Config], *usual: Settings, hidden: Collection[str] = ()
) -> None:
    """A run has hundreds, so its help names the sections, and shows one when it is asked to."""
    sections, defaults = _sections(schema), dotted(merge(*usual))
    shows: dict[str, Any] = {"action": _Help, "const": defaults}
    known = {"choices": list(dict.fromkeys([*sections, *MORE])), "metavar": "SECTION"}
    parser.add_argument("-h", "--help", nargs="*", help="show this, or a section", **shows | known)
    parser.add_argument("--help-more", nargs=0, help="show the sections of the rarer algorithms", **shows)
    add_settings(parser, schema, *usual, hidden=[*sections, *hidden])
    core = [name for name, section in sections.items() if section.__module__ == default.__name__]
    others = [name for name in sections if name not in (*core, *MORE)]
    parser.epilog = (
        f"The default algorithm's sections are {', '.join(core)}. The others are {', '.join(others)}. "
        "Each has flags such as --sac.lr. Brackets hold the defaults, and a BOOL is true or false."
    )


def add_section(
    parser: argparse.ArgumentParser,
    name: str,
    schema: type,
    defaults: Settings | None = None,
    hidden: Collection[str] = (),
) -> None:
    group = parser if name in hidden else parser.add_argument_group(f"{name} settings")
    for field in _fields(schema):
        key = f"{name}.{field.name}"
        _add_flag(group, key, field, defaults or {}, name not in hidden and key not in hidden)


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        # The text is not repeated, since it may hold a secret.
        raise argparse.ArgumentTypeError("""expected a JSON object such as '{"g": 9.8}', quotes included""")
    return value


@cache
def _fields(schema: type) -> tuple[types.Field, ...]:
    info = types.type_info(schema)
    assert isinstance(info, types.StructType)
    return info.fields


def _sections(schema: type) -> dict[str, type]:
    return {
        field.name: field.type.cls for field in _fields(schema) if isinstance(field.type, types.StructType)
    }


def _add_flag(parser: Any, name: str, field: types.Field, defaults: Settings, is_shown: bool) -> None:
    if not (isinstance(field.type, types.Metadata) and field.type.extra_json_schema):
        return  # irl sets it, and so it has no description
    description = field.type.extra_json_schema["description"]
    known = [choice for choice in choices(field.type) if choice not in MORE]
    if not known:
        options = _value_options(members(field.type)[0])
    elif len("|".join(known)) <= LONGEST_METAVAR:
        options = {"metavar": "|".join(known)}
    else:
        options = {"metavar": "NAME"}
        description += f". One of {', '.join(known)}"
    limit = limit_of(field.type)
    if limit:
        description += f" (at most {limit:,})"
    usual = defaults.get(name, field.default)
    if usual not in (None, (), NODEFAULT):
        shown = " ".join(map(str, usual)) if isinstance(usual, tuple) else usual
        description += f" [{str(shown).lower()}]"
    if (field.type.extra or {}).get("several"):
        options = SEVERAL | {"metavar": field.name.upper()}
    if limit:
        options |= {"action": _Limited, "const": limit}
    parser.add_argument(
        flag_of(name), dest=name, help=description if is_shown else argparse.SUPPRESS, **options
    )


def _value_options(kind: types.Type) -> dict[str, Any]:
    match kind:
        case types.BoolType():
            return {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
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

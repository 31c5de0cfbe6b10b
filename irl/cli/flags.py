"""Turns the settings' schema into flags, and the flags that were given back into settings."""

import argparse
import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec import NODEFAULT
from msgspec import inspect as types

from irl.config.fields import Section, Settings, choices, fields_of, members, noted
from irl.config.layers import dotted, flag_of, merge
from irl.config.limits import require_within
from irl.config.more import MORE_AGENTS, MORE_METHODS
from irl.config.schema import Config, ImitationConfig

MORE = (*MORE_AGENTS, *MORE_METHODS)  # the choices and sections that only --help-more shows
CORE = ("policy", "cloning", "discriminator", "sac")  # the sections of the default algorithm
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
    """Shows the flags outside the sections, or the sections that are named, under the presets in `const`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        names, usage = values, f"{parser.prog} [options]"
        if option_string == "--help-more":
            names = MORE
            usage += f" [--agent {'|'.join(MORE_AGENTS)}] [--method {'|'.join(MORE_METHODS)}]"
        if names:
            parser = argparse.ArgumentParser(usage=usage, add_help=False)
            add_settings(parser, ImitationConfig, *self.const, only=names)
        parser.print_help()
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
    only: Collection[str] = (),
    hidden: Collection[str] = (),
) -> None:
    """A flag for each setting, or for those of `only` some sections.

    One that is not given stays absent, so that presets and files can fill it. The help shows the defaults
    under the `usual` presets, and leaves out the `hidden` settings and sections.
    """
    defaults, fields = dotted(merge(*usual)), fields_of(schema)
    groups: dict[str, Any] = {"": parser}
    for name in dict.fromkeys([*(name for name in FIRST if name in fields), *fields]):
        section, field = name.rpartition(".")[0], fields[name]
        if (only and section not in only) or not noted(field.type, "description"):
            continue
        if section not in groups:
            groups[section] = parser.add_argument_group(None if section in hidden else f"{section} settings")
        options = _options(field, defaults.get(name, field.default))
        if name in hidden or section in hidden:
            options["help"] = argparse.SUPPRESS
        groups[section].add_argument(flag_of(name), dest=name, **options)


def add_run_settings(parser: argparse.ArgumentParser, schema: type[Config], *usual: Settings) -> None:
    """A run has hundreds, so its help names the sections, and shows one when it is asked to."""
    sections = list(dict.fromkeys(name.partition(".")[0] for name in fields_of(schema) if "." in name))
    core = [name for name in CORE if name in sections]
    others = [name for name in sections if name not in (*CORE, *MORE)]
    add = partial(parser.add_argument, action=_Help, const=usual)
    add("-h", "--help", nargs="*", choices=[*core, *others, *MORE], metavar="SECTION", help="show a section")
    add("--help-more", nargs=0, help="show the sections of the rarer algorithms")
    for_experts = ["reward"] if schema is ImitationConfig else []
    add_settings(parser, schema, *usual, hidden=[*sections, *for_experts])
    parser.epilog = (
        f"The default algorithm's sections are {', '.join(core)}. The others are {', '.join(others)}. "
        "Each has flags such as --sac.lr. Brackets hold the defaults, and a BOOL is true or false."
    )


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        # The text is not repeated, since it may hold a secret.
        raise argparse.ArgumentTypeError("""expected a JSON object such as '{"g": 9.8}', quotes included""")
    return value


def _options(field: types.Field, default: Any) -> dict[str, Any]:
    description, limit = noted(field.type, "description"), noted(field.type, "limit")
    known = [choice for choice in choices(field.type) if choice not in MORE]
    if noted(field.type, "several"):
        options = SEVERAL | {"metavar": field.name.upper()}
    elif not known:
        options = _value_options(members(field.type)[0])
    elif len("|".join(known)) <= LONGEST_METAVAR:
        options = {"metavar": "|".join(known)}
    else:
        options = {"metavar": "NAME"}
        description += f". One of {', '.join(known)}"
    if limit:
        options |= {"action": _Limited, "const": limit}
        description += f" (at most {limit:,})"
    if default not in (None, (), NODEFAULT):
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        description += f" [{str(shown).lower()}]"
    return options | {"help": description}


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

"""Writes irl/keywords.py from the schema: `python -m tests.support.keywords`."""

import json
import textwrap
from pathlib import Path

from msgspec import inspect as types

from irl.config.fields import OWN, members
from irl.config.more import PretrainConfig
from irl.config.reading import ReadConfig
from irl.config.registry import AGENTS, METHODS
from irl.config.schema import Config, FitConfig, ImitationConfig, StandaloneConfig

FILE = Path(__file__).parents[2] / "irl" / "keywords.py"
WIDTH = 110
HEADER = '''\
"""The settings as keywords, for editors and type checkers. A section is checked by its keys.

`python -m tests.support.keywords` writes this file from the schema in `config/`.
"""
# fmt: off

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from irl.interfaces import Agent, Method
'''
# The functions list these in their own signatures, since they take more than a file of settings can hold.
ARGUMENTS = {"demos", "env", "test_env", "expert", "reward", "base"}
NO_FLAG = {"plugins"}
# Types that have a name, since several functions take them.
NAMED = {
    "method": '"MethodName | Method | type[Method]"',
    "agent": '"AgentName | Agent | type[Agent] | None"',
    "read": "ReadSettings",
    "discriminator": "DiscriminatorSettings",
    "workers": "WorkersSettings",
}
PLAIN = {
    types.IntType: "int",
    types.FloatType: "float",
    types.BoolType: "bool",
    types.StrType: "str",
    types.NoneType: "None",
    types.DictType: "Mapping[str, Any]",
}


def fields(schema: type) -> dict[str, types.Type]:
    return {field.name: field.type for field in types.type_info(schema).fields}


def literal(values) -> str:
    return f"Literal[{', '.join(map(json.dumps, values))}]"


def annotation(info: types.Type) -> str:
    if isinstance(info, types.Metadata) and "choices" in (info.extra or {}):
        return literal(info.extra["choices"])
    if members(info) != (info,):
        return " | ".join(map(annotation, members(info)))
    if isinstance(info, types.StructType):
        return f"Mapping[{literal(field.name for field in info.fields)}, Any]"
    if isinstance(info, types.LiteralType):
        return literal(info.values)
    if isinstance(info, types.VarTupleType):
        return f"Iterable[{annotation(info.item_type)}]"
    return PLAIN[type(info)]


def keyword(name: str, info: types.Type) -> str:
    choices = (getattr(info, "extra", None) or {}).get("choices", [OWN])
    return f"    {name}: {NAMED[name] if name in NAMED and OWN in choices else annotation(info)}"


def typed_dict(name: str, base: str, schema: type, without=()) -> list[str]:
    own = [keyword(key, info) for key, info in fields(schema).items() if key not in without]
    return ["", "", f"class {name}({base}, total=False):", *own]


def source() -> str:
    imitation = fields(ImitationConfig)
    lines = [
        f"MethodName = {literal(METHODS)}",
        f"AgentName = {literal(AGENTS)}",
        f"StandaloneMethod = {annotation(fields(StandaloneConfig)['method'])}",
        f"DiscriminatorSettings = {annotation(imitation['discriminator'])}",
        f"WorkersSettings = {annotation(imitation['workers'])}",
        *typed_dict("ReadSettings", "TypedDict", ReadConfig),
        *typed_dict("ExpertSettings", "TypedDict", Config, ARGUMENTS | NO_FLAG),
        *typed_dict("TrainSettings", "ExpertSettings", ImitationConfig, ARGUMENTS | {*fields(Config)}),
        *typed_dict("FitSettings", "TypedDict", FitConfig),
        *typed_dict("AdversarialSettings", "TypedDict", StandaloneConfig, {"method"}),
        *typed_dict("PretrainSettings", "TypedDict", PretrainConfig),
    ]
    wrapped = (textwrap.fill(line, WIDTH, subsequent_indent=" " * 8) for line in lines)
    return "\n".join([HEADER, *wrapped, ""])


if __name__ == "__main__":
    FILE.write_text(source())

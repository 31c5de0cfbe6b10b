"""What settings are made of: bounded numbers, help texts and sections."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec import inspect as types

Settings = dict[str, Any]  # as plain data, with a dict for each section

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Weight = Annotated[float, Meta(ge=0, le=1e30)]
Signed = Annotated[float, Meta(ge=-1e30, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Discount = Annotated[float, Meta(ge=0, lt=1)]
Recency = Annotated[float, Meta(ge=1, le=100)]
Logit = Annotated[float, Meta(gt=0, le=1e3)]
Activation = Literal["relu", "tanh", "silu"]
Schedule = Literal["constant", "linear", "inverse", "step"]


def doc(text: str) -> Meta:
    return Meta(extra={"description": text})


def at_most(limit: int) -> Meta:
    """A size's limit, which help shows. It is no constraint of the type, since stored files may pass it."""
    return Meta(extra={"limit": limit})


BatchSize = Annotated[Count, at_most(1_000_000)]
Width = Annotated[Count, at_most(16_384)]
Widths = Annotated[tuple[Count, ...], at_most(16_384)]
Members = Annotated[Count, at_most(256)]  # networks side by side
Span = Annotated[Count, at_most(1000)]  # steps or passes that one update or action takes in turn
EnvCount = Annotated[Count, at_most(131_072)]
Ratio = Annotated[Positive, at_most(1000)]  # updates for each env step
Threads = Annotated[Count, at_most(1024)]

OWN = "module:attr"  # among a setting's choices, it stands for any object of the user's own
SEVERAL = Meta(extra={"several": True})  # a text that may be given as a list, which commas then join


def one_of(names: Iterable[str], *more: str) -> Meta:
    """For a string whose choices are kept elsewhere."""
    return Meta(extra={"choices": (*names, *more)})


def members(info: types.Type) -> tuple[types.Type, ...]:
    """The alternatives of a setting's type, without its annotations."""
    if isinstance(info, types.Metadata):
        return members(info.type)
    return info.types if isinstance(info, types.UnionType) else (info,)


@cache
def fields_of(schema: type) -> dict[str, types.Field]:
    """Each setting, by its dotted name."""
    info = types.type_info(schema)
    assert isinstance(info, types.StructType)
    found: dict[str, types.Field] = {}
    for field in info.fields:
        if isinstance(field.type, types.StructType):
            found |= {f"{field.name}.{own.name}": own for own in field.type.fields}
        else:
            found[field.name] = field
    return found


def noted(info: types.Type, key: str) -> Any:
    """What a setting's annotations say of its description, limit, choices or being several, or else None."""
    if not isinstance(info, types.Metadata):
        return None
    return (info.extra or {}).get(key)


def choices(info: types.Type) -> tuple[str, ...]:
    """Empty for a setting that is not a choice."""
    return noted(info, "choices") or getattr(members(info)[0], "values", ())


SCHEDULE = doc("linear ends at 0; inverse is 1/2 at 50k steps and 1/3 at 100k; step halves every 100k")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings, in which a mistyped key is an error."""

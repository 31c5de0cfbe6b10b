"""The features and constants that a user gives, in Python or in a TOML file."""

import math
import os
import tomllib
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from irl.errors import InputError
from irl.io.files import PathLike
from irl.rewards.features import Feature

MOST_PARAMETERS = 64
MOST_BYTES = 1_000_000


def read_definitions(
    features: Mapping[str, Feature] | PathLike, constants: Mapping[str, float] | None
) -> tuple[dict[str, Feature], dict[str, float]]:
    """`constants` take the place of a file's own of the same name."""
    given: Mapping[str, Any] = {}
    if isinstance(features, str | os.PathLike):
        features, given = _read_file(Path(features))
    if not isinstance(features, Mapping) or not isinstance(constants, Mapping | None):
        raise InputError("features and constants must each be a dict by name, as in {'effort': '-pedal**2'}.")
    given = {**given, **(constants or {})}
    if not features:
        raise InputError('There are no features. Give at least one, as in: effort = "-pedal**2"')
    if len(features) + len(given) > MOST_PARAMETERS:
        raise InputError(f"There can be at most {MOST_PARAMETERS} features and constants together.")
    for name, feature in features.items():
        if not (isinstance(name, str) and (isinstance(feature, str) or callable(feature))):
            raise InputError(
                f"The feature {name!r} must be a formula in quotes or a function, not {feature!r}."
            )
    for name, value in given.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"The constant {name!r} must be a number to start from, not {value!r}.")
        if name in features:
            raise InputError(f"{name!r} names both a feature and a constant. Rename one of them.")
    return dict(features), {name: float(value) for name, value in given.items()}


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its tables are [features] and [constants]. Outside them, text is a feature and a number a constant."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it has over {MOST_BYTES} bytes")
        loose = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the features in {path} as TOML in UTF-8: {error}") from error
    tables = {name: loose.pop(name) for name in [*loose] if isinstance(loose[name], dict)}
    features, constants = tables.pop("features", {}), tables.pop("constants", {})
    if tables:
        raise InputError(
            f"{path} has the table [{next(iter(tables))}]. It may have [features] and [constants]."
        )
    for name, value in loose.items():
        own = features if isinstance(value, str) else constants
        if name in own:
            raise InputError(f"{path} defines {name!r} twice.")
        own[name] = value
    return features, constants

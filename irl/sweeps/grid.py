"""A sweep file, expanded into named runs."""

import hashlib
import json
import re
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from irl.config.fields import Settings
from irl.config.layers import KWARGS_KEYS, dotted, merge, nested
from irl.config.schema import Config, ImitationConfig
from irl.config.sources import read_settings
from irl.config.validation import validate
from irl.demos.families import per_task_sources
from irl.demos.loading import locate
from irl.demos.points import names_shape
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.naming import name_of
from irl.secrets import hidden_settings, split_settings
from irl.sweeps.job import Point

MAX_NAME_LENGTH = 120


def read_grid(file: PathLike) -> list[Point]:
    """Every case crossed with every combination of the grid, over the file's other settings."""
    common = read_settings(file)
    axes = _axes(common.pop("grid", {}))
    points = []
    for case_name, case in _cases(common.pop("case", None)):
        for values in product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            labels = [case_name, *(_choice(key, value, axes[key]) for key, value in chosen.items())]
            name = ",".join(filter(None, labels)) or "run"
            points.append(_point(name, case_name, _with_choices(merge(common, case), chosen)))
    return _with_distinct_names(points)


def without_digest(name: str) -> str | None:
    """What comes before the digest in a run's name, if it has one."""
    match = re.fullmatch(r"(.+)-[0-9a-f]{8}", name)
    return match[1] if match else None


def _axes(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, dict):
        raise InputError("`grid` must be a table of lists, such as seed = [0, 1, 2].")
    kwargs = {key: grid.pop(key) for key in KWARGS_KEYS if isinstance(grid.get(key), dict)}
    axes = dotted(grid) | {f"{key}.{name}": values for key in kwargs for name, values in kwargs[key].items()}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{key} must be a list of values to try, not {values!r}.")
    return axes


def _with_choices(settings: Settings, chosen: dict[str, Any]) -> Settings:
    """An axis over one of the env's kwargs leaves the others as they are."""
    for axis, value in chosen.items():
        key, _, name = axis.partition(".")
        if key in KWARGS_KEYS and name:
            change = {key: settings.get(key, {}) | {name: value}}
        else:
            change = nested({axis: value})
        settings = merge(settings, change)
    return settings


def _cases(cases: Any) -> list[tuple[str, Settings]]:
    if cases is None:
        return [("", {})]
    if not (isinstance(cases, list) and cases and all(isinstance(c, dict) and "name" in c for c in cases)):
        raise InputError("Each case must be a [[case]] table with a name.")
    return [
        (str(case["name"]), {key: value for key, value in case.items() if key != "name"}) for case in cases
    ]


def _point(name: str, case: str, settings: Settings) -> Point:
    command = settings.pop("command", "train")
    if command not in ("train", "expert"):
        raise InputError(f"Unknown command {command!r} in the sweep. Choose from: train, expert.")
    try:
        validate(settings, ImitationConfig if command == "train" else Config)
    except InputError as error:
        raise InputError(f"In the run {name}: {error}") from error
    if settings.get("demos") and not names_shape(settings["demos"]):  # a worker may start in another folder
        files = per_task_sources(settings["demos"]) or [settings["demos"]]
        settings["demos"] = ",".join(str(locate(Path(file).expanduser()).resolve()) for file in files)
    settings |= {key: name_of(settings[key]) for key in ("reward", "base") if settings.get(key)}
    if start := settings.get("start"):
        models = {part: name_of(start[part]) for part in ("actor", "critic", "encoder") if start.get(part)}
        settings["start"] = start | models
    return Point(re.sub(r"[^\w=,.+-]+", "_", name).strip("._") or "run", command, settings, case)


def _choice(key: str, value: Any, axis: list[Any]) -> str:
    """A value that holds a secret goes by its place in the list."""
    if split_settings({key: value})[1]:
        return f"{key}-{axis.index(value) + 1}"
    return f"{key}={_label(key, value)}"


def _label(key: str, value: Any) -> str:
    if isinstance(value, str):
        return Path(value).stem if key == "demos" else value
    return "x".join(map(str, value)) if isinstance(value, list) else json.dumps(value, default=str)


def _with_distinct_names(points: list[Point]) -> list[Point]:
    """A name that is shared or too long gets a digest of its settings."""
    uses = Counter(point.name.casefold() for point in points)
    named: dict[str, Point] = {}
    for point in points:
        name = point.name
        if uses[name.casefold()] > 1 or len(name) > MAX_NAME_LENGTH:
            settings = json.dumps(hidden_settings(point.settings), sort_keys=True)
            digest = hashlib.sha256(settings.encode()).hexdigest()
            name = f"{name[:MAX_NAME_LENGTH]}-{digest[:8]}"
        if name in named:
            raise InputError(f"The sweep lists the run {point.name} twice.")
        named[name] = replace(point, name=name)
    return list(named.values())

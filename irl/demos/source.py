"""What a reader hands over: the file's own names and arrays, of which nothing need be read yet."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, map_leaves, named_leaves
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

# Its values are arrays, or groups of them. An array may stay on disk until it is sliced.
Record = Mapping[Any, Any]

# Formats that define each record as one whole episode. Elsewhere that is a guess, which marks overrule.
EPISODE_FORMATS = ("robomimic", "minari", "imitation", "d3rlpy")

SIZE_CURE = (
    "If the file is sound, raise --read.max-gb, take fewer --episodes of an HDF5 file, or leave its cameras "
    "out with --read.images false."
)


class Doubt(str):
    """A note of a guess that could teach a wrong policy. Training is refused, so it names what settles it."""


class ActionDoubt(Doubt):
    """It matters only where actions are used."""


class EpisodeDoubt(Doubt):
    """It matters only where rows are taken to follow one another."""


@dataclass(frozen=True)
class Source:
    format: str
    records: Iterable[Record]
    episodic: bool = False  # an episode ends with each record; otherwise there is one record
    whole: bool = False  # its last row is known to end an episode
    details: dict[str, Any] = field(default_factory=dict)  # keywords of `Demos`, such as env_id and fps
    assumptions: tuple[str, ...] = ()
    packed: Any = None  # where it is one array without names, whose columns may be picked by number
    columns: dict[str, list[str]] = field(default_factory=dict)  # the names of a key's columns
    tasks: dict[str, str] = field(default_factory=dict)  # the names of the tasks that it gives by number


class LazyRecord(Mapping[str, Any]):
    """Opens only the keys that are used, so that images and pickled infos cost nothing."""

    def __init__(self, names: Iterable[str], fetch: Callable[[str], Any]) -> None:
        self.names, self.fetch = dict.fromkeys(names), fetch

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return self.fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class LazyArray:
    """An array that is read when it is sliced."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Any], np.ndarray]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.fetch(rows)


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"In {place}: {error}") from error


def size_limit(read: ReadConfig) -> SizeLimit:
    return SizeLimit(read.max_gb, SIZE_CURE)


def load(tree: Tree, limit: SizeLimit, rows: int | None = None) -> Tree:
    """The arrays, or their first rows, once all of them are known to fit the limit."""
    for path, leaf in named_leaves(tree, ""):
        if isinstance(leaf, list):
            raise InputError(f"The rows of {path.lstrip('/')} differ in length.")
        shape = list(leaf.shape)
        if shape and rows is not None:
            shape[0] = min(rows, shape[0])
        # An axis of length zero must not hide a huge one.
        limit.spend(math.prod(max(size, 1) for size in shape) * max(leaf.dtype.itemsize, 1))
    return map_leaves(lambda leaf: np.asarray(leaf[:rows] if leaf.shape else leaf[()]), tree)


def shape_of(tree: Tree) -> tuple[int, ...]:
    """That of its first array. A list of arrays that differ in length has one axis."""
    leaf: Any = next((leaf for _, leaf in named_leaves(tree, "")), [])
    return (len(leaf),) if isinstance(leaf, list) else leaf.shape


def rows_of(tree: Tree) -> int | None:
    return next(iter(shape_of(tree)), None)


def natural_order(name: object) -> list[Any]:
    """A sort key that puts obs_10 after obs_9."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def json_object(text: Any, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, TypeError):
        value = text
    if not isinstance(value, dict | None):
        raise InputError(f"Its {name} must be a JSON object, and is {str(text)[:80]!r}.")
    return value or {}


def listed(names: Iterable[object], most: int = 12) -> str:
    words = [str(name)[:40] for name in names]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more or "nothing"

"""From a record's own keys and containers to arrays by role."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from irl.core.trees import Tree, named_leaves
from irl.demos.assemble.names import VECTORS, Keys, marks_failure, role_of
from irl.demos.source import LazyArray, Record, listed, shape_of
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

Fields = dict[str, Tree]

_OUTCOMES = {
    **dict.fromkeys(("success", "succeeded", "ok"), 1.0),
    **dict.fromkeys(("failure", "fail", "failed"), 0.0),
}
_ANSWERS = {
    **dict.fromkeys(("true", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "no", "n"), 0.0),
    "": np.nan,
}


def having(fields: Fields, *roles: str) -> Fields:
    """Those of the roles that it has."""
    return {role: fields[role] for role in roles if role in fields}


def key_paths(record: Record, patterns: tuple[str, ...]) -> Iterator[str]:
    """A record's keys, and the paths in the groups that the user's patterns may mean, such as obs/pos."""
    groups = tuple(pattern.casefold().partition("/")[0] for pattern in patterns if "/" in pattern)
    for key in (key for key in record if isinstance(key, str)):
        yield key
        if patterns and (role_of(key) in VECTORS or key.casefold().endswith(groups)):
            yield from _inner_paths(key, record[key])


def _inner_paths(path: str, value: Any) -> Iterator[str]:
    for key in value if isinstance(value, Mapping) else ():
        yield f"{path}/{key}"
        yield from _inner_paths(f"{path}/{key}", value[key])


def select(record: Record, keys: Keys, limit: SizeLimit, images: bool = True) -> Fields:
    """Without `images`, those that stand beside other parts are left out."""
    fields: Fields = {}
    for role, paths in keys.items():
        if role == "success":
            fields |= marks_of_success(record, paths[0], limit)
            continue
        values = [value_at(record, path) for path in paths]
        trees = [as_tree(value, limit, images) for value in values if value is not None]
        # A lone obs_0 is still a column of a vector.
        is_vector = role.partition("/")[0] in (*VECTORS, "goal")
        numbered = is_vector and paths[0][-1:].isdecimal() and all(len(shape_of(t)) == 1 for t in trees)
        if trees:
            fields[role] = _side_by_side(trees, paths) if numbered or len(trees) > 1 else trees[0]
    if not images and not any(named_leaves(fields.get("observations", {}), "")):
        return select(record, keys, limit)
    return fields


def marks_of_success(record: Record, path: str, limit: SizeLimit) -> Fields:
    """Nothing, where an episode lacks them or they are not one array of numbers."""
    with suppress(InputError):
        marks = as_tree(value_at(record, path), limit)
        if isinstance(marks, np.ndarray) and marks.dtype.kind == "U":
            marks = np.vectorize(outcome_of, otypes=[float])(marks, marks_failure(path))
        if isinstance(marks, np.ndarray | LazyArray) and marks.dtype.kind in "biuf":
            return {"success": marks}
    return {}


def outcome_of(word: str, of_failure: bool) -> float:
    """The number in its place, among marks of success or `of_failure`. An unknown word gives no mark."""
    word = word.strip().casefold()
    if word not in _OUTCOMES:
        return _ANSWERS.get(word, -1.0)
    return 1 - _OUTCOMES[word] if of_failure else _OUTCOMES[word]


def as_tree(value: Any, limit: SizeLimit, images: bool = True) -> Tree:
    """Dicts and tuples of arrays. A list stays one only where its items differ in length."""
    if isinstance(value, Mapping):
        limit.spend(1000)  # groups that share their members can stand for any number of them
        tree = {str(key): as_tree(item, limit, images) for key, item in value.items()}
        if images:
            return tree
        return {
            key: item for key, item in tree.items() if not _is_image(item) and any(named_leaves(item, ""))
        }
    if isinstance(value, tuple):
        limit.spend(1000)
        return tuple(as_tree(item, limit, images) for item in value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return as_tree(value.tolist(), limit, images)
    if isinstance(value, list):
        if value and all(isinstance(item, Mapping) for item in value):
            if any(item.keys() != value[0].keys() for item in value):
                raise InputError(f"Not every step has the keys of the first: {listed(value[0])}.")
            return as_tree({key: [item[key] for item in value] for key in value[0]}, limit, images)
        limit.fresh().spend(8 * _count(value))
        try:
            array = np.asarray([*map(from_tensor, value)])
        except ValueError:
            return value
        with suppress(ValueError, TypeError):  # None is a missing number, as JSON's null is
            return array.astype(float) if array.dtype.hasobject else array
        return array
    return value if isinstance(value, LazyArray) else np.asarray(from_tensor(value))


def from_tensor(value: Any) -> Any:
    """A tensor that was given from Python as an array, and anything else as it is."""
    return value.detach().cpu().numpy() if hasattr(type(value), "detach") else value


def value_at(record: Record, path: str) -> Any:
    if path in record:
        return record[path]
    group, _, rest = path.partition("/")
    if rest and isinstance(inner := record.get(group), Mapping):
        return value_at(inner, rest)
    if rest and is_dict_per_step(inner):
        return [step.get(rest) for step in record[group]]
    raise InputError(f"It lacks {path!r}, which the first episode has.")


def is_dict_per_step(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_sequence and len(value) > 0 and isinstance(value[-1], Mapping)


def _count(value: Any) -> int:
    """How many numbers nested lists hold, if their first items are typical."""
    if isinstance(value, list | tuple) and value:
        return len(value) * _count(value[0])
    return math.prod(getattr(value, "shape", ()))


def _is_image(tree: Tree) -> bool:
    return getattr(tree, "dtype", None) == np.uint8 and len(tree.shape) >= 4


def _side_by_side(trees: list[Tree], paths: list[str]) -> LazyArray:
    leaves = [leaf for tree in trees for _, leaf in named_leaves(tree, "")]
    shapes = [shape_of(leaf) for leaf in leaves]
    axes = max(max(map(len, shapes), default=0), 2) - 1
    if any(isinstance(leaf, list) for leaf in leaves) or len({shape[:axes] for shape in shapes}) != 1:
        raise InputError(f"{listed(paths)} cannot be joined, since their shapes are {listed(shapes)}.")

    def fetch(rows: Any) -> np.ndarray:
        parts = [np.asarray(leaf[rows]) for leaf in leaves]
        return np.concatenate([part if part.ndim > axes else part[..., None] for part in parts], axis=-1)

    width = sum(math.prod(shape[axes:]) for shape in shapes)
    return LazyArray((*shapes[0][:axes], width), np.result_type(*(leaf.dtype for leaf in leaves)), fetch)

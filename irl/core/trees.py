"""Observations as envs give them: an array, or dicts and tuples of arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Tree = Any


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply a function to matching leaves of trees that share a structure."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *items) for items in zip(tree, *others, strict=True))
    return function(tree, *others)


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, in an order that does not depend on the order of dict keys."""
    if isinstance(tree, dict | tuple):
        for key in sorted(tree) if isinstance(tree, dict) else range(len(tree)):
            yield from named_leaves(tree[key], f"{name}/{key}")
    else:
        yield name, tree


def all_finite(values: np.ndarray) -> bool:
    """This is asked at every step, and counting takes a third of the time of `all`."""
    return np.count_nonzero(np.isfinite(values)) == values.size


def take(tree: Tree, rows: Any) -> Tree:
    return map_leaves(lambda leaf: leaf[rows], tree)

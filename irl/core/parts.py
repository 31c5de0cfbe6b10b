"""Nested Gymnasium spaces as the arrays that they are made of, and as flat vectors."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from irl.core.trees import Tree
from irl.errors import InputError
from irl.tasks.family import Tasks
from irl.tasks.simplex import Simplex
from irl.tasks.skills import Skills

MOST_CHANNELS = 4  # a longer last axis is an image's width


class Image(NamedTuple):
    """An image's axes. Of `before` and `after`, one counts its channels, and the other is usually 1."""

    before: int
    height: int
    width: int
    after: int


class Part(NamedTuple):
    """One array of an observation or an action, and its place in the flat vector."""

    path: tuple[str | int, ...]
    space: Space
    columns: slice

    def of(self, tree: Tree) -> Any:
        return reduce(getitem, self.path, tree)

    @property
    def image(self) -> Image | None:
        return image_of(self.space.shape or ()) if is_image(self.space) else None


def image_of(shape: tuple[int, ...]) -> Image:
    *before, height, width, after = shape if shape[-1] <= MOST_CHANNELS else (*shape, 1)
    return Image(math.prod(before), height, width, after)


def members(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    return sorted(space.spaces.items()) if isinstance(space, Dict) else list(enumerate(space.spaces))


def parts_of(space: Space, path: tuple[str | int, ...] = (), start: int = 0) -> Iterator[Part]:
    if not isinstance(space, Dict | Tuple):
        yield Part(path, space, slice(start, start + flatdim(space)))
        return
    for key, member in members(space):
        yield from parts_of(member, (*path, key), start)
        start += flatdim(member)


def nest(space: Space, values: Iterator[Any]) -> Tree:
    if not isinstance(space, Dict | Tuple):
        return next(values)
    inner = {key: nest(member, values) for key, member in members(space)}
    return {key: inner[key] for key in space} if isinstance(space, Dict) else tuple(inner.values())


def map_parts(function: Callable[[Space], Space], space: Space) -> Space:
    """The space, with each of its arrays' spaces changed."""
    if isinstance(space, Dict):
        return Dict([(key, map_parts(function, part)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple([map_parts(function, part) for part in space])
    return function(space)


def is_vector(space: Space) -> bool:
    """Whether its values are flat as they are. Most are, and converting them is much of a step's time."""
    return type(space) is Box and len(space.shape) == 1


def is_image(space: Space) -> bool:
    """A grid of small numbers, such as a mask, is a plain array."""
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and len(space.shape) >= 3
        and space.high.max() == 255
    )


def flatten(space: Space, raw: Tree, name: str, dtype: type = np.float32) -> np.ndarray:
    if isinstance(space, Dict):
        keys = sorted(space.spaces)
        if not isinstance(raw, Mapping) or any(key not in raw for key in keys):
            found = f"the keys {sorted(raw)}" if isinstance(raw, Mapping) else "no keys"
            raise InputError(f"The {name} has {found}, where the env has {keys}.")
        parts = [flatten(space[key], raw[key], f"{name}/{key}", dtype) for key in keys]
        return np.concatenate(parts, axis=-1)
    if isinstance(space, Tuple):
        if not isinstance(raw, tuple | list) or len(raw) != len(space):
            raise InputError(f"The {name} must be a tuple of {len(space)} parts, as the env's is.")
        parts = [flatten(part, raw[i], f"{name}/{i}", dtype) for i, part in enumerate(space.spaces)]
        return np.concatenate(parts, axis=-1)
    if isinstance(raw, Mapping):
        raise InputError(f"The {name} has the keys {sorted(raw)}, where the env has a plain array.")

    values, shape = np.asarray(raw), space.shape or ()
    leading = values.shape[: values.ndim - len(shape)]
    if values.shape != leading + shape:
        raise InputError(f"The {name} has the shape {values.shape}, where the env has {shape} for each step.")
    flat = values.reshape(*leading, math.prod(shape))
    if isinstance(space, Discrete):
        return _one_hot(flat[..., 0], space.start, space.n, name)
    if isinstance(space, MultiDiscrete):
        ranges = enumerate(zip(space.start.flat, space.nvec.flat, strict=True))
        return np.concatenate([_one_hot(flat[..., i], start, n, name) for i, (start, n) in ranges], axis=-1)
    return flat.astype(dtype)


def unflatten(space: Space, flat: np.ndarray) -> np.ndarray:
    """Of a discrete value's columns the largest counts, since a model's are not exactly one-hot."""
    if isinstance(space, Discrete):
        return flat.argmax(-1) + space.start
    if isinstance(space, MultiDiscrete):
        groups = np.split(flat, space.nvec.cumsum()[:-1], axis=-1)
        flat = np.stack([group.argmax(-1) for group in groups], axis=-1) + space.start.ravel()
    return flat.reshape(flat.shape[:-1] + (space.shape or ())).astype(space.dtype)


def _one_hot(values: np.ndarray, start: Any, n: Any, name: str) -> np.ndarray:
    hot = values[..., None] == np.arange(start, start + n)
    if not (valid := hot.any(-1)).all():
        raise InputError(
            f"The {name} holds {values[~valid].flat[0]}, where the env has the whole numbers "
            f"{start} to {start + n - 1}."
        )
    return hot.astype(np.float32)


def describe(space: Space) -> dict[str, Any]:
    """What of a space decides its encoding, as plain data."""
    match space:
        case Box() if is_image(space):
            return {"type": "Image", "shape": list(space.shape)}
        case Box() | MultiBinary():
            return {"type": "Box", "shape": list(space.shape)}
        case Skills():
            return {"type": "Skills", "n": int(space.n)}
        case Tasks():
            return {"type": "Tasks", "n": int(space.n)}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case Dict():
            return {"type": "Dict", "spaces": {key: describe(space[key]) for key in sorted(space.spaces)}}
        case Tuple():
            return {"type": "Tuple", "spaces": [describe(part) for part in space.spaces]}
    raise InputError(f"Observations of the type {type(space).__name__} are not supported.")


def rebuild(description: dict[str, Any]) -> Space:
    match description:
        case {"type": "Box", "low": low, "high": high, "dtype": dtype}:
            return Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case {"type": "Simplex", "shape": [size], "dtype": dtype}:
            return Simplex(size, dtype)
        case {"type": "MultiBinary", "shape": shape}:
            return MultiBinary(shape)
        case {"type": "Image", "shape": shape}:
            return Box(0, 255, tuple(shape), np.uint8)
        case {"type": "Box", "shape": shape}:
            return Box(-np.inf, np.inf, tuple(shape))
        case {"type": "Skills", "n": n}:
            return Skills(n)
        case {"type": "Tasks", "n": n}:
            return Tasks([str(task) for task in range(n)])
        case {"type": "Discrete", "n": n, "start": start}:
            return Discrete(n, start=start)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return MultiDiscrete(n, start=start)
        case {"type": "Dict", "spaces": spaces}:
            return Dict({key: rebuild(part) for key, part in spaces.items()})
        case {"type": "Tuple", "spaces": spaces}:
            return Tuple([rebuild(part) for part in spaces])
    raise ValueError(f"unknown space {description}")


def brief(space: Space) -> str:
    return f"Box{space.shape}" if isinstance(space, Box) and not space.is_bounded() else str(space)

"""The boundary between an env's spaces and the flat float32 vectors used inside."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from irl.core.trees import Tree
from irl.errors import InputError
from irl.tasks.family import Tasks

MOST_CHANNELS = 4  # a longer last axis is an image's width
RESIDUE = 1e-14  # what float64 arithmetic leaves where it should leave zero
FAR = 1e4  # this many deviations from zero, float32 has only a thousand values left for each deviation


class Image(NamedTuple):
    """An image's axes. Of `before` and `after`, one counts its channels, and the other is usually 1."""

    before: int
    height: int
    width: int
    after: int


class Part(NamedTuple):
    """One array of an observation, and its place in the flat vector."""

    path: tuple[str | int, ...]
    space: Space
    columns: slice

    @property
    def image(self) -> Image | None:
        if not _is_image(self.space):
            return None
        shape = self.space.shape or ()
        *before, height, width, after = shape if shape[-1] <= MOST_CHANNELS else (*shape, 1)
        return Image(math.prod(before), height, width, after)


class Spaces:
    """Converts observations and actions, with any leading batch shape.

    Discrete values become one-hot, Dict entries are joined in the order of their sorted keys, and
    continuous actions are rescaled to [-1, 1]. Each column of an observation is measured from its `offset`,
    which is zero but for columns that float32 would round away, such as map coordinates or a clock.
    """

    def __init__(self, observation: Space, action: Space, offset: Sequence[float] | None = None) -> None:
        self.observation, self.action = observation, action
        self.description = {"observation": _describe(observation), "action": _describe_action(action)}
        self.obs_size, self.action_size = flatdim(observation), flatdim(action)
        self.offset = np.zeros(self.obs_size) if offset is None else np.reshape(offset, self.obs_size)
        self._has_offset = bool(self.offset.any())
        self.discrete = isinstance(action, Discrete)
        self.parts = list(_parts(observation, (), 0))
        self.images = [part for part in self.parts if part.image]
        self.task = next((part for part in self.parts if isinstance(part.space, Tasks)), None)
        self.tasks = flatdim(self.task.space) if self.task else 1
        if isinstance(action, Box):
            self._low, self._high = action.low.ravel(), action.high.ravel()
            self._centre = (self._high + self._low) / 2
            self.action_scale = (self._high - self._low) / 2

    def state(self) -> dict[str, Any]:
        return self.description | ({"offset": self.offset.tolist()} if self._has_offset else {})

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        return cls(_rebuild(state["observation"]), _rebuild(state["action"]), state.get("offset"))

    def centred_on(self, observations: Tree) -> Self:
        """These spaces, with the offset that one or more raw observations call for."""
        offset = np.zeros(self.obs_size)
        for part in self.parts:
            values = np.asarray(reduce(getitem, part.path, observations))
            if isinstance(part.space, Box) and not np.can_cast(values.dtype, np.float32):
                rows = values.reshape(-1, flatdim(part.space))
                mean, std = rows.mean(0), (rows - rows[0]).std(0)
                offset[part.columns] = np.where(abs(mean) > FAR * np.where(std > RESIDUE, std, 1), mean, 0)
        if (goals := self.goals) and flatdim(goals[0].space) == flatdim(goals[1].space):
            offset[goals[1].columns] = offset[goals[0].columns]  # hindsight puts one in the other's place
        return self.with_offset(offset)

    def with_offset(self, offset: np.ndarray) -> Self:
        return type(self)(self.observation, self.action, offset.tolist())

    @property
    def pixels(self) -> np.ndarray:
        """For each column of an observation, whether it belongs to an image."""
        marked = np.zeros(self.obs_size, bool)
        for part in self.images:
            marked[part.columns] = True
        return marked

    @property
    def goals(self) -> tuple[Part, Part] | None:
        """The achieved and the desired goal, where the observation has both."""
        by_path = {part.path: part for part in self.parts}
        achieved, desired = by_path.get(("achieved_goal",)), by_path.get(("desired_goal",))
        return (achieved, desired) if achieved and desired else None

    def nest(self, value_of: Callable[[Part], Any]) -> Tree:
        """A value for each part, in the dicts and tuples of the observation."""
        return _nest(self.observation, map(value_of, self.parts))

    def decode_obs(self, obs: np.ndarray) -> Tree:
        """Flat observations, as the env gives them."""
        return self.nest(lambda part: self._decode(part, obs[..., part.columns]))

    def encode_obs(self, raw: Tree) -> np.ndarray:
        if self._has_offset:
            return (_flatten(self.observation, raw, "observation", np.float64) - self.offset).astype(
                np.float32
            )
        return _flatten(self.observation, raw, "observation")

    def encode_action(self, raw: Any) -> np.ndarray:
        """Values past the bounds are clipped, as an env clips them."""
        flat = _flatten(self.action, raw, "action")
        if self.discrete:
            return flat
        return np.clip((flat - self._centre) / self.action_scale, -1, 1).astype(np.float32)

    def decode_action(self, action: np.ndarray) -> np.ndarray:
        if isinstance(self.action, Discrete):
            return (action.argmax(-1) + self.action.start).astype(self.action.dtype)
        assert isinstance(self.action, Box)
        raw = (self._centre + action * self.action_scale).clip(self._low, self._high)
        return raw.reshape(action.shape[:-1] + self.action.shape).astype(self.action.dtype)

    def require_same(self, env: "Spaces", owner: str, flag: str = "--env") -> None:
        """Refuse an env whose observations or actions are not the ones that `owner` was made for."""
        for part, ours in self.description.items():
            if ours != env.description[part]:
                raise InputError(
                    f"{owner} was made for the {part} space {_brief(getattr(self, part))}, but the env has "
                    f"{_brief(getattr(env, part))}. Check {flag} and {flag}-kwargs."
                )

    def _decode(self, part: Part, flat: np.ndarray) -> np.ndarray:
        if self._has_offset and self.offset[part.columns].any():
            return (flat + self.offset[part.columns]).reshape(flat.shape[:-1] + (part.space.shape or ()))
        return _unflatten(part.space, flat)


def as_action(given: Any, space: Space) -> Any:
    """A scripted policy may give a list, a bool or a bare number."""
    values, shape = np.asarray(given), space.shape or ()
    if values.shape != shape and not {values.shape, shape} <= {(), (1,)}:
        raise InputError(f"The policy's action has the shape {values.shape}, and the env takes {space}.")
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        action = values.astype(space.dtype).reshape(shape)[()]
        if not isinstance(space, Discrete) or (action == values and space.contains(action)):
            return action
    raise InputError(f"The policy gave the action {given}, and the env takes {space}.")


def _members(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    return sorted(space.spaces.items()) if isinstance(space, Dict) else list(enumerate(space.spaces))


def _parts(space: Space, path: tuple[str | int, ...], start: int) -> Iterator[Part]:
    if not isinstance(space, Dict | Tuple):
        yield Part(path, space, slice(start, start + flatdim(space)))
        return
    for key, member in _members(space):
        yield from _parts(member, (*path, key), start)
        start += flatdim(member)


def _nest(space: Space, values: Iterator[Any]) -> Tree:
    if not isinstance(space, Dict | Tuple):
        return next(values)
    members = {key: _nest(member, values) for key, member in _members(space)}
    return {key: members[key] for key in space} if isinstance(space, Dict) else tuple(members.values())


def _is_image(space: Space) -> bool:
    """A grid of small numbers, such as a mask, is a plain array."""
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and len(space.shape) >= 3
        and space.high.max() == 255
    )


def _flatten(space: Space, raw: Tree, name: str, dtype: type = np.float32) -> np.ndarray:
    if isinstance(space, Dict):
        keys = sorted(space.spaces)
        if not isinstance(raw, Mapping) or any(key not in raw for key in keys):
            found = f"the keys {sorted(raw)}" if isinstance(raw, Mapping) else "no keys"
            raise InputError(f"The {name} has {found}, where the env has {keys}.")
        return np.concatenate(
            [_flatten(space[key], raw[key], f"{name}/{key}", dtype) for key in keys], axis=-1
        )
    if isinstance(space, Tuple):
        if not isinstance(raw, tuple | list) or len(raw) != len(space):
            raise InputError(f"The {name} must be a tuple of {len(space)} parts, as the env's is.")
        parts = [_flatten(part, raw[i], f"{name}/{i}", dtype) for i, part in enumerate(space.spaces)]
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


def _unflatten(space: Space, flat: np.ndarray) -> np.ndarray:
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


def _describe(space: Space) -> dict[str, Any]:
    """What of a space decides its encoding, as plain data."""
    match space:
        case Box() if _is_image(space):
            return {"type": "Image", "shape": list(space.shape)}
        case Box() | MultiBinary():
            return {"type": "Box", "shape": list(space.shape)}
        case Tasks():
            return {"type": "Tasks", "n": int(space.n)}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case Dict():
            return {"type": "Dict", "spaces": {key: _describe(space[key]) for key in sorted(space.spaces)}}
        case Tuple():
            return {"type": "Tuple", "spaces": [_describe(part) for part in space.spaces]}
    raise InputError(f"Observations of the type {type(space).__name__} are not supported.")


def _describe_action(space: Space) -> dict[str, Any]:
    if isinstance(space, Discrete):
        return _describe(space)
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise InputError(f"Actions must be Discrete or a Box of floats, and the env has {space}.")
    if not space.is_bounded() or (space.low >= space.high).any():
        raise InputError(f"Actions need finite bounds with low < high, and the env has {space}.")
    bounds = {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
    return _describe(space) | bounds


def _rebuild(description: dict[str, Any]) -> Space:
    match description:
        case {"type": "Box", "low": low, "high": high, "dtype": dtype}:
            return Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case {"type": "Image", "shape": shape}:
            return Box(0, 255, tuple(shape), np.uint8)
        case {"type": "Box", "shape": shape}:
            return Box(-np.inf, np.inf, tuple(shape))
        case {"type": "Tasks", "n": n}:
            return Tasks([str(task) for task in range(n)])
        case {"type": "Discrete", "n": n, "start": start}:
            return Discrete(n, start=start)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return MultiDiscrete(n, start=start)
        case {"type": "Dict", "spaces": spaces}:
            return Dict({key: _rebuild(part) for key, part in spaces.items()})
        case {"type": "Tuple", "spaces": spaces}:
            return Tuple([_rebuild(part) for part in spaces])
    raise ValueError(f"unknown space {description}")


def _brief(space: Space) -> str:
    return f"Box{space.shape}" if isinstance(space, Box) and not space.is_bounded() else str(space)

"""Actions of every kind as flat vectors, in which a number lies in [-1, 1] and a choice is one-hot.

An unbounded number is squeezed into that range too, and shares are normalised only on their way to the env.
So policies, critics and discriminators meet just two kinds of column.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from irl.core.parts import Part, describe, flatten, is_vector, map_parts, members, nest, parts_of, unflatten
from irl.core.trees import Tree, all_finite
from irl.errors import InputError
from irl.tasks.simplex import Simplex

NO_BOUND = 1e30  # envs write the largest float where they mean infinity
LEAST_SLACK = 1e-6  # of 1 - x^2, so that an unbounded number reaches 1000 times its scale
LEAST_SHARE = 1e-9  # so that shares that are all zero become equal ones
LEAST_RANGE = 1e-5  # relative to a number's size, so that float32 tells its bounds apart


class Block(NamedTuple):
    """A run of like columns: `count` numbers, or `count` choices among `options` each."""

    options: int  # 0 for numbers
    count: int  # type: ignore[assignment]

    @property
    def width(self) -> int:
        return self.count * max(self.options, 1)


class Angle(NamedTuple):
    """A column that the env spells from `first` to a `turn` further, and that is coded around `centre`."""

    column: int
    first: float
    turn: float
    centre: float


class Reach(NamedTuple):
    """What demos show of the actions: the least and the most of each flat column, and which are angles."""

    low: list[float]
    high: list[float]
    angles: list[Angle]
    margin: float | None = None  # past their range, as a share of it. With None, the whole space is reached

    @classmethod
    def of(cls, flat: np.ndarray, angles: list[Angle]) -> "Reach":
        flat = _unwrapped(flat, angles)
        return cls(flat.min(0).tolist(), flat.max(0).tolist(), angles)


class ActionCoding:
    """`units` holds a centre and a scale for each column. It counts only where a number is unbounded."""

    def __init__(
        self, space: Space, units: Sequence[Sequence[float]] | None = None, reach: Reach | None = None
    ) -> None:
        self.space, self.description, self.reach = space, describe_action(space), reach
        self._coded = map_parts(_bits_as_choices, space)
        self.parts, self.size = list(parts_of(self._coded)), flatdim(self._coded)
        self._is_vector = is_vector(space)
        self._dtypes = [part.space.dtype for part in parts_of(space)]
        kinds = [int(options) for part in self.parts for options in _options(part.space)]
        self.blocks = [Block(options, len(list(run))) for options, run in groupby(kinds)]
        self.dimensions = len(kinds)  # numbers and choices
        self.choices = np.repeat(np.array(kinds) > 0, np.maximum(kinds, 1))  # whether a column is an option

        # A one-hot column passes through as a number between -1 and 1 would.
        boxes = [part for part in self.parts if isinstance(part.space, Box)]
        dtype = np.result_type(np.float32, *(part.space.dtype for part in boxes))
        self.low, self.high = np.full(self.size, -1, dtype), np.full(self.size, 1, dtype)
        for part in boxes:
            box: Any = part.space
            self.low[part.columns], self.high[part.columns] = box.low.ravel(), box.high.ravel()
        self.bounds = self.low, self.high  # the env's own
        self.angles = reach.angles if reach else []
        if reach:
            self.low, self.high = np.array(self._bounds_of(reach), dtype)
        self.unbounded = np.maximum(-self.low, self.high) >= NO_BOUND
        self.any_unbounded = bool(self.unbounded.any())
        low, high = (np.where(self.unbounded, 0, bound) for bound in (self.low, self.high))
        high[self.choices] = 1
        if units is None:
            units = [np.clip(0, self.low + 1, self.high - 1), np.ones(self.size)]  # type: ignore[list-item]
        units_of_bounds = [(high + low) / 2, (high - low) / 2]
        self.centre, self.scale = np.where(self.unbounded, units, units_of_bounds).astype(dtype)

    @property
    def units(self) -> list[list[float]] | None:
        return [self.centre.tolist(), self.scale.tolist()] if self.any_unbounded else None

    def units_for(self, actions: Tree) -> list[list[float]] | None:
        """Those in which a batch of raw actions spans -1 to 1."""
        if not self.any_unbounded:
            return None
        flat = self.flat(actions)
        low, high = flat.min(0), flat.max(0)
        return [((high + low) / 2).tolist(), np.where(high > low, (high - low) / 2, 1).tolist()]

    def flat(self, actions: Tree) -> np.ndarray:
        """A row for each raw action, in the env's units."""
        if self._is_vector:  # with no copy, since a log may be long
            return np.reshape(actions, (-1, self.size))
        return flatten(self._coded, actions, "action").reshape(-1, self.size)

    def encode(self, raw: Tree) -> np.ndarray:
        """Values past the bounds are clipped, as an env clips them."""
        is_flat = self._is_vector and type(raw) is np.ndarray and raw.shape[-1:] == (self.size,)
        flat = raw.astype(np.float32) if is_flat else flatten(self._coded, raw, "action")
        flat = _unwrapped(flat, self.angles)
        if not self.any_unbounded:
            return np.minimum(np.maximum((flat - self.centre) / self.scale, -1), 1).astype(np.float32)
        scaled = (flat.clip(self.low, self.high) - self.centre) / self.scale
        # Its tails are far longer than those of tanh, so a policy can go well beyond the demos.
        return np.where(self.unbounded, scaled / np.hypot(1, scaled), scaled.clip(-1, 1)).astype(np.float32)

    def in_units(self, action: np.ndarray) -> np.ndarray:
        """Coded rows as flat ones in the env's units, with their angles not yet wrapped."""
        if self.any_unbounded:
            action = action / np.sqrt(self._slack(action))
        return np.minimum(np.maximum(self.centre + action * self.scale, self.low), self.high)

    def decode(self, action: np.ndarray) -> Tree:
        flat = self.in_units(action)
        if self.angles:
            for column, first, turn, _ in self.angles:
                flat[..., column] = first + (flat[..., column] - first) % turn
            flat = flat.clip(*self.bounds)
        if self._is_vector:
            return flat.astype(self.space.dtype)
        values = (
            _decoded(part, flat if isinstance(part.space, Box) else action).astype(dtype)
            for part, dtype in zip(self.parts, self._dtypes, strict=True)
        )
        return nest(self.space, values)

    def codes_as(self, other: "ActionCoding") -> bool:
        """Whether a vector means the same action in both."""

        def meaning(coding: ActionCoding) -> list[Any]:
            starts = [np.ravel(getattr(part.space, "start", 0)).tolist() for part in coding.parts]
            units = [own.tolist() for own in (coding.centre, coding.scale, coding.unbounded)]
            return [coding.blocks, starts, coding.angles, units]

        return meaning(self) == meaning(other)

    def log_jacobian(self, action: np.ndarray) -> np.ndarray:
        """What a log density over coded actions exceeds the one in the env's units by."""
        if any(isinstance(part.space, Simplex) for part in self.parts):
            raise InputError("Shares are normalised after they are drawn, so their density is not known.")
        return (np.log(self.scale) - 1.5 * np.log(self._slack(action))).sum(-1)

    def _bounds_of(self, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
        """An option that may not be chosen has -1 as both."""
        least, most = (bound.astype(float) for bound in self.bounds)
        for angle in reach.angles:
            least[angle.column], most[angle.column] = angle.centre + np.array([-0.5, 0.5]) * angle.turn
        if reach.margin is None:
            return least, most
        low, high = np.clip(reach.low, least, most), np.clip(reach.high, least, most)
        options = np.where((high > 0) | (reach.margin > 0), 1, -1)
        # A number that never changes still needs a range, in which it is the middle.
        more = np.where(high > low, reach.margin * (high - low), LEAST_RANGE * (1 + abs(low)))
        low, high = np.maximum(low - more, least), np.minimum(high + more, most)
        return np.where(self.choices, -1, low), np.where(self.choices, options, high)

    def _slack(self, action: np.ndarray) -> np.ndarray:
        return np.where(self.unbounded, np.maximum(1 - action**2, LEAST_SLACK), 1)


def as_action(given: Any, space: Space) -> Any:
    """What the env is sent, within its bounds. A scripted policy may give a list, a bool or a bare number."""
    if space.shape is None and isinstance(space, Dict | Tuple):  # the first test is the quicker
        keys = set(given) if isinstance(given, Mapping) else None
        keys = set(range(len(given))) if isinstance(given, tuple | list) else keys
        if keys != {key for key, _ in members(space)}:
            raise InputError(f"The policy gave the action {given}, and the env takes {space}.")
        parts = {key: as_action(given[key], part) for key, part in members(space)}
        return parts if isinstance(space, Dict) else tuple(parts.values())
    values, shape = np.asarray(given), space.shape or ()
    if values.shape != shape and not {values.shape, shape} <= {(), (1,)}:
        raise InputError(f"The policy's action has the shape {values.shape}, and the env takes {space}.")
    if values.dtype.kind in "biuf" and all_finite(values):
        action = values.astype(space.dtype).reshape(shape)[()]
        if isinstance(space, Box):
            return np.minimum(np.maximum(action, space.low), space.high)
        if np.all(action == values) and space.contains(action):
            return action
    raise InputError(f"The policy gave the action {given}, and the env takes {space}.")


def choice_ranges(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry of a discrete array."""
    coded: Any = _bits_as_choices(space)
    return coded.start, coded.start + (coded.n if isinstance(coded, Discrete) else coded.nvec) - 1


def describe_action(space: Space) -> dict[str, Any]:
    """What of a space decides its coding, as plain data."""
    match space:
        case Dict() if len(space):
            return {"type": "Dict", "spaces": {key: describe_action(part) for key, part in members(space)}}
        case Tuple() if len(space):
            return {"type": "Tuple", "spaces": [describe_action(part) for part in space]}
        case Discrete() | MultiDiscrete():
            return describe(space)
        case MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case Simplex():
            return {"type": "Simplex", "shape": list(space.shape), "dtype": str(space.dtype)}
        case Box() if np.issubdtype(space.dtype, np.floating):
            if (space.low >= space.high).any():
                raise InputError(f"Actions need bounds with low < high, and the env has {space}.")
            bounds = {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
            return describe(space) | bounds
    raise InputError(
        "Actions must be a Box of floats, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
        f"those, and the env has {space}."
    )


def without_simplex(space: Space) -> Space:
    """An env may take shares, and declare no more than their bounds."""

    def as_box(part: Space) -> Space:
        return Box(part.low, part.high, dtype=part.low.dtype.type) if isinstance(part, Simplex) else part

    return map_parts(as_box, space)


def _unwrapped(flat: np.ndarray, angles: list[Angle]) -> np.ndarray:
    if angles:
        flat = flat.copy()
    for column, _, turn, centre in angles:
        flat[..., column] -= turn * np.round((flat[..., column] - centre) / turn)
    return flat


def _bits_as_choices(space: Space) -> Space:
    return MultiDiscrete(np.full(space.shape, 2)) if isinstance(space, MultiBinary) else space


def _options(space: Any) -> np.ndarray:
    if isinstance(space, Box):
        return np.zeros(flatdim(space), int)
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec)


def _decoded(part: Part, flat: np.ndarray) -> np.ndarray:
    values = unflatten(part.space, flat[..., part.columns])
    if isinstance(part.space, Simplex):
        values = values + LEAST_SHARE
        return values / values.sum(-1, keepdims=True)
    return values

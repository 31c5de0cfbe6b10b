"""The boundary between an env's spaces and the flat float32 vectors used inside."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Self

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, flatdim

from irl.core.actions import NO_BOUND, ActionCoding, Reach, choice_ranges, describe_action
from irl.core.backbone import Backbone
from irl.core.masks import ActionMask
from irl.core.parts import (
    Part,
    brief,
    describe,
    flatten,
    is_vector,
    map_parts,
    nest,
    parts_of,
    rebuild,
    unflatten,
)
from irl.core.trees import Tree
from irl.errors import InputError
from irl.tasks.family import Tasks

RESIDUE = 1e-14  # what float64 arithmetic leaves where it should leave zero
FAR = 1e4  # this many deviations from zero, float32 has only a thousand values left for each deviation
MOST_CENTRING_ROWS = 100_000
MOST_EXCESS = 10  # logs often hold actions from before an env clipped them, at a few times its bounds


class Spaces:
    """Converts observations and actions, with any leading batch shape.

    Discrete values become one-hot, Dict entries are joined in the order of their sorted keys, and
    continuous actions are rescaled to [-1, 1]. Each column of an observation is measured from its `offset`,
    which is zero but for columns that float32 would round away, such as map coordinates or a clock.

    Spaces that are `inferred` from demos are not an env's own: their bounds are only what the demos reach.
    With a `backbone`, `observation` has features where the env's own `raw_observation` has images.
    """

    def __init__(
        self,
        observation: Space,
        action: Space,
        offset: Sequence[float] | None = None,
        action_units: Sequence[Sequence[float]] | None = None,
        inferred: bool = False,
        reach: Reach | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        self.raw_observation, self.backbone, described = observation, backbone, describe(observation)
        if backbone:
            observation = backbone.space(observation)
        self.observation, self.action, self.inferred = observation, action, inferred
        self.coding = ActionCoding(action, action_units, reach)
        self.description = {"observation": described, "action": self.coding.description}
        self.obs_size, self.action_size = flatdim(observation), self.coding.size
        self.offset = np.zeros(self.obs_size) if offset is None else np.reshape(offset, self.obs_size)
        self._has_offset, self._is_vector = bool(self.offset.any()), is_vector(observation)
        self.continuous = not any(block.options for block in self.coding.blocks)
        self.discrete = not self.continuous and self.coding.dimensions == 1  # one choice, and nothing else
        self.parts = list(parts_of(observation))
        self.mask = ActionMask(self.parts, self.coding, self.obs_size)
        self.images = [part for part in self.parts if part.image]
        self.task = next((part for part in self.parts if isinstance(part.space, Tasks)), None)
        self.tasks = flatdim(self.task.space) if self.task else 1

    def state(self) -> dict[str, Any]:
        more = {
            "offset": self._has_offset and self.offset.tolist(),
            "action_units": self.coding.units,
            "inferred": self.inferred,
            "reach": self.coding.reach,
            "backbone": self.backbone and self.backbone.state(),
        }
        return self.description | {key: value for key, value in more.items() if value}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        spaces = rebuild(state["observation"]), rebuild(state["action"])
        reach = msgspec.convert(state.get("reach"), Reach | None)
        backbone = Backbone.restored(state["backbone"]) if "backbone" in state else None
        offset, units = state.get("offset"), state.get("action_units")
        return cls(*spaces, offset, units, state.get("inferred", False), reach, backbone)

    def centred_on(self, observations: Tree, actions: Tree = None) -> Self:
        """These spaces, with the offset that raw observations call for, and the units of any raw actions."""
        offset = np.zeros(self.obs_size)
        for part in self.parts:
            values = np.asarray(part.of(observations))
            if isinstance(part.space, Box) and not np.can_cast(values.dtype, np.float32):
                rows = values.reshape(-1, flatdim(part.space))
                rows = rows[:: 1 + len(rows) // MOST_CENTRING_ROWS]
                mean, std = rows.mean(0), (rows - rows[0]).std(0)
                offset[part.columns] = np.where(abs(mean) > FAR * np.where(std > RESIDUE, std, 1), mean, 0)
        if (goals := self.goals) and flatdim(goals[0].space) == flatdim(goals[1].space):
            offset[goals[1].columns] = offset[goals[0].columns]  # hindsight puts one in the other's place
        units = self.coding.units if actions is None else self.coding.units_for(actions)
        return self.with_offset(offset).with_action(self.action, units, self.coding.reach)

    def with_offset(self, offset: np.ndarray) -> Self:
        return self.with_observation(self.raw_observation, offset)

    def with_observation(self, observation: Space, offset: np.ndarray) -> Self:
        units, reach, offsets = self.coding.units, self.coding.reach, offset.tolist()
        return type(self)(observation, self.action, offsets, units, self.inferred, reach, self.backbone)

    def seeing(self, backbone: Backbone) -> Self:
        """Its columns are others, so it has no offset yet."""
        units, reach = self.coding.units, self.coding.reach
        return type(self)(self.raw_observation, self.action, None, units, self.inferred, reach, backbone)

    def with_action(
        self, action: Space, units: Sequence[Sequence[float]] | None = None, reach: Reach | None = None
    ) -> Self:
        offset = self.offset.tolist()
        return type(self)(self.raw_observation, action, offset, units, self.inferred, reach, self.backbone)

    def with_reach(self, reach: Reach) -> Self:
        return self.with_action(self.action, self.coding.units, reach)

    def coded_as(self, saved: "Spaces") -> Self:
        """These spaces, giving the same vectors as the saved ones of the same env did."""
        spaces = (self.seeing(saved.backbone) if saved.backbone else self).with_offset(saved.offset)
        return spaces.with_action(saved.action, saved.coding.units, saved.coding.reach)

    @property
    def demonstrated(self) -> Reach | None:
        """What the demos that these spaces were fitted to showed of the actions."""
        if self.inferred and not self.coding.reach:
            return Reach(self.coding.low.tolist(), self.coding.high.tolist(), [])
        return self.coding.reach

    @property
    def pixels(self) -> np.ndarray:
        """For each column of an observation, whether it belongs to an image."""
        marked = np.zeros(self.obs_size, bool)
        for part in self.images:
            marked[part.columns] = True
        return marked

    @property
    def measured(self) -> np.ndarray:
        """For each column of an observation, whether it is neither a pixel nor one-hot."""
        marked = np.zeros(self.obs_size, bool)
        for part in self.parts:
            marked[part.columns] = isinstance(part.space, Box) and not part.image
        return marked

    @property
    def goals(self) -> tuple[Part, Part] | None:
        """The achieved and the desired goal, where the observation has both."""
        by_path = {part.path: part for part in self.parts}
        achieved, desired = by_path.get(("achieved_goal",)), by_path.get(("desired_goal",))
        return (achieved, desired) if achieved and desired else None

    def column_names(self, given: Sequence[str] = ()) -> list[str]:
        """Of an observation's columns. The demos' own are `given`, and count if each column has one."""
        if len(self.parts) == 1 and len(given) == self.obs_size > 1:
            return list(given)
        names = []
        for part in self.parts:
            stem, size = "/".join(map(str, part.path)), flatdim(part.space)
            if not stem:
                names += [f"column {index}" for index in range(size)]
            elif size == 1 and isinstance(part.space, Box):
                names.append(stem)
            else:
                names += [f"{stem}[{index}]" for index in range(size)]
        return names

    def nest(self, value_of: Callable[[Part], Any]) -> Tree:
        """A value for each part, in the dicts and tuples of the observation."""
        return nest(self.observation, map(value_of, self.parts))

    def decode_obs(self, obs: np.ndarray) -> Tree:
        """Flat observations, as the env gives them."""
        return self.nest(lambda part: self._decode(part, obs[..., part.columns]))

    def encode_obs(self, raw: Tree) -> np.ndarray:
        if self.backbone:
            raw = self.backbone.observation(self.raw_observation, raw)
        if self._has_offset:
            return (flatten(self.observation, raw, "observation", np.float64) - self.offset).astype(
                np.float32
            )
        if self._is_vector and type(raw) is np.ndarray and raw.shape[-1:] == (self.obs_size,):
            return raw.astype(np.float32)
        return flatten(self.observation, raw, "observation")

    def encode_action(self, raw: Tree) -> np.ndarray:
        """Values past the bounds are clipped, as an env clips them."""
        return self.coding.encode(raw)

    def decode_action(self, action: np.ndarray) -> Tree:
        return self.coding.decode(action)

    def require_same(self, env: "Spaces", owner: str, flag: str = "--env") -> None:
        """Refuse an env whose observations or actions are not the ones that `owner` was made for."""
        for part, fits in self._fits(env).items():
            if not fits:
                space = attrgetter("raw_observation" if part == "observation" else part)
                made = "learned from demos with" if self.inferred else "made for"
                cure = f"Check {flag} and {flag}-kwargs."
                if self.inferred and part == "action":
                    cure += " If the kind of action was guessed wrongly, train with --action-kind."
                raise InputError(
                    f"{owner} was {made} the {part} space {brief(space(self))}, but the env has "
                    f"{brief(space(env))}. {cure}"
                )
        if not self.inferred or self.action_size != env.action_size:
            return
        most = excess(np.array(self.coding.bounds), *env.coding.bounds).max()
        if most > MOST_EXCESS:
            raise InputError(
                f"{owner} was learned from actions that go {most:.0f} times as far as the env's "
                f"{brief(env.action)} allows, so most would be clipped. Convert the demos to the env's units."
            )

    def _fits(self, env: "Spaces") -> dict[str, bool]:
        if self.inferred:
            return {
                "observation": _shapes(self.raw_observation) == _shapes(env.raw_observation),
                "action": _shapes(self.action, lone=()) == _shapes(env.action, lone=())
                and all(map(_takes, parts_of(env.action), parts_of(self.action))),
            }
        return {
            "observation": self.description["observation"] == env.description["observation"],
            "action": self.description["action"] == env.description["action"]
            or _bounds_alone(self.action) == _bounds_alone(env.action),
        }

    def _decode(self, part: Part, flat: np.ndarray) -> np.ndarray:
        if self._has_offset and self.offset[part.columns].any():
            return (flat + self.offset[part.columns]).reshape(flat.shape[:-1] + (part.space.shape or ()))
        return unflatten(part.space, flat)


def excess(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far values lie from the middle of their bounds, which are at 1. It is 0 where there are none."""
    bounded = (np.maximum(-low, high) < NO_BOUND) & (low < high)
    low, high = np.where(bounded, [low, high], 0).astype(float)
    return np.abs(2 * values - (high + low)) / np.where(bounded, high - low, np.inf)


def _shapes(space: Space, lone: tuple[int, ...] = (1,)) -> list[Any]:
    """Of each array, by its path. `lone` is what the shape (1,) counts as."""
    return [(part.path, lone if part.space.shape == (1,) else part.space.shape) for part in parts_of(space)]


def _bounds_alone(action: Space) -> dict[str, Any]:
    """One task may declare a simplex by its bounds, or doubles in one simulator and floats in another."""

    def plain(part: Space) -> Space:
        return Box(*np.array([part.low, part.high], np.float32)) if isinstance(part, Box) else part

    return describe_action(map_parts(plain, action))


def _takes(env: Part, ours: Part) -> bool:
    """Whether the env's part of an action can hold every value of ours."""
    if isinstance(env.space, Box) or isinstance(ours.space, Box):
        return isinstance(env.space, Box)
    (least, most), (our_least, our_most) = choice_ranges(env.space), choice_ranges(ours.space)
    return bool(np.all(least <= our_least) and np.all(our_most <= most))

"""A frozen image encoder at the space boundary, so that all inside it sees features and no pixels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from irl.core.components import steadiest_components
from irl.core.parts import Image, image_of, is_image, map_parts
from irl.core.trees import Tree
from irl.errors import InputError

if TYPE_CHECKING:  # env workers load this module, and no torch
    from irl.core.keypoints import Keypoints

SIDE_STEP, LEAST_SIDE, MOST_SIDE = 32, 64, 224  # in pixels, of the square that the model is shown
FRAMES_AT_ONCE = 8

Frames = Any  # an array of them, or anything that has a shape and gives one when it is sliced


@dataclass(frozen=True, eq=False)
class Backbone:
    """A frame's features are the steadiest mixtures of its `Keypoints`. Files hold all but the model."""

    name: str
    digest: str  # of the model's weights
    side: int
    components: np.ndarray  # [keypoints' coordinates, features]

    @classmethod
    def fitted(cls, name: str, cameras: Sequence[Frames], size: int) -> Self:
        """To a sample of each camera's frames."""
        from irl.core.keypoints import load_keypoints

        name = str(Path(name).resolve()) if Path(name).is_dir() else name
        longest = max(max(image_of(frames.shape[1:])[1:3]) for frames in cameras)
        side = min(max(SIDE_STEP * math.ceil(longest / SIDE_STEP), LEAST_SIDE), MOST_SIDE)
        model = load_keypoints(name)
        films = [chain.from_iterable(_pieces(frames)) for frames in cameras]
        components = steadiest_components(partial(_keypoints, model, side), films, size)
        return cls(name, model.digest(), side, components.astype(np.float32))

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> Self:
        return cls(str(state["name"]), state["digest"], min(state["side"], MOST_SIDE), state["components"])

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "digest": self.digest, "side": self.side, "components": self.components}

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and other processes load the model for themselves."""
        return self.restored, (self.state(),)

    def sees_as(self, other: "Backbone | None") -> bool:
        if other is None or (self.digest, self.side) != (other.digest, other.side):
            return False
        return np.array_equal(self.components, other.components)

    @cached_property
    def model(self) -> "Keypoints":
        from irl.core.keypoints import load_keypoints

        model = load_keypoints(self.name)
        if model.digest() != self.digest:
            raise InputError(
                f"The backbone {self.name} has other weights than those that this was trained with."
            )
        return model

    def features(self, frames: Frames) -> np.ndarray:
        """Of [B, ...] frames, of which it asks for a few at a time."""
        pieces = [_keypoints(self.model, self.side, some) @ self.components for some in _pieces(frames)]
        return np.vstack([np.empty((0, self.components.shape[1]), np.float32), *pieces])

    def space(self, raw: Space) -> Space:
        """With features in the place of each image."""
        features = Box(-np.inf, np.inf, self.components.shape[1:])
        return map_parts(lambda part: features if is_image(part) else part, raw)

    def observation(self, space: Space, raw: Tree) -> Tree:
        """The same for a value. What is no image of the `space`, such as features, stays as it is."""
        if isinstance(space, Dict) and isinstance(raw, Mapping):
            return {key: self.observation(space.spaces.get(key, Space()), raw[key]) for key in raw}
        if isinstance(space, Tuple) and isinstance(raw, tuple | list) and len(raw) == len(space):
            return tuple(map(self.observation, space.spaces, raw))
        if not is_image(space):
            return raw
        frames, shape = np.asarray(raw), space.shape or ()
        if frames.shape[-len(shape) :] == shape:
            batch = frames.shape[: -len(shape)]
            return self.features(frames.reshape(-1, *shape)).reshape(*batch, self.components.shape[1])
        if frames.dtype.kind != "f" or frames.shape[-1:] != self.components.shape[1:]:
            raise InputError(f"An image has the shape {frames.shape}, where the env has {shape}.")
        return frames


def _pieces(frames: Frames) -> Iterator[np.ndarray]:
    return (frames[start : start + FRAMES_AT_ONCE] for start in range(0, frames.shape[0], FRAMES_AT_ONCE))


def _keypoints(model: "Keypoints", side: int, frames: np.ndarray) -> np.ndarray:
    from irl.core.keypoints import keypoints_of

    return keypoints_of(model, side, _single(frames.shape[1:]), np.ascontiguousarray(frames))


def _single(shape: tuple[int, ...]) -> Image:
    image = image_of(shape)
    if (image.before, image.after) not in ((1, 1), (3, 1), (1, 3), (1, 4)):
        raise InputError(
            f"A backbone takes one grey or colour picture, and this image has the shape {shape}. "
            "To show the policy several frames, use --policy.frames."
        )
    return image

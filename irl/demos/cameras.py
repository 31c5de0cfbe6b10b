"""Turns the demos' cameras into what a run learns from: pixels, or a backbone's features."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from irl.core.backbone import Backbone, Frames
from irl.core.trees import map_leaves, named_leaves
from irl.demos.dataset import Demos
from irl.demos.read.videos import FOOTAGE, Filmed
from irl.demos.stated import with_unread
from irl.demos.successors import Successors

SAMPLED_FRAMES = 512  # of all cameras together, to which a backbone's components are fitted


def frames_of(leaf: np.ndarray) -> Frames | None:
    """None unless it is a camera."""
    if leaf.dtype == FOOTAGE:
        return Filmed(leaf)
    return leaf if leaf.dtype == np.uint8 and leaf.ndim > 3 else None


def footage(demos: Demos) -> dict[str, np.ndarray]:
    """By the name of its camera."""
    leaves = named_leaves(demos.observations, "")
    return {path.rpartition("/")[2]: leaf for path, leaf in leaves if leaf.dtype == FOOTAGE}


def decoded(demos: Demos, max_gb: float) -> Demos:
    """Videos that would not fit are left unread."""
    if not (filmed := footage(demos)):
        return demos
    if sum(math.prod(Filmed(leaf).shape) for leaf in filmed.values()) <= max_gb * 1e9:
        return _with_cameras(demos, lambda frames: frames[:])

    def without(tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        rest = {key: without(part) for key, part in tree.items() if key not in filmed}
        return next(iter(rest.values())) if len(tree) > len(rest) == 1 else rest

    rest = {name: without(getattr(demos, name)) for name in ("observations", "next_observations")}
    return with_unread(replace(demos, **rest), [*demos.unread, *filmed])


def fitted_backbone(name: str, demos: Demos, size: int) -> Backbone:
    cameras = [leaf for _, leaf in named_leaves(demos.observations, "") if frames_of(leaf) is not None]
    rows = np.unique(np.linspace(0, demos.steps - 1, SAMPLED_FRAMES // len(cameras)).astype(int))
    return Backbone.fitted(name, [frames_of(leaf[rows]) for leaf in cameras], size)


def seen_by(backbone: Backbone, demos: Demos) -> Demos:
    """Each frame is encoded once, though it is a next observation too."""
    return _with_cameras(demos, backbone.features)


def _with_cameras(demos: Demos, convert: Callable[[Frames], np.ndarray]) -> Demos:
    def observed(leaf: np.ndarray) -> np.ndarray:
        frames = frames_of(leaf)
        return leaf if frames is None else convert(frames)

    def following(raw: np.ndarray, seen: np.ndarray, own: Any) -> Any:
        if seen is raw:
            return own
        if isinstance(own, Successors):
            breaks = own.breaks
        else:
            breaks = np.union1d(demos.unchained_rows(), demos.episode_ends - 1)
        return Successors(seen, breaks, observed(own[breaks]))

    observations = map_leaves(observed, demos.observations)
    successors = map_leaves(following, demos.observations, observations, demos.next_observations)
    return replace(demos, observations=observations, next_observations=successors)

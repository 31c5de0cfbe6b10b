"""The wrappers that demos were recorded through, as names and plain values in the env's kwargs."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from irl.errors import InputError

WRAPPERS = "additional_wrappers"  # the key in an env's kwargs, as in Gymnasium's EnvSpec

# Those of Gymnasium that their arguments decide. The others take code, or learn statistics that are lost.
_REBUILT = {
    *("ClipAction", "DiscretizeAction", "RepeatAction", "RescaleAction", "StickyAction"),
    *("DelayObservation", "DiscretizeObservation", "FilterObservation", "FlattenObservation"),
    *("FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation", "RescaleObservation"),
    *("ReshapeObservation", "ResizeObservation", "TimeAwareObservation"),
    *("AtariPreprocessing", "ClipReward", "TimeLimit"),
}
_ONLY_WATCHING = {
    *("Autoreset", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("HumanRendering", "RecordVideo", "RenderCollection"),
    "minari.data_collector.data_collector:DataCollector",
}


def wrappers_in(specs: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Those of an EnvSpec's that change the task. Any but Gymnasium's own is named with its module."""
    wrappers = []
    for spec in specs:
        module, _, name = str(spec.get("entry_point")).rpartition(":")
        if not module.startswith("gymnasium.wrappers"):
            name = f"{module}:{name}"
        if name not in _ONLY_WATCHING:
            wrappers.append({"name": name, "kwargs": spec.get("kwargs") or {}})
    return wrappers


def wrapped(env: gym.Env, wrappers: Iterable[Mapping[str, Any]]) -> gym.Env:
    """The first is the innermost. No name makes this import anything."""
    for wrapper in wrappers:
        if wrapper["name"] not in _REBUILT:
            raise InputError(
                f"The wrapper {wrapper['name']} cannot be rebuilt from a file. Name an env that has it, by "
                "an id of its own with --env or by a factory. To do without it, pass --env-kwargs "
                + shlex.quote(json.dumps({WRAPPERS: []}))
            )
        given = wrapper.get("kwargs", {})
        # JSON has no tuples, which shapes must be.
        kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
        env = getattr(gym.wrappers, wrapper["name"])(env, **kwargs)
    return env

"""Every check of demos against an env, as `train`, `inspect` and `convert` run them."""

import inspect
import json
import logging
import random
import shlex
import warnings as python_warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator

from irl.core.spaces import Spaces
from irl.demos.assemble.records import KEEP_IMAGES
from irl.demos.check.dynamics import action_scale_warnings, replay_warnings
from irl.demos.check.probe import Probe
from irl.demos.check.scales import scale_warnings, stillness_warnings, stuck_column_warnings
from irl.demos.check.shapes import Misfit, fit_to_env, match_shapes, own_warnings, require_finite
from irl.demos.dataset import Demos
from irl.demos.families import for_tasks
from irl.envs.absent import NoEnv
from irl.envs.factory import EnvFactory, same_id
from irl.errors import EnvError, InputError
from irl.tasks.simplex import Simplex

log = logging.getLogger(__name__)


def checked(demos: Demos, env: EnvFactory) -> tuple[Demos, list[str]]:
    """The demos as the env understands them, and all that is doubtful about them."""
    demos = for_tasks(demos, env.spaces, env.name)
    require_finite(demos)
    try:
        demos, warnings = fit_to_env(demos, env.spaces, env.time_limit, env.name)
    except Misfit as misfit:
        raise InputError(f"{misfit} {_cure(demos, env)}") from misfit
    if isinstance(env, NoEnv):
        return demos, unchecked(demos) + warnings + _guesses(env.spaces)
    if demos.env_id and env.id and not same_id(demos.env_id, env.id):
        warnings.append(f"The demos were recorded on {demos.env_id}, and the env is {env.id}.")
    # A device is not moved only to check the demos.
    compared = stillness_warnings(demos) if env.keeper else _compared(demos, env)
    return demos, own_warnings(demos) + warnings + compared


def checked_aloud(demos: Demos, env: EnvFactory, refuse: bool = False) -> Demos:
    demos, warnings = checked(demos, env)
    for warning in warnings:
        log.warning("%s", warning)
    return demos


def unchecked(demos: Demos) -> list[str]:
    """All that is doubtful about demos when there is no env to hold them against."""
    return own_warnings(demos) + stillness_warnings(demos)


def _guesses(spaces: Spaces) -> list[str]:
    if spaces.continuous and not isinstance(spaces.action, Simplex):
        return []
    return [
        f"The actions are taken as {spaces.action}. If they are plain numbers, pass --action-kind continuous."
    ]


def _compared(demos: Demos, env: EnvFactory) -> list[str]:
    """What shows beside a few steps of the env, in a copy that training never uses."""
    with _global_streams_kept(), closing(env.make()) as world:
        probe = Probe(demos, world, env.spaces, env.name)
        try:
            if still := stillness_warnings(demos, probe):
                return still
            if (replayed := replay_warnings(probe)) is not None:
                return replayed and replayed + scale_warnings(probe)
            return action_scale_warnings(probe) or scale_warnings(probe) or stuck_column_warnings(probe)
        except EnvError as error:  # if training meets it too, it has its own way to stop
            return [f"The demos could not be compared with {env.name}. {error}"]


@contextmanager
def _global_streams_kept() -> Iterator[None]:
    """A user's env may draw from them, and its run must not depend on how much it was probed."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _cure(demos: Demos, env: EnvFactory) -> str:
    """Versions and switches of one env differ in their observations, so one of those may fit."""
    if env.spaces.images and any(KEEP_IMAGES in note for note in demos.assumptions):
        return f"Their images were left out. {KEEP_IMAGES}"
    with python_warnings.catch_warnings(action="ignore"):
        for env_id, kwargs in _relatives(env):
            with suppress(InputError):
                match_shapes(demos, EnvFactory(env_id, kwargs, env_id).spaces, [])
                flag = f" --env-kwargs {shlex.quote(json.dumps(kwargs))}" if kwargs else ""
                return f"Their shapes fit: --env {env_id}{flag}"
    return "Check --env and --env-kwargs."


def _relatives(env: EnvFactory) -> Iterator[tuple[str, dict[str, Any]]]:
    """The env with one switch turned, then its other versions. Gymnasium's own are safe to try."""
    own = gym.registry.get(env.id or "")
    if own is None:
        return
    family = [
        spec for spec in gym.registry.values() if (spec.namespace, spec.name) == (own.namespace, own.name)
    ]
    for spec in sorted(family, key=lambda spec: (spec is not own, -(spec.version or 0))):
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("gymnasium.envs."):
            yield spec.id, {}
            given = env.kwargs if spec is own else {}
            yield from ((spec.id, given | {name: not given.get(name, on)}) for name, on in _switches(spec))


def _switches(spec: EnvSpec) -> list[tuple[str, bool]]:
    try:
        parameters = inspect.signature(load_env_creator(str(spec.entry_point))).parameters
    except (ImportError, gym.error.Error):
        return []
    return [(name, given.default) for name, given in parameters.items() if isinstance(given.default, bool)]

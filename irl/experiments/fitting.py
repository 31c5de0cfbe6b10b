"""Every check of demos against an env, as `train`, `inspect` and `convert` run them."""

import inspect
import json
import shlex
import warnings as python_warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from irl.demos.assembly import KEEP_IMAGES
from irl.demos.checks import Misfit, fit_to_env, match_shapes, own_warnings, require_finite
from irl.demos.dataset import Demos
from irl.demos.dynamics import replay_warnings
from irl.demos.families import for_tasks
from irl.envs.factory import EnvFactory, same_id
from irl.errors import InputError


def checked(demos: Demos, env: EnvFactory) -> tuple[Demos, list[str]]:
    """The demos as the env understands them, and all that is doubtful about them."""
    demos = for_tasks(demos, env.spaces, env.name)
    require_finite(demos)
    try:
        demos, warnings = fit_to_env(demos, env.spaces, env.time_limit, env.name)
    except Misfit as misfit:
        raise InputError(f"{misfit} {_cure(demos, env)}") from misfit
    if demos.env_id and env.id and not same_id(demos.env_id, env.id):
        warnings.append(f"The demos were recorded on {demos.env_id}, and the env is {env.id}.")
    with env.make() as world:
        warnings += replay_warnings(demos, world, env.name)
    return demos, own_warnings(demos) + warnings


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

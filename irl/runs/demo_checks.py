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

from irl.core.runtime import one_blas_thread
from irl.core.spaces import Spaces
from irl.core.trees import Tree, named_leaves
from irl.demos.cameras import seen_by
from irl.demos.check.comparing import findings_of
from irl.demos.check.findings import Finding
from irl.demos.check.probe import Probe
from irl.demos.check.shapes import (
    Misfit,
    fit_to_env,
    hidden_time_limit,
    match_shapes,
    own_warnings,
    require_finite,
)
from irl.demos.check.stated import rate_findings, reset_findings, unit_findings
from irl.demos.check.stillness import stillness_findings
from irl.demos.dataset import Demos
from irl.demos.families import for_tasks
from irl.demos.source import listed
from irl.envs.absent import NoEnv
from irl.envs.factory import EnvFactory, same_id
from irl.errors import EnvError, InputError
from irl.policies.devices import is_device
from irl.secrets import hidden
from irl.tasks.simplex import Simplex

log = logging.getLogger(__name__)


def checked(demos: Demos, env: EnvFactory) -> tuple[Demos, list[str]]:
    """The demos as the env understands them, and all that is doubtful or wrong about them."""
    demos, findings = _examined(demos, env)
    return demos, [finding.warning for finding in findings]


def checked_aloud(
    demos: Demos, env: EnvFactory, refuse: bool = False, returns: bool = False, for_policy: bool = True
) -> Demos:
    """With `refuse`, what is clearly wrong is an error. A learner from `returns` needs sure endings."""
    demos, findings = _examined(demos, env, for_policy)
    if returns and refuse and (unsure := hidden_time_limit(demos)):
        notes: list[str] = []
        demos = demos.timed_out_at(int(demos.lengths.max()), notes)
        findings = [one for one in findings if one.text not in unsure]
        findings += _doubts([f"{note} If they are true ends, add --trust-demos." for note in notes])
    _report(findings, refuse)
    return demos


def checked_quietly(demos: Demos, env: EnvFactory, refuse: bool) -> Demos:
    """Before long work on them. What is merely doubtful is left to a later check."""
    demos, findings = _examined(demos, env)
    _report([finding for finding in findings if finding.clear and refuse], refuse)
    return demos


def checked_by_spaces(demos: Demos, spaces: Spaces, time_limit: int, refuse: bool) -> Demos:
    """For an env that someone else is running."""
    require_finite(demos)
    demos, warnings = fit_to_env(demos, spaces, time_limit, "the env")
    findings = unit_findings(demos, spaces, "the env", probed=False) + stillness_findings(demos)
    _report(_doubts(own_warnings(demos) + warnings) + findings, refuse)
    return demos


def _report(findings: list[Finding], refuse: bool) -> None:
    for finding in findings:
        if not (refuse and finding.clear):
            log.warning("%s", finding.text)
    faults = [finding.text for finding in findings if finding.clear]
    if refuse and faults:
        raise InputError(f"{' '.join(faults)} To learn from the demos as they are, add --trust-demos.")


def _doubts(warnings: list[str]) -> list[Finding]:
    return [Finding(text, clear=False) for text in warnings]


@one_blas_thread()
def _examined(demos: Demos, env: EnvFactory, for_policy: bool = True) -> tuple[Demos, list[Finding]]:
    if env.spaces.backbone:
        demos = seen_by(env.spaces.backbone, demos)
    demos = for_tasks(demos, env.spaces, env.name)
    require_finite(demos)
    held = _part_names(demos.observations)
    try:
        demos, warnings = fit_to_env(demos, env.spaces, env.time_limit, env.name)
    except Misfit as misfit:
        raise InputError(f"{misfit} {_cure(demos, env)}") from misfit
    warnings = own_warnings(demos, for_policy) + warnings
    if isinstance(env, NoEnv):
        return demos, _doubts(warnings + _guesses(env.spaces)) + stillness_findings(demos)
    is_other_env = bool(demos.env_id and env.id and not same_id(demos.env_id, env.id))
    if is_other_env:
        warnings.append(f"The demos were recorded on {demos.env_id}, and the env is {env.id}.")

    findings = _against(demos, env)
    if is_other_env or (demos.env_id and env.id and _settings(demos.env_kwargs) != _settings(env.kwargs)):
        # The user knows that the env has changed, so a change of degree is no fault of the demos.
        findings = [one._replace(clear=one.clear and not one.of_degree) for one in findings]
    return demos, _doubts(warnings) + _dropped(held, demos, env.name) + findings


def _part_names(observations: Tree) -> list[str]:
    return [path.rpartition("/")[2] for path, _ in named_leaves(observations, "")]


def _dropped(held: list[str], demos: Demos, env_name: str) -> list[Finding]:
    """The demonstrator may have acted on a part, such as a goal, that the policy would never see."""
    kept = _part_names(demos.observations)
    if len(kept) >= len(held):
        return []
    names = [name for name in held if name not in kept]
    text = (
        f"The demos' observations hold {listed(names)}, which {env_name} does not give. If the actions did "
        f"not depend on that, leave it out: --read.without {shlex.join(names)}."
    )
    return [Finding(text)]


def _settings(kwargs: dict[str, Any]) -> str:
    """Those that may change what a step does."""
    others = {key: value for key, value in kwargs.items() if key not in ("max_episode_steps", "render_mode")}
    return json.dumps(hidden(others), sort_keys=True, default=str)


def _against(demos: Demos, env: EnvFactory) -> list[Finding]:
    """A device is not moved only to check the demos, nor is any env sent actions in another unit."""
    has_steps = bool(demos.has_successor.any())  # loose pairs would be replayed in no order
    may_move = has_steps and env.gate.open and not is_device(env, demos=demos)
    may_move &= not env.spaces.backbone  # compression alone would make a video's features differ
    stated = unit_findings(demos, env.spaces, env.name, probed=may_move)
    if has_steps:
        stated += reset_findings(demos, env.spaces, env.time_limit, env.name)
    if stated:
        return stated
    if not (may_move or demos.fps):
        return stillness_findings(demos)
    with _global_streams_kept(), closing(env.make()) as world:
        if not may_move:
            return stillness_findings(demos) + rate_findings(demos, world, env.name, None)
        try:
            probe = Probe(demos, world, env.spaces, env.name, env.simulated)
            return findings_of(probe, env.mdp.transitions if env.mdp else None)
        except EnvError as error:
            return [Finding(f"The demos could not be compared with {env.name}. {error}")]


def _guesses(spaces: Spaces) -> list[str]:
    if spaces.continuous and not isinstance(spaces.action, Simplex):
        return []
    return [
        f"The actions are taken as {spaces.action}. If they are plain numbers, pass --action-kind continuous."
    ]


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

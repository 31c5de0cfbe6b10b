"""Training an expert on an env's reward, and an imitator on demos."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from irl import bundled
from irl.config.resolve import merge, read_settings, resolve_expert, resolve_imitation, validate
from irl.config.schema import Config, ImitationConfig
from irl.core.files import PathLike
from irl.core.runtime import cpu_settings
from irl.demos.checks import fit_to_env, own_warnings, require_finite
from irl.demos.dataset import Demos
from irl.demos.expert import expert_data
from irl.demos.hdf5 import load_demos, save_demos
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.errors import InputError
from irl.experiments.monitor import Monitor
from irl.experiments.policies import record
from irl.experiments.runs import DEMOS_FILE, Run, check_output, create_run
from irl.stopwatch import command_start
from irl.training import recipes

log = logging.getLogger(__name__)

# Recorded from a bundled expert: episodes to learn from, and more that are held out for `recovery`.
BUNDLED_EPISODES, HELD_OUT_EPISODES = 10, 2


def train_expert(
    env: EnvSource | None = None,
    *,
    out: PathLike,
    config: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy on the env's own reward.

    Other keywords are settings, with a dict for each section. They win over the file `config`.
    """
    started = command_start()
    settings = merge(read_settings(config), _given(settings))
    asked = validate(settings, Config)
    check_output(out, force)
    factory = _choose_env(env, asked, demos=None)
    resolved = resolve_expert(settings | _env_settings(factory), discrete=factory.spaces.discrete)
    with cpu_settings(resolved.threads):
        training = recipes.reinforcement(resolved, factory)
        run = create_run(out, resolved)
        Monitor(run, resolved, factory, training, None, started).train()
    return run


def train(
    demos: Demos | PathLike | None = None,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    config: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> Run:
    """Learn a policy and a reward from demos. With none given, the env's bundled expert records them.

    Other keywords are settings, with a dict for each section. They win over the file `config`.
    """
    started = command_start()
    settings = merge(read_settings(config), _given(settings))
    asked = validate(settings, ImitationConfig)
    check_output(out, force)

    source = demos if demos is not None else asked.demos
    loaded = source if source is None or isinstance(source, Demos) else load_demos(source)
    factory = _choose_env(env, asked, loaded)
    resolved = resolve_imitation(
        settings | _env_settings(factory),
        discrete=factory.spaces.discrete,
        has_actions=loaded is None or loaded.actions is not None,
    )
    if loaded is None:
        resolved = replace(resolved, episodes=resolved.episodes or BUNDLED_EPISODES)
        loaded = _record_bundled(factory, resolved)
    # Demos with no file of their own are kept in the run, where `recovery` finds them.
    own_file = None if source is None or isinstance(source, Demos) else Path(source)
    resolved = replace(resolved, demos=str(own_file.resolve()) if own_file else None)

    used = _checked(loaded.first(resolved.episodes), factory)
    expert = expert_data(used, factory.spaces, resolved.subsample, resolved.seed)
    with cpu_settings(resolved.threads):
        training = recipes.imitation(resolved, factory, expert)
        run = create_run(out, resolved)
        if own_file is None:
            save_demos(loaded, run.path / DEMOS_FILE)
        log.info(
            "Learning %s by %s from %d transitions of %d episodes.",
            factory.name,
            "bc" if resolved.method == "bc" else f"{resolved.method} with {resolved.agent}",
            len(expert.rows),
            used.episodes,
        )
        Monitor(run, resolved, factory, training, _demo_return(used), started).train()
    return run


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _choose_env(named: EnvSource | None, asked: Config, demos: Demos | None) -> EnvFactory:
    saved_id = asked.env or (demos.env_id if demos else None)
    saved_kwargs = demos.env_kwargs if demos and same_id(saved_id, demos.env_id) else None
    if isinstance(named, str) and demos and same_id(named, demos.env_id):
        saved_id, saved_kwargs = demos.env_id, demos.env_kwargs
    return choose_env(named, asked.env_kwargs, saved_id, saved_kwargs)


def _env_settings(factory: EnvFactory) -> dict[str, Any]:
    return {"env": factory.id, "env_kwargs": factory.kwargs}


def _record_bundled(factory: EnvFactory, config: ImitationConfig) -> Demos:
    name = next((name for name in bundled.experts() if same_id(name, factory.id)), None)
    if name is None:
        raise InputError(
            f"No demos were given, and no expert is bundled for {factory.name}. Pass --demos, made with "
            f"`irl expert` and `irl record`, or choose from: {', '.join(bundled.experts())}."
        )
    episodes = (config.episodes or BUNDLED_EPISODES) + HELD_OUT_EPISODES
    log.info("Recording %d episodes from the bundled %s expert.", episodes, name)
    return record(
        bundled.experts()[name],
        factory.source,
        env_kwargs=factory.kwargs,
        episodes=episodes,
        seed=config.seed,
    )


def _checked(demos: Demos, factory: EnvFactory) -> Demos:
    require_finite(demos)
    demos, warnings = fit_to_env(demos, factory.spaces, factory.time_limit, factory.name)
    if demos.env_id and factory.id and not same_id(demos.env_id, factory.id):
        warnings.append(f"The demos were recorded on {demos.env_id}, and the env is {factory.id}.")
    for warning in own_warnings(demos) + warnings:
        log.warning("%s", warning)
    return demos


def _demo_return(demos: Demos) -> float | None:
    """The return that scores 1. A cut-off episode would lower it, so those count only if all are."""
    returns = demos.returns
    if returns is None or not np.isfinite(returns).all():
        return None
    return float(returns[demos.finished].mean() if demos.finished.any() else returns.mean())

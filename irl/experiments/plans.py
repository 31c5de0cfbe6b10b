"""Everything that is settled and checked before a run touches the disk."""

import logging
import os
from typing import NamedTuple

from msgspec.structs import replace

from irl import bundled
from irl.config.presets import Settings
from irl.config.resolve import resolve_expert, resolve_imitation, validate
from irl.config.schema import Config, ImitationConfig
from irl.core.files import read_json
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData
from irl.demos.loading import DemoSource, locate, read_demos
from irl.demos.points import SHAPES, as_rows, names_shape, read_points
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.errors import InputError
from irl.experiments.evaluator import Target
from irl.experiments.fitting import checked
from irl.experiments.logs import require_trackers
from irl.experiments.policies import record
from irl.training import recipes
from irl.training.loop import Training

log = logging.getLogger(__name__)

# Recorded from a bundled expert: episodes to learn from, and more that are held out for `recovery`.
BUNDLED_EPISODES, HELD_OUT_EPISODES = 10, 2


class Plan(NamedTuple):
    config: Config
    env: EnvFactory
    target: Target | None = None
    demos: Demos | None = None  # with the held-out episodes, where no file has them

    def build(self) -> Training:
        require_trackers(self.config.log)
        if self.target is None:
            return recipes.reinforcement(self.config, self.env)
        assert isinstance(self.config, ImitationConfig)
        return recipes.imitation(self.config, self.env, self.target.expert)


def plan_expert(env: EnvSource | None, settings: Settings) -> Plan:
    factory = env_for(env, validate(settings, Config), demos=None)
    return Plan(resolve_expert(settings | _env_settings(factory), discrete=factory.spaces.discrete), factory)


def plan_imitation(demos: DemoSource | None, env: EnvSource | None, settings: Settings) -> Plan:
    asked = validate(settings, ImitationConfig)
    source = asked.demos if demos is None else demos
    if asked.method == "smm":
        return _plan_matching(source, env, asked, settings)
    file = locate(source).resolve() if isinstance(source, str | os.PathLike) else None
    loaded = None if source is None else read_demos(source, asked.read, asked.episodes if file else None)
    factory = env_for(env, asked, loaded)
    config = resolve_imitation(
        settings | _env_settings(factory) | {"demos": file},
        discrete=factory.spaces.discrete,
        has_actions=loaded is None or loaded.actions is not None,
        finite=factory.mdp is not None,
        terminates=factory.mdp is not None and factory.mdp.terminates,
    )
    if loaded is None:
        episodes = config.episodes or BUNDLED_EPISODES
        config = replace(config, episodes=episodes)
        loaded = _record_bundled(factory, episodes + HELD_OUT_EPISODES, config.seed)
    used, warnings = checked(loaded.first(config.episodes), factory)
    for warning in warnings:
        log.warning("%s", warning)
    return Plan(config, factory, Target.of(used, factory, config.subsample, config.seed), loaded)


def _plan_matching(
    source: DemoSource | None, env: EnvSource | None, asked: ImitationConfig, settings: Settings
) -> Plan:
    if source is None:
        raise InputError(f"smm needs points to match. Pass --demos FILE, or one of: {', '.join(SHAPES)}.")
    points = read_points(source, asked.read, asked.episodes)
    factory = env_for(env, asked, points)
    file = source if isinstance(source, str | os.PathLike) else None
    if file and not names_shape(file):
        file = locate(file).resolve()
    config = resolve_imitation(
        settings | _env_settings(factory) | {"demos": file},
        discrete=factory.spaces.discrete,
        has_actions=False,
    )
    rows = as_rows(points, factory.spaces, config.discriminator.columns, config.subsample, config.seed)
    return Plan(config, factory, Target(ExpertData(rows, end_rate=0), mean_return=None, survival=1), points)


def env_for(named: EnvSource | None, asked: Config, demos: Demos | None) -> EnvFactory:
    """The user's own word comes first, then a config file's, then the demos'."""
    saved_id = named if isinstance(named, str) else asked.env or (demos.env_id if demos else None)
    saved_kwargs = demos.env_kwargs if demos and same_id(saved_id, demos.env_id) else None
    return choose_env(named, asked.env_kwargs, saved_id, saved_kwargs)


def _env_settings(factory: EnvFactory) -> Settings:
    return {"env": factory.id, "env_kwargs": factory.kwargs}


def _record_bundled(factory: EnvFactory, episodes: int, seed: int) -> Demos:
    name = next((name for name in bundled.experts() if same_id(name, factory.id)), None)
    if name is None:
        raise InputError(
            f"No demos were given, and no expert is bundled for {factory.name}. Pass --demos, made with "
            f"`irl expert` and `irl record`, or choose from: {', '.join(bundled.experts())}."
        )
    log.info("Recording %d episodes from the bundled %s expert.", episodes, name)
    policy = bundled.experts()[name]
    stochastic = read_json(policy.with_suffix(".json")).get("stochastic", False)
    return record(
        policy, factory.source, env_kwargs=factory.kwargs, episodes=episodes, seed=seed, stochastic=stochastic
    )

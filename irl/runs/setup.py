"""From settled settings to all that a run learns from, checked against the env before the disk is touched."""

import logging
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from irl import bundled
from irl.compile.backend import find_device
from irl.config.fields import Settings
from irl.config.layers import Layer
from irl.config.methods import AdvantageWeightingConfig
from irl.config.schema import Config, ImitationConfig
from irl.core.batch import pixel_columns
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData
from irl.demos.families import first_of_each, for_tasks
from irl.demos.loading import DemoSource
from irl.demos.points import as_rows
from irl.demos.pooling import file_of_episodes
from irl.demos.selection import known_returns, return_weights, selected
from irl.demos.source import listed
from irl.envs.factory import EnvFactory, EnvSource, same_id
from irl.envs.gate import Gate
from irl.envs.opening import open_env
from irl.errors import InputError
from irl.io.files import read_json
from irl.methods.fixed_reward import FixedReward
from irl.nets.encoders import OwnEncoder
from irl.policies.corrected import Base
from irl.policies.given_rewards import ENV_REWARD, resumed_reward, reward_to_train_on
from irl.policies.loading import LoadedPolicy, load_expert, require_fit
from irl.policies.playing import record
from irl.runs.actions import coded_for, require_no_mask_in_info
from irl.runs.clips import motion_target
from irl.runs.demo_checks import checked_aloud
from irl.runs.logs import require_trackers
from irl.runs.relating import suits_playing_base, with_base_relations
from irl.runs.seeing import through_backbone
from irl.runs.settling import (
    HELD_OUT_EPISODES,
    Given,
    Settled,
    bundled_expert,
    chosen_demos,
    episodes_to_record,
    settle_expert,
    settle_imitation,
    test_env_for,
)
from irl.runs.target import Target
from irl.runs.training_data import training_data
from irl.training.building import build_trainer
from irl.training.parts import method_of
from irl.training.team import Team
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

NOTHING_GIVEN = Given()


class Setup(NamedTuple):
    config: Config
    env: EnvFactory
    target: Target | None = None
    demos: Demos | None = None  # with the held-out episodes, where no file has them
    test_env: EnvFactory | None = None
    encoder: OwnEncoder | None = None
    teacher: LoadedPolicy | None = None
    reward: FixedReward = ENV_REWARD
    plugins: Plugins = NO_PLUGINS
    base: Base | None = None

    def build(self, team: Team | None = None) -> Trainer:
        require_trackers(self.config.log)
        method = method_of(self.config, self.plugins) if self.target or self.config.demo_free else self.reward
        demos = self.target.expert if self.target else None
        own = self.encoder, self.teacher, self.plugins
        return build_trainer(self.config, self.env, method, demos, *own, team, self.base)


def set_up(settled: Settled, given: Given, alone: bool = True) -> Setup:
    """The env is first reset and stepped here. A team relies on the demos, so that its processes agree."""
    config, env = settled.settings.config, settled.env
    find_device(config.device)
    require_trackers(config.log)
    require_no_mask_in_info(config, env)
    setup = Setup(
        config,
        env,
        test_env=settled.test_env,
        encoder=given.network,
        plugins=given.plugins,
        base=settled.base,
    )
    if isinstance(config, ImitationConfig) and not (config.demo_free or config.matches_points):
        return _with_demos(setup, settled, config, alone)
    _centre_on_a_start(env, config)
    if settled.loaded is not None:
        return setup._replace(target=_points_target(settled.loaded, config, env), demos=settled.loaded)
    reward = reward_to_train_on(given.reward, config.reward, env, config.gamma, given.plugins)
    return setup._replace(reward=reward)


def set_up_imitation(
    demos: DemoSource | None, env: EnvSource | None, settings: Settings, given: Given = NOTHING_GIVEN
) -> Setup:
    return set_up(settle_imitation(demos, env, [Layer("argument", settings)], given), given)


def set_up_expert(env: EnvSource | None, settings: Settings, given: Given = NOTHING_GIVEN) -> Setup:
    return set_up(settle_expert(env, [Layer("argument", settings)], given), given)


def _with_demos(setup: Setup, settled: Settled, config: ImitationConfig, alone: bool) -> Setup:
    env, loaded, chosen = setup.env, settled.loaded, settled.chosen
    if loaded is None or chosen is None:
        loaded = _recorded(config, env, settled.teacher)
        chosen = chosen_demos(loaded, config)
    if config.encoder.backbone and env.spaces.images:
        loaded = chosen = through_backbone(chosen, config, env)
    if config.reads_motion:
        target = motion_target(chosen, config, env)
    else:
        target = _target(chosen, config, env, setup.base, alone)
    if target.expert.relations or config.encoder.related:
        replay = replace(config.replay, guessed=chosen.actions is None)
        config = replace(config, encoder=replace(config.encoder, related=True), replay=replay)
    if settled.teacher:
        require_fit(settled.teacher, env)
    # Recovery chooses again from the run's copy, so a selection must find the episodes as they were read.
    whole = for_tasks(loaded, env.spaces, env.name) if config.select is None else loaded
    return setup._replace(config=config, target=target, demos=whole, teacher=settled.teacher)


def _target(
    chosen: Demos, config: ImitationConfig, factory: EnvFactory, base: Base | None, alone: bool
) -> Target:
    """It also settles the factory's spaces, whose offsets and units come from the demos."""
    if config.weights and factory.spaces.task:
        raise InputError("--weights is for pooled files of one env. The tasks of a family count equally.")
    chosen = for_tasks(chosen, factory.spaces, factory.name)
    used = first_of_each(chosen, config.episodes, factory.spaces)
    used = checked_aloud(used, factory, not config.trust_demos, returns="rewards" in config.method_row.needs)
    factory.spaces = spaces = coded_for(used, config, factory)
    weights = _episode_weights(used, config, spaces)
    expert = training_data(used, spaces, config, weights, factory.time_limit, base)
    if base and alone and suits_playing_base(used, factory, config):
        expert = with_base_relations(expert, base, factory, config)
    names = spaces.column_names(used.columns.get("observations", []))
    if expert.relations:
        found = expert.relations.in_words(names)
        log.info("%s --relations none keeps the columns as they are.", " ".join(found))
    if expert.destination:
        log.info(
            "The reward is for leaving these as the demos do: %s.",
            listed(own.named(names) for own in expert.destination),
        )
    return Target.of(used, expert, factory)


def _episode_weights(demos: Demos, config: ImitationConfig, spaces: Spaces) -> np.ndarray:
    """How often their steps are drawn. The tasks of a family count equally, whatever their returns."""
    weights = np.take(config.weights, file_of_episodes(demos)) if config.weights else np.ones(demos.episodes)
    own = config.method_settings
    if isinstance(own, AdvantageWeightingConfig) and not spaces.task:
        return weights * return_weights(known_returns(demos, config.method), own.return_weighting)
    return weights


def _recorded(config: ImitationConfig, env: EnvFactory, teacher: LoadedPolicy | None) -> Demos:
    episodes = episodes_to_record(config)
    if teacher:
        return record(teacher, env, episodes=episodes, seed=config.seed)
    name = bundled_expert(env, "No demos were given", "--demos, made with `irl expert` and `irl record`")
    episodes += HELD_OUT_EPISODES
    log.info("Recording %d episodes from the bundled %s expert.", episodes, name)
    policy = bundled.experts()[name]
    stochastic = read_json(policy.with_suffix(".json")).get("stochastic", False)
    return record(policy, env, episodes=episodes, seed=config.seed, stochastic=stochastic)


def _points_target(points: Demos, config: ImitationConfig, env: EnvFactory) -> Target:
    spaces, frames = env.spaces, config.policy.frames
    chosen = selected(points, config.select).at_most(config.episodes)
    rows = as_rows(chosen, spaces, config.discriminator.columns, config.subsample, config.seed, frames)
    expert = ExpertData(Table.holding(rows.numpy(), pixel_columns(spaces, frames)), end_rate=0)
    return Target(expert, mean_return=None, survival=1)


def _centre_on_a_start(factory: EnvFactory, config: Config) -> None:
    """Without demos, a first observation shows which columns lie far from zero."""
    if any(not np.can_cast(np.dtype(part.space.dtype), np.float32) for part in factory.spaces.parts):
        with open_env(factory, config.workers) as env:
            start = env.reset(seed=0)[0]
        factory.spaces.encode_obs(start)  # names a wrong shape
        factory.spaces = factory.spaces.centred_on(start)


def set_up_resuming(config: Config, env: EnvFactory, saved: State, given: Given) -> Setup:
    """`saved` is the checkpoint."""
    target = saved["target"] and Target.restored(saved["target"], env.spaces, config.policy.frames)
    env.info_key, env.gate = target.info_key if target else None, Gate.of(config)
    reward = resumed_reward(given.reward, config, saved["reward"], env.spaces, given.network, given.plugins)
    if given.expert is not None and "expert" not in config.method_row.needs:
        raise InputError("--expert is for dagger, and this run is not one.")
    test_env = test_env_for(config, env, given)
    if test_env and given.test_env is not None and not same_id(test_env.name, config.test_env):
        raise InputError(
            f"The run was tested on {config.test_env or 'no second env'}, not on {test_env.name}."
        )
    teacher = load_expert(given.expert, getattr(config, "expert", None))
    if teacher:
        require_fit(teacher, env)
    if given.base is not None and not config.base:
        raise InputError("--base is for a run that corrects a base, and this run does not.")
    base = Base.restored(saved["base"], given.base).ready_for(env.spaces, config) if config.base else None
    return Setup(config, env, target, None, test_env, given.network, teacher, reward, given.plugins, base)

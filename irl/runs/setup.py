"""Everything that is settled and checked before a run touches the disk."""

import dataclasses
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from irl import bundled
from irl.config.fields import Settings
from irl.config.layers import merge
from irl.config.methods import AdvantageWeightingConfig
from irl.config.refusing import NONE_CHOSEN, Chosen
from irl.config.resolve import C, resolve_expert, resolve_imitation
from irl.config.schema import Config, ImitationConfig
from irl.config.validation import validate
from irl.core.batch import pixel_columns
from irl.core.credentials import supplying
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData
from irl.demos.families import first_of_each, for_tasks, per_task_sources
from irl.demos.loading import DemoSource, locate, read_lean
from irl.demos.points import SHAPES, as_rows, names_shape, read_points
from irl.demos.pooling import file_of_episodes
from irl.demos.rotations import in_one_spelling
from irl.demos.selection import known_returns, return_weights, selected, weighted
from irl.demos.tasks import in_turns
from irl.demos.training import read_to_learn
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.families import changed_kwargs
from irl.envs.gate import Gate
from irl.envs.opening import open_env
from irl.envs.skills import with_skills
from irl.errors import InputError
from irl.io.files import read_json
from irl.io.naming import name_of
from irl.methods.fixed_reward import FixedReward
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import ENV_REWARD, RewardSource, resumed_reward, reward_to_train_on
from irl.policies.loading import LoadedPolicy, PolicySource, load_expert, require_fit
from irl.policies.playing import record
from irl.runs.actions import coded_for, with_gate
from irl.runs.choosing import env_for
from irl.runs.clips import USUAL_FRAMES, means_motion, motion_target
from irl.runs.demo_checks import checked_aloud
from irl.runs.logs import require_trackers
from irl.runs.starting import inherited_settings
from irl.runs.target import Target
from irl.runs.training_data import training_data
from irl.runs.vetting import vet
from irl.training.building import build_trainer
from irl.training.parts import method_of
from irl.training.team import Team
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

# Recorded from a bundled expert: episodes to learn from, and more that are held out for `recovery`.
BUNDLED_EPISODES, HELD_OUT_EPISODES = 10, 2
DAGGER_EPISODES = 1  # its labels do the rest
FACTORY = "(factory)"  # begins the name of a test env that has no id


class Given(NamedTuple):
    """What the user hands over beside the env. It may be code, which a run can name but never load."""

    test_env: EnvSource | None = None
    network: OwnEncoder | None = None
    expert: PolicySource | None = None
    reward: RewardSource | None = None
    plugins: Plugins = NO_PLUGINS
    keeper: ExitStack | None = None  # of a single env
    chosen: Chosen = NONE_CHOSEN  # the user's own settings, which the run has to use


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

    def build(self, team: Team | None = None) -> Trainer:
        require_trackers(self.config.log)
        method = method_of(self.config, self.plugins) if self.target or self.config.demo_free else self.reward
        demos = self.target.expert if self.target else None
        own = self.encoder, self.teacher, self.plugins
        return build_trainer(self.config, self.env, method, demos, *own, team)


def set_up_expert(env: EnvSource | None, settings: Settings, given: Given = NOTHING_GIVEN) -> Setup:
    if "method" in settings:
        if not validate(settings, ImitationConfig).demo_free:
            raise InputError(f"The method {settings['method']} learns from demos. Use `irl train`.")
        return set_up_imitation(None, env, settings, given)
    factory = env_for(env, asked := validate(settings, Config), None, given.keeper)
    settings = merge(inherited_settings(asked.start, given.network), settings)
    if given.reward is not None:
        settings = settings | {"reward": name_of(given.reward)}
    config = _settled(resolve_expert(settings | _env_settings(factory), factory.traits), factory, given)
    _centre_on_a_start(factory, config)
    reward = reward_to_train_on(given.reward, config.reward, factory, config.gamma, given.plugins)
    return _add_given(Setup(config, factory, reward=reward), given)


def set_up_imitation(
    demos: DemoSource | None, env: EnvSource | None, settings: Settings, given: Given = NOTHING_GIVEN
) -> Setup:
    given_settings, asked = settings, validate(settings, ImitationConfig)
    settings = merge(inherited_settings(asked.start, given.network), settings)
    source = asked.demos if demos is None else demos
    if (expert := asked.expert if given.expert is None else given.expert) is not None:
        settings = settings | {"expert": name_of(expert)}
    if asked.demo_free:
        return _add_given(_set_up_without_demos(source, env, asked, settings, given), given)
    if asked.matches_points:
        return _add_given(_set_up_matching(source, env, asked, settings, given), given)
    file, loaded, settled = _read(source, asked)
    settings, asked = merge(settings, settled), validate(merge(given_settings, settled), ImitationConfig)
    asks_expert = "expert" in asked.method_row.needs
    teacher = load_expert(given.expert, asked.expert) if asks_expert else None
    chosen = loaded and chosen_demos(loaded, asked)
    factory = env_for(env, asked, chosen or (teacher.origin if teacher else None), given.keeper)
    if file and factory.spaces.task and asked.episodes and asked.select is None:
        loaded = chosen = read_lean(file, asked.read, asked.episodes * factory.spaces.tasks)
    if chosen and means_motion(chosen, asked, factory):
        settings = merge(settings, {"discriminator": {"frames": USUAL_FRAMES}})
    traits = factory.traits._replace(has_actions=loaded is None or loaded.actions is not None)
    config = resolve_imitation(settings | _env_settings(factory) | {"demos": file}, traits)
    config = _settled(config, factory, given, bundled_demos=source is None)
    if asks_expert and teacher is None:
        config = replace(config, expert=_bundled_expert(factory, "No --expert was given", "--expert POLICY"))
        teacher = load_expert(None, config.expert)
    if loaded is None or chosen is None:
        episodes = config.episodes or (DAGGER_EPISODES if teacher else BUNDLED_EPISODES)
        config = replace(config, episodes=episodes)
        loaded = (
            record(teacher, factory, episodes=episodes, seed=config.seed)
            if teacher
            else _record_bundled(factory, episodes + HELD_OUT_EPISODES, config.seed)
        )
        chosen = chosen_demos(loaded, config)
        config = replace(config, episodes=episodes if config.select is None else asked.episodes)
    target = (motion_target if config.reads_motion else _target)(chosen, config, factory)
    # Recovery chooses again from the run's copy, so a selection must find the episodes as they were read.
    whole = for_tasks(loaded, factory.spaces, factory.name) if config.select is None else loaded
    return _add_given(Setup(config, factory, target, whole, teacher=teacher), given)


def _settled(config: C, env: EnvFactory, given: Given, bundled_demos: bool = False) -> C:
    config = with_gate(config, env, given.network)
    task = env.traits._replace(bundled_demos=bundled_demos)
    vet(given.chosen, config, task, env.spaces, own_encoder=given.network is not None)
    return config


def chosen_demos(demos: Demos, asked: ImitationConfig) -> Demos:
    chosen = weighted(selected(demos, asked.select), asked.weights)
    if asked.action_kind != "continuous":
        chosen = in_one_spelling(chosen)
    if asked.episodes:
        chosen = in_turns(chosen)
    if "rewards" in asked.method_row.needs:
        known_returns(chosen.at_most(asked.episodes), asked.method)
        # How an episode ends is often all that tells it from a good one, and needs no next observation.
        chosen = dataclasses.replace(chosen, has_successor=chosen.has_successor | chosen.terminated)
    return chosen


def _target(chosen: Demos, config: ImitationConfig, factory: EnvFactory) -> Target:
    """It also settles the factory's spaces, whose offsets and units come from the demos."""
    if config.weights and factory.spaces.task:
        raise InputError("--weights is for pooled files of one env. The tasks of a family count equally.")
    chosen = for_tasks(chosen, factory.spaces, factory.name)
    used = first_of_each(chosen, config.episodes, factory.spaces)
    used = checked_aloud(used, factory, not config.trust_demos, returns="rewards" in config.method_row.needs)
    factory.spaces = spaces = coded_for(used, config, factory)
    expert = training_data(used, spaces, config, _episode_weights(used, config, spaces), factory.time_limit)
    return Target.of(used, expert, factory)


def _episode_weights(demos: Demos, config: ImitationConfig, spaces: Spaces) -> np.ndarray:
    """How often their steps are drawn. The tasks of a family count equally, whatever their returns."""
    weights = np.take(config.weights, file_of_episodes(demos)) if config.weights else np.ones(demos.episodes)
    if isinstance(own := config.method_settings, AdvantageWeightingConfig) and not spaces.task:
        return weights * return_weights(known_returns(demos, config.method), own.return_weighting)
    return weights


def _read(source: DemoSource | None, asked: ImitationConfig) -> tuple[Path | None, Demos | None, Settings]:
    """The file that holds all of the demos, if one does, the demos, and the settings that they call for."""
    if source is None:
        return None, None, {}
    episodes = asked.episodes if asked.select is None else None
    if len(several := per_task_sources(source)) > 1:
        return None, *read_to_learn(source, asked, episodes and episodes + HELD_OUT_EPISODES)
    source = several[0] if several else source
    file = locate(source).resolve() if isinstance(source, str | os.PathLike) else None
    return file, *read_to_learn(source, asked, episodes if file else None)


def set_up_resuming(config: Config, env: EnvFactory, saved: State, given: Given) -> Setup:
    """`saved` is the checkpoint."""
    target = saved["target"] and Target.restored(saved["target"], env.spaces, config.policy.frames)
    env.info_key, env.gate = target.info_key if target else None, Gate.of(config)
    reward = resumed_reward(given.reward, config, saved["reward"], env.spaces, given.network, given.plugins)
    if given.expert is not None and "expert" not in config.method_row.needs:
        raise InputError("--expert is for dagger, and this run is not one.")
    if given.test_env is not None:
        test_id = _test_env(config, env, given).name
        if not same_id(test_id, config.test_env):
            raise InputError(f"The run was tested on {config.test_env or 'no second env'}, not on {test_id}.")
    teacher = load_expert(given.expert, getattr(config, "expert", None))
    setup = Setup(config, env, target, teacher=teacher, reward=reward)
    return _add_given(setup, given)._replace(config=config)


def _add_given(setup: Setup, given: Given) -> Setup:
    """With the test env and the encoder, which the settings then record."""
    config, test_env = setup.config, None
    if setup.teacher:
        require_fit(setup.teacher, setup.env)
    if given.test_env is not None or config.test_env or config.test_env_kwargs is not None:
        test_env = with_skills(_test_env(config, setup.env, given), config.skills)
        setup.env.spaces.require_same(test_env.spaces, "The policy", flag="--test-env")
        named = test_env.id or f"{FACTORY}:{test_env.name}"
        config = replace(config, test_env=named, test_env_kwargs=test_env.kwargs)
    if given.network is not None:
        config = replace(config, encoder=replace(config.encoder, own=True))
    return setup._replace(config=config, test_env=test_env, encoder=given.network, plugins=given.plugins)


def _test_env(config: Config, env: EnvFactory, given: Given) -> EnvFactory:
    """Its kwargs alone change the training env's."""
    named, saved, kwargs = given.test_env, config.test_env, config.test_env_kwargs
    if named is None and (saved is None or saved == env.id):
        if env.shared:
            raise InputError("A test env is a second env. Name one with --test-env, or leave its kwargs out.")
        with supplying(env.secrets):
            changed = changed_kwargs(env.kwargs if saved is None else {}, kwargs)
            return choose_env(env.source, changed, flag="--test-env")
    if named is None and str(saved).startswith(f"{FACTORY}:"):
        raise InputError(
            "The run's test env was a factory, which no file holds. Pass it again, as `test_env`."
        )
    return choose_env(named, kwargs, saved, flag="--test-env")


def _set_up_without_demos(
    source: DemoSource | None, env: EnvSource | None, asked: ImitationConfig, settings: Settings, given: Given
) -> Setup:
    if source is not None or given.reward is not None:
        unread = "--reward" if source is None else "--demos"
        raise InputError(f"{asked.method} learns from the env alone, so leave out {unread}.")
    factory = env_for(env, asked, None, given.keeper)
    config = _settled(resolve_imitation(settings | _env_settings(factory), factory.traits), factory, given)
    _centre_on_a_start(factory, config)
    return Setup(config, factory)


def _set_up_matching(
    source: DemoSource | None,
    env: EnvSource | None,
    asked: ImitationConfig,
    settings: Settings,
    given: Given,
) -> Setup:
    if source is None:
        raise InputError(
            f"{asked.method} needs points to match. Pass --demos FILE, or one of: {', '.join(SHAPES)}."
        )
    points = read_points(source, asked.read, asked.episodes if asked.select is None else None)
    factory = env_for(env, asked, points, given.keeper)
    file = source if isinstance(source, str | os.PathLike) else None
    if file and not names_shape(file):
        file = locate(file).resolve()
    traits = factory.traits._replace(has_actions=False)
    config = resolve_imitation(settings | _env_settings(factory) | {"demos": file}, traits)
    config = _settled(config, factory, given)
    _centre_on_a_start(factory, config)
    spaces, frames = factory.spaces, config.policy.frames
    chosen = selected(points, config.select).at_most(config.episodes)
    rows = as_rows(chosen, spaces, config.discriminator.columns, config.subsample, config.seed, frames)
    expert = ExpertData(Table.holding(rows.numpy(), pixel_columns(spaces, frames)), end_rate=0)
    return Setup(config, factory, Target(expert, mean_return=None, survival=1), points)


def _centre_on_a_start(factory: EnvFactory, config: Config) -> None:
    """Without demos, a first observation shows which columns lie far from zero."""
    if any(not np.can_cast(np.dtype(part.space.dtype), np.float32) for part in factory.spaces.parts):
        with open_env(factory, config.workers) as env:
            factory.spaces.encode_obs(start := env.reset(seed=0)[0])  # names a wrong shape
        factory.spaces = factory.spaces.centred_on(start)


def _env_settings(factory: EnvFactory) -> Settings:
    return {"env": factory.id, "env_kwargs": factory.kwargs}


def _bundled_expert(factory: EnvFactory, lack: str, cure: str) -> str:
    if name := next((name for name in bundled.experts() if same_id(name, factory.id)), None):
        return name
    raise InputError(
        f"{lack}, and no expert is bundled for {factory.name}. Pass {cure}, "
        f"or choose from: {', '.join(bundled.experts())}."
    )


def _record_bundled(factory: EnvFactory, episodes: int, seed: int) -> Demos:
    name = _bundled_expert(factory, "No demos were given", "--demos, made with `irl expert` and `irl record`")
    log.info("Recording %d episodes from the bundled %s expert.", episodes, name)
    policy = bundled.experts()[name]
    stochastic = read_json(policy.with_suffix(".json")).get("stochastic", False)
    return record(policy, factory, episodes=episodes, seed=seed, stochastic=stochastic)

"""Settles a new run's settings against its demos and its env. Nothing here resets or steps an env."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from irl import bundled
from irl.config.fields import Settings
from irl.config.layers import Layer, merged
from irl.config.refusing import NONE_CHOSEN, Chosen
from irl.config.resolve import C, Layered, resolve
from irl.config.schema import NO_ENV, Config, ImitationConfig
from irl.config.traits import Traits
from irl.config.usage import unstored_defaults
from irl.core.credentials import supplying
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.demos.dataset import Demos
from irl.demos.families import per_task_sources
from irl.demos.loading import DemoSource, locate, read_lean
from irl.demos.points import SHAPES, names_shape, read_points
from irl.demos.rotations import in_one_spelling
from irl.demos.selection import known_returns, selected, weighted
from irl.demos.tasks import in_turns
from irl.demos.training import read_to_learn
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.families import changed_kwargs
from irl.envs.skills import with_skills
from irl.errors import InputError
from irl.io.naming import name_of
from irl.nets.encoders import OwnEncoder
from irl.policies.corrected import Base
from irl.policies.devices import is_device
from irl.policies.given_rewards import RewardSource, settings_for
from irl.policies.loading import LoadedPolicy, PolicySource, load_expert
from irl.runs import people
from irl.runs.actions import with_gate
from irl.runs.choosing import env_for
from irl.runs.clips import USUAL_FRAMES, means_motion
from irl.runs.starting import inherited_settings
from irl.runs.vetting import vet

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
    base: PolicySource | None = None


class Settled(NamedTuple):
    settings: Layered[Any]
    task: Traits
    env: EnvFactory
    test_env: EnvFactory | None
    loaded: Demos | None = None  # as they were read. None where an expert has yet to record them.
    chosen: Demos | None = None  # those of them to learn from
    teacher: LoadedPolicy | None = None
    base: Base | None = None


def settle_imitation(
    demos: DemoSource | None, env: EnvSource | None, layers: Sequence[Layer], given: Given
) -> Settled:
    asked = _with_given(Layered(ImitationConfig, layers), env, given)
    source = asked.config.demos if demos is None else demos
    if asked.config.demo_free:
        return _settle_without_demos(source, env, asked, given)
    if asked.config.matches_points:
        return _settle_points(source, env, asked, given)
    if source is None:
        return _settle_recording(env, asked, given)

    members = per_task_sources(source) or [source]
    files = _files_of(members)
    loaded, called_for = _read(members, asked.config, in_one_file=len(files) == 1)
    asked = asked.over("demos", {**called_for, "demos": ",".join(map(str, files)) or None})
    config, teacher = asked.config, _teacher(asked.config, given)
    chosen = chosen_demos(loaded, config)
    factory = env_for(env, config, chosen, given.keeper)
    if len(files) == 1 and factory.spaces.task and config.episodes and config.select is None:
        enough, filmed = config.episodes * factory.spaces.tasks, bool(config.encoder.backbone)
        loaded = chosen = read_lean(files[0], config.read, enough, filmed)
    if factory.id == NO_ENV and config.random_actions is None and is_device(demos=chosen):
        asked = asked.over("device", {"random_actions": False})  # which the policy remembers
    if means_motion(chosen, config, factory):
        asked = asked.over("demos", {"discriminator": {"frames": USUAL_FRAMES}})
    if of_people := people.called_for(chosen, merged(asked.layers), asked.config, factory):
        asked = asked.under(Layer("a person's demos", of_people))
    settled = _settle(asked, factory, given, has_actions=loaded.actions is not None)
    return _with_teacher(settled._replace(loaded=loaded, chosen=chosen), teacher)


def settle_expert(env: EnvSource | None, layers: Sequence[Layer], given: Given) -> Settled:
    if "method" in merged(layers):
        named = Layered(ImitationConfig, layers).config
        if not named.demo_free:
            raise InputError(f"The method {named.method} learns from demos. Use `irl train`.")
        return settle_imitation(None, env, layers, given)
    asked = _with_given(Layered(Config, layers), env, given)
    config, of_reward = asked.config, settings_for(given.reward, asked.config.reward, given.plugins)
    inputs = of_reward.pop("encoder", {})
    if not (
        config.start.actor or config.start.critic or config.encoder.own or config.policy.agents != "joint"
    ):
        asked = asked.over("reward", {"encoder": inputs})
    if config.base:  # a small correction may be unable to bring its actions near the prior
        of_reward.get("sac", {}).pop("prior_std", None)
    asked = asked.under(Layer("reward", of_reward))
    return _settle(asked, env_for(env, asked.config, None, given.keeper), given)


def _with_given(asked: Layered[C], env: EnvSource | None, given: Given) -> Layered[C]:
    """With the names of the user's objects, and what saved weights need."""
    if isinstance(env, str):
        asked = asked.over("argument", {"env": env})
    if given.expert is not None:
        asked = asked.over("argument", {"expert": name_of(given.expert)})
    if given.reward is not None:
        asked = asked.over("argument", {"reward": name_of(given.reward)})
    if given.base is not None:
        asked = asked.over("argument", {"base": name_of(given.base)})
    if given.network is not None:
        asked = asked.over("argument", {"encoder": {"own": True}})
    asked = people.going_on(asked, given.base, given.network)
    inherited = inherited_settings(asked.config.start, given.network)
    asked, related = asked.under(Layer("saved start", inherited)), "related" in inherited.get("encoder", {})
    if asked.config.encoder.related != related:  # the settings are those of another run
        asked = asked.over("saved start", {"encoder": {"related": related}})
    return asked


def _settle(asked: Layered[C], env: EnvFactory, given: Given, **of_demos: Any) -> Settled:
    """What every kind of run ends with. `of_demos` are traits that the env cannot tell."""
    task = env.traits._replace(**of_demos)
    if task.images and asked.config.encoder.backbone:
        task = task._replace(images=False, backbone=True)
    run = resolve(asked.over("env", {"env": env.id, "env_kwargs": env.kwargs}), task)
    base = _base(run.config, env, given)
    gated = with_gate(run.config, env, given.network, base)
    run = run.over("device", {"random_actions": gated.random_actions})
    vet(given.chosen, run.config, task, env.spaces)
    test_env = test_env_for(run.config, env, given)
    if test_env:
        name = test_env.id or f"{FACTORY}:{test_env.name}"
        run = run.over("test env", {"test_env": name, "test_env_kwargs": test_env.kwargs})
    # What the run does not store takes its default now, so that it is the same run when it is resumed.
    run = run.over("not in use", unstored_defaults(run.config, task))
    return Settled(run, task, env, test_env, base=base)


def _base(config: Config, env: EnvFactory, given: Given) -> Base | None:
    if not config.base or (config.base == people.OWN_CLONE and isinstance(config, ImitationConfig)):
        return None
    base = Base.named_by_file(config.base) if given.base is None else Base.given(given.base)
    return base.ready_for(env.spaces, config)


def _settle_recording(env: EnvSource | None, asked: Layered[ImitationConfig], given: Given) -> Settled:
    """With no demos given, DAgger's teacher or the env's bundled expert will record them."""
    teacher = _teacher(asked.config, given)
    factory = env_for(env, asked.config, teacher.origin if teacher else None, given.keeper)
    if asked.config.select is None and asked.config.episodes is None:
        asked = asked.over("no demos given", {"episodes": episodes_to_record(asked.config)})
    return _with_teacher(_settle(asked, factory, given, bundled_demos=True), teacher)


def _settle_without_demos(
    source: DemoSource | None, env: EnvSource | None, asked: Layered[ImitationConfig], given: Given
) -> Settled:
    if source is not None or given.reward is not None:
        unread = "--reward" if source is None else "--demos"
        raise InputError(f"{asked.config.method} learns from the env alone, so leave out {unread}.")
    return _settle(asked, env_for(env, asked.config, None, given.keeper), given)


def _settle_points(
    source: DemoSource | None, env: EnvSource | None, asked: Layered[ImitationConfig], given: Given
) -> Settled:
    config = asked.config
    if source is None:
        raise InputError(
            f"{config.method} needs points to match. Pass --demos FILE, or one of: {', '.join(SHAPES)}."
        )
    points = read_points(source, config.read, config.episodes if config.select is None else None)
    factory = env_for(env, config, points, given.keeper)
    file = source if isinstance(source, str | os.PathLike) else None
    if file and not names_shape(file):
        file = locate(file).resolve()
    settled = _settle(asked.over("demos", {"demos": file}), factory, given, has_actions=False)
    return settled._replace(loaded=points)


def _files_of(members: list[Any]) -> list[Path]:
    """Those that hold the demos. Empty where any are only in memory."""
    if not all(isinstance(member, str | os.PathLike) for member in members):
        return []
    return [locate(member).resolve() for member in members]


def _read(members: list[Any], asked: ImitationConfig, in_one_file: bool) -> tuple[Demos, Settings]:
    """A run copies what no one file holds, and so reads more episodes, for `recovery` to hold out."""
    episodes = asked.episodes if asked.select is None else None
    if len(members) > 1:
        return read_to_learn(members, asked, episodes and episodes + HELD_OUT_EPISODES)
    return read_to_learn(members[0], asked, episodes if in_one_file else None)


def episodes_to_record(config: ImitationConfig) -> int:
    return config.episodes or (DAGGER_EPISODES if "expert" in config.method_row.needs else BUNDLED_EPISODES)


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
        chosen = dataclasses.replace(chosen, intervened=None)  # rewards judge every step, whoever took it
    return chosen


def _teacher(asked: ImitationConfig, given: Given) -> LoadedPolicy | None:
    """The expert that the user named, for a method that asks one."""
    return load_expert(given.expert, asked.expert) if "expert" in asked.method_row.needs else None


def _with_teacher(settled: Settled, teacher: LoadedPolicy | None) -> Settled:
    """Where the user named none, a method that needs one asks the env's bundled expert."""
    if teacher or "expert" not in settled.settings.config.method_row.needs:
        return settled._replace(teacher=teacher)
    name = bundled_expert(settled.env, "No --expert was given", "--expert POLICY")
    settings = settled.settings.over("env", {"expert": name})
    return settled._replace(settings=settings, teacher=load_expert(None, name))


def bundled_expert(factory: EnvFactory, lack: str, cure: str) -> str:
    for name in bundled.experts():
        if same_id(name, factory.id):
            return name
    raise InputError(
        f"{lack}, and no expert is bundled for {factory.name}. Pass {cure}, "
        f"or choose from: {', '.join(bundled.experts())}."
    )


def test_env_for(config: Config, env: EnvFactory, given: Given) -> EnvFactory | None:
    if given.test_env is None and not config.test_env and config.test_env_kwargs is None:
        return None
    test_env = with_skills(_chosen_test_env(config, env, given.test_env), config.skills)
    env.spaces.require_same(test_env.spaces, "The policy", flag="--test-env")
    return test_env


def _chosen_test_env(config: Config, env: EnvFactory, named: EnvSource | None) -> EnvFactory:
    """Its kwargs alone change the training env's."""
    saved, kwargs = config.test_env, config.test_env_kwargs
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

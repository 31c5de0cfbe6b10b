"""A finished run, opened again: its env, its policy and its demos."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from irl.config.schema import Config, ImitationConfig
from irl.demos.check.shapes import fit_to_env
from irl.demos.dataset import Demos
from irl.demos.families import for_tasks
from irl.demos.loading import read_lean
from irl.envs.driven import DrivenEnv
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.envs.gate import Gate
from irl.envs.keeping import keeping
from irl.errors import InputError
from irl.io.files import PathLike
from irl.nets.encoders import OwnEncoder
from irl.policies.kinds import load_trained
from irl.policies.trained import TrainedPolicy
from irl.runs.folder import DEMOS_FILE, POLICY_FILE, Run, own_env, read_task
from irl.runs.setup import chosen_demos
from irl.tasks.sampled import SAMPLED


class Revisited(NamedTuple):
    run: Run
    config: Config
    env: EnvFactory  # whose spaces are coded as the run's were
    policy: TrainedPolicy


@contextmanager
def revisiting(
    run: Run, env: EnvSource | None, network: OwnEncoder | None, random_actions: bool
) -> Iterator[Revisited]:
    """A device is opened once, and its gate stays closed unless `random_actions` allows more."""
    config = run.config
    gate = Gate.of(config)
    if random_actions:
        gate = Gate()
    # Sampled parameters are a simulator's, which is made anew for each episode.
    single = config.single_env or not (gate.open or SAMPLED in (config.env_kwargs or {}))
    with keeping(env if config.single_env else None, single) as keeper:
        factory = _env_of(run, env, keeper)
        policy = load_trained(run.path / POLICY_FILE, network)
        if config.skills or policy.kind == "adaptive":
            raise InputError(
                f"The policy of {run.path} must be told a skill or shown a task, so it cannot be played. "
                "Name a run of `irl train` or `irl expert` on this env whose policy needs neither."
            )
        policy.spaces.require_same(factory.spaces, "The run")
        factory.spaces, factory.gate = factory.spaces.coded_as(policy.spaces), gate
        yield Revisited(run, config, factory, policy)


def _env_of(run: Run, named: EnvSource | None, keeper: ExitStack | None) -> EnvFactory:
    """An ExternalEnv has no name to compare, so any env with its spaces may stand for it."""
    if read_task(run).env_name != DrivenEnv.__name__:
        return own_env(run, named, keeper)
    if named is None:
        raise InputError(
            f"{run.path} was trained through an ExternalEnv, and this command plays its policy. Name an "
            "env that stands for it with --env ID, or in your own loop, call distill_reward, ask_preferences "
            "or measure_recovery on a new ExternalEnv."
        )
    return choose_env(named, None, keeper=keeper)


def imitation_config(run: Run) -> ImitationConfig:
    """The settings of a run that learned from episodes of demos. Any other is refused."""
    config = run.config
    if not isinstance(config, ImitationConfig) or config.demo_free or config.matches_points:
        raise InputError(f"{run.path} did not learn from episodes of demos.")
    return config


def own_demos(run: Run, given: Demos | PathLike | None, env: EnvFactory, at_most: int | None) -> Demos:
    """As the run read them, before any episode was left out."""
    config = imitation_config(run)
    # A run's own copy comes first, since the path in its config is stale once the folder moves.
    copy = run.path / DEMOS_FILE
    uses_copy = config.demos is None or (Path(config.demos).name == DEMOS_FILE and copy.exists())
    source = given or (copy if uses_copy else str(config.demos))
    digest = read_task(run).demos_digest

    def are_own(demos: Demos) -> bool:
        return demos.digest == digest or for_tasks(demos, env.spaces, env.name).digest == digest

    demos = source if isinstance(source, Demos) else read_lean(source, config.read, at_most)
    if not are_own(demos) and demos.format == "flat" and not isinstance(source, Demos):
        # A version 1 run split a flat file at its flags alone, as a horizon that is never reached does.
        demos = read_lean(source, replace(config.read, horizon=2**31), at_most)
    if not are_own(demos):
        raise InputError(f"{source} does not hold the demos that the run learned from.")
    return demos


def split_demos(run: Run, given: Demos | PathLike | None, env: EnvFactory, spare: int) -> tuple[Demos, int]:
    """The episodes that the run's settings choose, and how many of the first ones it trained on.

    Of a long file, only `spare` more than those are read.
    """
    config = imitation_config(run)
    trained = config.episodes and config.episodes * env.spaces.tasks
    enough = trained + spare if trained and config.select is None else None
    chosen = for_tasks(chosen_demos(own_demos(run, given, env, enough), config), env.spaces, env.name)
    demos, _ = fit_to_env(chosen, env.spaces, env.time_limit, env.name)
    return demos, min(trained or demos.episodes, demos.episodes)

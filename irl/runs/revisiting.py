"""A finished run, opened again: its env and its policy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from irl.config.schema import Config
from irl.envs.driven import DrivenEnv
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.envs.gate import Gate
from irl.envs.keeping import keeping
from irl.errors import InputError
from irl.nets.encoders import OwnEncoder
from irl.policies.kinds import load_trained
from irl.policies.loading import PolicySource
from irl.policies.trained import TrainedPolicy
from irl.runs.folder import POLICY_FILE, Run, own_env, read_task
from irl.tasks.sampled import SAMPLED


class Revisited(NamedTuple):
    run: Run
    config: Config
    env: EnvFactory  # whose spaces are coded as the run's were
    policy: TrainedPolicy


@contextmanager
def revisiting(
    run: Run,
    env: EnvSource | None,
    network: OwnEncoder | None,
    random_actions: bool,
    base: PolicySource | None = None,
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
        policy = load_trained(run.path / POLICY_FILE, network, base)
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

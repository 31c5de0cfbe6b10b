"""Starting a run, on an env's reward or on demos."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from msgspec.structs import asdict, replace

from irl.commands.distilling import distill_if_due
from irl.config.fields import Settings
from irl.config.reading import ReadConfig
from irl.config.schema import NO_ENV, Config, ImitationConfig
from irl.config.sources import ConfigSource
from irl.config.traits import Traits
from irl.config.usage import stored_settings
from irl.core.runtime import cpu_settings
from irl.demos.families import per_task_sources
from irl.demos.loading import DemoSource
from irl.demos.selection import ALL
from irl.demos.write.hdf5 import save_demos
from irl.envs.factory import EnvSource
from irl.envs.keeping import keeping
from irl.envs.opening import connected
from irl.errors import InputError, Interrupted
from irl.io.files import PathLike
from irl.keywords import (
    ExpertSettings,
    TrainSettings,
)
from irl.nets.encoders import OwnEncoder
from irl.policies.corrected import Base
from irl.policies.given_rewards import RewardSource
from irl.policies.kinds import load_trained
from irl.policies.loading import PolicySource
from irl.runs import folder as runs
from irl.runs.demo_checks import checked_quietly
from irl.runs.folder import Run
from irl.runs.logs import Callback
from irl.runs.monitor import Monitor
from irl.runs.people import OWN_CLONE, SHARED_WITH_CLONE
from irl.runs.replacing import check_output, new_run
from irl.runs.settling import Given, Settled, settle_expert, settle_imitation
from irl.runs.setup import Setup, set_up
from irl.runs.starting import start_from_saved
from irl.runs.vetting import require_restarts, reward_functions
from irl.stopwatch import command_start
from irl.training.distributed import DistributedTrainer
from irl.training.parts import Request, read_request
from irl.training.team import Team, follows, team_for

log = logging.getLogger(__name__)


def train_expert(
    env: EnvSource | None = None,
    *,
    out: PathLike | None = None,
    explain: bool = False,
    config: ConfigSource | None = None,
    callback: Callback | None = None,
    force: bool = False,
    test_env: EnvSource | None = None,
    network: OwnEncoder | None = None,
    reward: RewardSource | None = None,
    base: PolicySource | None = None,
    discriminator: Mapping[Any, Any] | None = None,
    **settings: Unpack[ExpertSettings],
) -> Run | Any:
    """Train a policy on the env's own reward, or on `reward`. The other arguments are as for `train`.

    That is a learned reward or its run, or a function of batches of obs, action and next_obs. If it was
    learned with functions of your own, give them again as `discriminator`.
    """
    started = command_start()
    with _beginning(env, out, force, explain, config, dict(settings)) as (request, keeper, team):
        has_reward = reward is not None or bool(request.settings.get("reward"))
        plugins = {**request.plugins, **reward_functions(discriminator, has_reward)}
        given = Given(test_env, network, None, reward, plugins, keeper, request.chosen, base)
        settled = settle_expert(env, request.layers, given)
        if explain or out is None:
            return settled.settings.explained(settled.task)
        _start(set_up(settled, given), settled.task, request.chosen, team, out, force, started, callback)
    return Run(Path(out))


def train(
    demos: DemoSource | None = None,
    env: EnvSource | None = None,
    *,
    out: PathLike | None = None,
    explain: bool = False,
    config: ConfigSource | None = None,
    callback: Callback | None = None,
    force: bool = False,
    test_env: EnvSource | None = None,
    network: OwnEncoder | None = None,
    expert: PolicySource | None = None,
    base: PolicySource | None = None,
    **settings: Unpack[TrainSettings],
) -> Run | Any:  # Any with `explain`. Under overloads, a type checker would not name a misspelt keyword.
    """Learn a policy and a reward from demos. With none given, the env's bundled expert records them.

    Args:
        demos: a file or folder of any known kind, a Minari id, `irl.Demos`, or a list of those.
        env: a Gymnasium id, a vector env, or a function that makes either kind. With `single_env` it may
            be an instance. By default it is the one that the demos name.
            bc, marwil and iql need none, and with "none" use none.
        out: the run folder to write. With `force`, it replaces an earlier run there once it has finished.
        explain: train and write nothing, and return the value and the source of each setting in use.
        config: a TOML or JSON file, a bundled preset's name, or a dict of settings.
        callback: called with each row of metrics. If it returns False, the run ends there, as finished.
        test_env: a second env, in which the policy is only evaluated.
        network: makes, from the observation space, a torch module that turns observations into features.
        expert: the policy that dagger asks.
        base: a frozen policy, to which a bounded correction is learned. It may also be TorchScript.
        **settings: any flag of `irl train`, with a dict for each section. They win over `config`. `method`
            and `agent` may be objects of `irl.extend`'s types, and the `loss`, `reward` and `network` of
            `discriminator` may be functions.
    """
    started = command_start()
    with _beginning(env, out, force, explain, config, dict(settings)) as (request, keeper, team):
        given = Given(test_env, network, expert, None, request.plugins, keeper, request.chosen, base)
        settled = settle_imitation(demos, env, request.layers, given)
        if explain or out is None:
            return settled.settings.explained(settled.task)
        files = per_task_sources(request.settings.get("demos") if demos is None else demos)
        setup = set_up(_with_own_clone(settled), given, alone=team is None)
        recorded, copy_demos = _naming_demos(setup.config, demos, len(files), out)
        setup, sources = setup._replace(config=recorded), [demos, *files]
        _start(setup, settled.task, request.chosen, team, out, force, started, callback, sources, copy_demos)
    return Run(Path(out))


@contextmanager
def _beginning(
    env: EnvSource | None,
    out: PathLike | None,
    force: bool,
    explain: bool,
    config: ConfigSource | None,
    named: Settings,
) -> Iterator[tuple[Request, ExitStack | None, Team | None]]:
    """The settings and plugins of a new run, and what it holds to its end: a single env, and a team."""
    with ExitStack() as held:
        keeper = held.enter_context(keeping(env, named.get("single_env") is True))  # before anything can fail
        team = None
        if not explain:
            if out is None:
                raise InputError(
                    "Name the run folder to write with --out, or see the settings with --explain."
                )
            team = held.enter_context(team_for(out))
            if not follows(team):
                check_output(out, force)
        request = read_request(config, named)
        keeper = keeper or held.enter_context(keeping(env, request.settings.get("single_env") is True))
        yield request, keeper, team


def _with_own_clone(settled: Settled) -> Settled:
    """Where the base is to be a clone of the demos. It is stored with the correction, and needs no folder."""
    config, demos = settled.settings.config, settled.chosen
    if config.base != OWN_CLONE:
        return settled
    if demos is None:
        raise InputError(f"The base {OWN_CLONE} is learned from --demos, and none are given.")
    demos = checked_quietly(demos.at_most(config.episodes), settled.env, refuse=not config.trust_demos)
    settings: Any = {name: getattr(config, name) for name in SHARED_WITH_CLONE}
    with TemporaryDirectory() as folder:
        try:
            run = train(demos, NO_ENV, out=Path(folder, "clone"), method="bc", select=[ALL], **settings)
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, "Stopped while cloning, before the run began.") from None
        base = Base(load_trained(run.path / runs.POLICY_FILE), OWN_CLONE)
    return settled._replace(base=base.ready_for(settled.env.spaces, config))


def _naming_demos(config: Config, demos: DemoSource | None, files: int, out: PathLike) -> tuple[Config, bool]:
    """The settings with the place where the demos can be found again, and whether the run must copy them."""
    assert isinstance(config, ImitationConfig)
    # An offline run has no reward to recover, and a copy of long logs would cost their size again.
    if config.demos is not None and config.encoder.backbone and not config.counts_updates:
        return config, True  # their features are small, and slow to find again
    if config.demo_free or (config.demos is not None and (files <= 1 or config.counts_updates)):
        return config, False
    # No one file has them, and `recovery` needs one. The copy needs no mapping of its keys.
    copy = None if demos is None else str(Path(out, runs.DEMOS_FILE).resolve())
    return replace(config, demos=copy, read=ReadConfig(max_gb=config.read.max_gb)), True


def _start(
    setup: Setup,
    task: Traits,
    chosen: Settings,
    team: Team | None,
    out: PathLike,
    force: bool,
    started: float,
    callback: Callback | None,
    demos: Iterable[object] = (),
    copy_demos: bool = False,
) -> None:
    config = setup.config
    inputs = [*asdict(config.start).values(), config.reward, config.base, getattr(config, "expert", None)]
    if not follows(team):
        check_output(out, force, [*demos, *inputs], copy_demos)
    with cpu_settings(config.threads), connected(config.workers):
        trainer = setup.build(team)
        require_restarts(chosen, trainer)
        start_from_saved(trainer, config.start, setup.encoder)
        if isinstance(trainer, DistributedTrainer) and follows(team):
            return trainer.follow()
        with new_run(out, force) as run:
            monitor = Monitor(run.path, setup, trainer)
            monitor.save_checkpoint()
            if setup.demos and copy_demos:
                save_demos(setup.demos, run.path / runs.DEMOS_FILE, run_copy=True)
            digest = setup.demos.digest if setup.demos else None
            # Last, so that a folder with a config can always resume.
            runs.write_config(run, stored_settings(config, task), runs.Task(setup.env.name, digest))
            source = f" from {len(setup.target.expert.table)} demo transitions" if setup.target else ""
            log.info("Learning %s by %s%s.", setup.env.name, runs.method_label(config), source)
            monitor.train(started, callback)
            distill_if_due(run, setup, monitor)

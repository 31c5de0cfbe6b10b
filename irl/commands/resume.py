"""Going on with a run from its checkpoint."""

import logging
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec import json
from msgspec.structs import asdict, replace

from irl.commands.distilling import distill_if_due
from irl.config.fields import Settings
from irl.config.layers import dotted
from irl.config.schema import NO_ENV, Config, ImitationConfig, WorkersConfig
from irl.config.usage import stored_settings
from irl.config.validation import plain, validate
from irl.core.credentials import given_again, supplying
from irl.core.plugins import Plugins, require_plugins, take_plugins
from irl.core.runtime import cpu_settings
from irl.core.signals import deferred_signals
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.loading import DemoSource
from irl.demos.write.hdf5 import save_demos
from irl.envs.absent import NoEnv
from irl.envs.factory import EnvSource
from irl.envs.keeping import keeping
from irl.envs.opening import connected
from irl.errors import InputError, Interrupted, require_at_least
from irl.interfaces import Agent, Method
from irl.io.files import PathLike
from irl.keywords import (
    AgentName,
    DiscriminatorSettings,
    MethodName,
    ReadSettings,
    WorkersSettings,
)
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import PolicySource
from irl.runs import folder as runs
from irl.runs.adding import FURTHER_STEPS, Addition, addition_to, with_added_demos, without_restarts
from irl.runs.folder import Run
from irl.runs.logs import Callback
from irl.runs.monitor import Monitor
from irl.runs.replacing import continued_run
from irl.runs.settling import Given
from irl.runs.setup import set_up_resuming
from irl.secrets import masked
from irl.stopwatch import command_start
from irl.training.distributed import DistributedTrainer
from irl.training.team import Team, follows, require_size, team_for
from irl.upgrade import prepare_to_resume

log = logging.getLogger(__name__)


def resume(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    steps: int | None = None,
    add_demos: DemoSource | None = None,
    read: ReadSettings | None = None,
    trust_demos: bool = False,
    threads: int | None = None,
    device: str | None = None,
    workers: WorkersSettings | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    random_actions: bool = False,
    callback: Callback | None = None,
    test_env: EnvSource | None = None,
    network: OwnEncoder | None = None,
    expert: PolicySource | None = None,
    reward: RewardSource | None = None,
    base: PolicySource | None = None,
    method: MethodName | Method | type[Method] | None = None,
    agent: AgentName | Agent | type[Agent] | None = None,
    discriminator: DiscriminatorSettings | None = None,
) -> Run:
    """Go on from a run's checkpoint, to its own budget or to `steps` in all.

    Args:
        run: the run's folder.
        steps: a new total of env steps or offline updates, to extend the run.
        add_demos: more demos, or recordings with takeovers. The replay and the critics are kept. Without
            `steps`, a finished run goes on for as long again, but for at most 20,000 steps.
        read, trust_demos: for those, as in `irl.train`. By default they are read as the run's own were.
        threads, device: where to run from here on.
        workers: changes to that section. A Dask `scheduler` is used only if it is named again here.
        env_kwargs: those that are secrets, which no file holds. The others cannot change.
        random_actions: allow them from here on, although the env is a device.
        callback: called with each row of metrics. If it returns False, the run ends there, as finished.
        env, test_env, network, expert, reward, base, method, agent, discriminator: the run's own. Give again
            those that were code, since none is loaded from a file. Their settings stay as they were stored.
    """
    started = command_start()
    require_at_least(1, steps=steps, threads=threads)
    with ExitStack() as held:
        team = held.enter_context(team_for(run))
        home = runs.home(Path(run))
        if follows(team):
            folder = runs.pending(home) or Run(home)
        else:
            folder = held.enter_context(continued_run(run))
        saved = folder.config
        secrets = given_again(saved.env_kwargs or {}, dict(env_kwargs or {}), "env_kwargs")
        held.enter_context(supplying(secrets))
        keeper = held.enter_context(keeping(env, saved.single_env))
        if isinstance(saved, ImitationConfig) and saved.offline and not saved.counts_updates and steps:
            raise InputError(f"This {saved.method} run takes no env steps, so it cannot be extended.")
        addition = addition_to(folder, add_demos, read, trust_demos, team)
        if addition and folder.finished and not steps:
            taken = folder.metrics[-1]["step"]  # less than its budget, if it ended early
            steps = taken + min(taken or FURTHER_STEPS, FURTHER_STEPS)
        config = replace(
            saved, steps=steps or saved.steps, threads=threads or saved.threads, device=device or saved.device
        )
        config = replace(config, workers=_workers_again(saved.workers, workers or {}))
        if random_actions:
            config = replace(config, random_actions=True)
        plugins = _plugins_again(saved, {"method": method, "agent": agent, "discriminator": discriminator})
        given = Given(test_env, network, expert, reward, plugins, keeper, base=base)
        with cpu_settings(config.threads), connected(config.workers):
            _go_on(folder, config, env, given, team, started, callback, addition, extending=bool(steps))
    return Run(home)


def _workers_again(saved: WorkersConfig, named: Mapping[Any, Any]) -> WorkersConfig:
    """A scheduler answers in pickles, so the address in a file is never called."""
    if saved.scheduler and "scheduler" not in named:
        log.warning(
            "The run's envs were on a Dask cluster, and will now be on this machine. To use that cluster "
            "again, name it yourself: --workers.scheduler %s",
            shlex.quote(masked(saved.scheduler)),
        )
    return validate({**asdict(saved), "scheduler": None, **named}, WorkersConfig, prefix="workers.")


def _plugins_again(saved: Config, arguments: dict[str, Any]) -> Plugins:
    named, plugins = take_plugins(arguments)
    stored = dotted(json.decode(json.encode(saved)))  # through JSON, so that a list equals a tuple
    require_plugins(stored, plugins)
    for key, value in dotted(json.decode(json.encode(plain(named)))).items():
        if value is not None and key not in plugins and value != stored.get(key, value):
            raise InputError(f"The run's {key} is {stored[key]}, and cannot change to {value} on the way.")
    return plugins


def _go_on(
    run: Run,
    config: Config,
    env: EnvSource | None,
    given: Given,
    team: Team | None,
    started: float,
    callback: Callback | None,
    addition: Addition | None,
    extending: bool,
) -> None:
    saved = run.config
    own = runs.own_env(run, env, given.keeper) if saved.has_env or env not in (None, NO_ENV) else None
    with runs.CHECKPOINT_FORMAT.read(run.path / runs.CHECKPOINT_FILE) as state:
        spaces = Spaces.restored(state["spaces"])
        factory = own or NoEnv(spaces)
        spaces.require_same(factory.spaces, "The run")
        factory.spaces = factory.spaces.coded_as(spaces)
        setup = set_up_resuming(config, factory, state, given)
        reached = state["training"]["step"]
        if config.budget != saved.budget and config.budget <= reached:
            raise InputError(f"The run has taken {reached} steps, and --steps is the new total: give more.")
        if addition:
            if config.budget <= reached:
                raise InputError(
                    f"The run has taken {reached} steps. To learn from more demos, give more --steps."
                )
            setup = with_added_demos(setup, run, addition)
            config = setup.config
            state["training"]["weights"] = without_restarts(state["training"]["weights"])
        require_size(team, len(state["training"].get("followers", ())) + 1)
        monitor = Monitor(run.path, setup, setup.build(team))
        monitor.restore(state)
        is_earlier = state["format_version"] < runs.CHECKPOINT_FORMAT.version
        state.clear()  # frees the second copy of the replay
    if isinstance(monitor.trainer, DistributedTrainer) and follows(team):
        return monitor.trainer.follow()
    if extending:
        monitor.ledger.stopped, monitor.ledger.matched = False, 0
    if monitor.finished:
        log.info("The run is already finished. To extend it, give a larger --steps.")
        return distill_if_due(run, setup, monitor)  # if that was interrupted
    if is_earlier:
        log.warning(prepare_to_resume(run.path, runs.read_record(run.path)))
    log.info("Resuming at step %d of %d.", reached, config.steps)
    schedule = getattr(config.agent_settings, "lr_schedule", None)
    if config.steps != saved.steps and config.has_agent and schedule == "linear":
        log.warning("The linear learning rate is stretched over the new total, so it jumps here.")
    settings = stored_settings(config, factory.traits)
    if setup.demos:
        _take_in(setup.demos, run, monitor, settings)
    elif config != saved:
        runs.write_config(run, settings, runs.read_task(run))
    monitor.train(started, callback)
    distill_if_due(run, setup, monitor)


def _take_in(demos: Demos, run: Run, monitor: Monitor, settings: Settings) -> None:
    """The copy is written first, since the run still opens if the disk is then too full for the rest."""
    for learner in monitor.trainer.learners:
        learner.demos_added()
    with deferred_signals() as signals:  # the checkpoint and the settings have to agree
        save_demos(demos, run.path / runs.DEMOS_FILE, run_copy=True)
        monitor.save_checkpoint()
        runs.write_config(run, settings, replace(runs.read_task(run), demos_digest=demos.digest))
    if signals:
        raise Interrupted(signals[0], "The demos are added. To go on, resume without --add-demos.")

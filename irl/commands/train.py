"""Starting a run, on an env's reward or on demos, and going on with one."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from msgspec import json
from msgspec.structs import asdict, replace

from irl.config.fields import Settings
from irl.config.layers import dotted
from irl.config.reading import ReadConfig
from irl.config.schema import NO_ENV, Config, ImitationConfig, WorkersConfig
from irl.config.sources import ConfigSource
from irl.config.traits import Traits
from irl.config.usage import stored_settings
from irl.config.validation import plain, validate
from irl.core.credentials import given_again, supplying
from irl.core.plugins import Plugins, require_plugins, take_plugins
from irl.core.runtime import cpu_settings
from irl.core.signals import deferred_signals
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.families import per_task_sources
from irl.demos.loading import DemoSource
from irl.demos.selection import ALL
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
    ExpertSettings,
    MethodName,
    ReadSettings,
    TrainSettings,
    WorkersSettings,
)
from irl.nets.encoders import OwnEncoder
from irl.policies.corrected import Base
from irl.policies.given_rewards import RewardSource
from irl.policies.kinds import load_trained
from irl.policies.loading import PolicySource
from irl.runs import folder as runs
from irl.runs.adding import FURTHER_STEPS, Addition, addition_to, with_added_demos, without_restarts
from irl.runs.demo_checks import checked_quietly
from irl.runs.folder import Run
from irl.runs.logs import Callback
from irl.runs.monitor import Monitor
from irl.runs.people import OWN_CLONE, SHARED_WITH_CLONE
from irl.runs.replacing import check_output, continued_run, new_run
from irl.runs.settling import Given, Settled, settle_expert, settle_imitation
from irl.runs.setup import Setup, set_up, set_up_resuming
from irl.runs.starting import start_from_saved
from irl.runs.vetting import require_restarts, reward_functions
from irl.secrets import masked
from irl.stopwatch import command_start
from irl.training.distributed import DistributedTrainer
from irl.training.parts import Request, read_request
from irl.training.team import Team, follows, require_size, team_for
from irl.upgrade import prepare_to_resume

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
        setup = set_up(_with_own_clone(settled), given)
        recorded, copy_demos = _naming_demos(setup.config, demos, len(files), out)
        setup, sources = setup._replace(config=recorded), [demos, *files]
        _start(setup, settled.task, request.chosen, team, out, force, started, callback, sources, copy_demos)
    return Run(Path(out))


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
            steps = saved.steps + min(saved.steps or FURTHER_STEPS, FURTHER_STEPS)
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
        return _distill(run, setup, monitor)  # if that was interrupted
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
    _distill(run, setup, monitor)


def _distill(run: Run, setup: Setup, monitor: Monitor) -> None:
    if (run.path / runs.DISCRIMINATOR_FILE).exists():
        from irl.distill.finishing import distill_own_reward  # its solver would delay the first update

        distill_own_reward(run, setup, monitor.trainer.context.replay)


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
            _distill(run, setup, monitor)

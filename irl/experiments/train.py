"""Starting a run, on an env's reward or on demos, and going on with one."""

import logging
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from irl.config.resolve import ConfigSource, merge, read_settings
from irl.core.files import PathLike
from irl.core.runtime import cpu_settings
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.hdf5 import save_demos
from irl.envs.factory import EnvSource, choose_env, same_id
from irl.errors import InputError, require_at_least
from irl.experiments import runs
from irl.experiments.evaluator import Target
from irl.experiments.logs import Callback
from irl.experiments.monitor import CHECKPOINT_FORMAT, Monitor
from irl.experiments.plans import Plan, plan_expert, plan_imitation
from irl.experiments.runs import Run
from irl.stopwatch import command_start

log = logging.getLogger(__name__)


def train_expert(
    env: EnvSource | None = None,
    *,
    out: PathLike,
    config: ConfigSource | None = None,
    callback: Callback | None = None,
    force: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy on the env's own reward. The other arguments are as for `train`."""
    started = command_start()
    runs.check_output(out, force)
    return _start(plan_expert(env, _over_file(config, settings)), out, force, started, callback)


def train(
    demos: Demos | PathLike | None = None,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    config: ConfigSource | None = None,
    callback: Callback | None = None,
    force: bool = False,
    **settings: Any,
) -> Run:
    """Learn a policy and a reward from demos. With none given, the env's bundled expert records them.

    Other keywords are settings, with a dict for each section; they win over the file `config`.
    `callback` is called with each row of metrics.
    """
    started = command_start()
    runs.check_output(out, force)
    return _start(plan_imitation(demos, env, _over_file(config, settings)), out, force, started, callback)


def resume(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    steps: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    callback: Callback | None = None,
) -> Run:
    """Go on from a run's checkpoint, to its own budget or to `steps` in all.

    `env` is the run's own; give it where that was a factory or a `module:Id`.
    """
    started = command_start()
    require_at_least(1, steps=steps, threads=threads)
    folder = Run(Path(run))
    saved = folder.config
    if runs.method_label(saved) == "bc" and steps:
        raise InputError("A bc run takes no env steps, so it cannot be extended.")
    if isinstance(env, str) and saved.env and not same_id(env, saved.env):
        raise InputError(f"{folder.path} was trained on {saved.env}, and cannot go on in {env}.")
    config = replace(
        saved, steps=steps or saved.steps, threads=threads or saved.threads, device=device or saved.device
    )
    with runs.holding(folder.path), cpu_settings(config.threads):
        factory = choose_env(env, None, config.env, config.env_kwargs)
        with CHECKPOINT_FORMAT.read(folder.path / runs.CHECKPOINT_FILE) as state:
            Spaces.from_description(state["spaces"]).require_same(factory.spaces, "The run")
            plan = Plan(config, factory, state["target"] and Target.restored(state["target"]))
            if config.steps < (reached := state["training"]["step"]):
                raise InputError(f"The run has taken {reached} steps, and --steps is the new total.")
            monitor = Monitor(folder.path, config, factory, plan.build(), plan.target)
            monitor.restore(state)
            state.clear()  # frees the second copy of the replay
        if monitor.training.warmed_up and reached == monitor.training.supplies.budget:
            log.info("The run is already finished. To extend it, give a larger --steps.")
            return folder
        log.info("Resuming at step %d of %d.", reached, config.steps)
        if config != saved:
            runs.write_config(folder, config)
        monitor.train(started, callback)
    return folder


def _over_file(config: ConfigSource | None, settings: dict[str, Any]) -> dict[str, Any]:
    return merge(read_settings(config), {key: value for key, value in settings.items() if value is not None})


def _start(plan: Plan, out: PathLike, force: bool, started: float, callback: Callback | None) -> Run:
    with cpu_settings(plan.config.threads):
        training = plan.build()
        with runs.fresh_run(out, force) as run:
            if plan.unsaved_demos is not None:
                save_demos(plan.unsaved_demos, run.path / runs.DEMOS_FILE)
            monitor = Monitor(run.path, plan.config, plan.env, training, plan.target)
            monitor.save_checkpoint()
            runs.write_config(run, plan.config)  # last, so that a folder with a config can always resume
            source = f" from {len(plan.target.expert.rows)} demo transitions" if plan.target else ""
            log.info("Learning %s by %s%s.", plan.env.name, runs.method_label(plan.config), source)
            monitor.train(started, callback)
    return run

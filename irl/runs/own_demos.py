"""Finds a run's demos again."""

from pathlib import Path

from msgspec.structs import replace

from irl.config.reading import ReadConfig
from irl.config.schema import ImitationConfig
from irl.demos.check.shapes import fit_to_env
from irl.demos.dataset import Demos
from irl.demos.families import for_tasks
from irl.demos.loading import read_lean
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.io.files import PathLike
from irl.runs.folder import DEMOS_FILE, Run, read_task
from irl.runs.settling import chosen_demos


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
    if config.encoder.backbone and copy.exists():  # it alone holds features
        return read_lean(copy, ReadConfig(max_gb=config.read.max_gb), at_most)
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
    if config.encoder.backbone:  # only the chosen episodes were encoded
        config = replace(config, select=None, weights=())
    trained = config.episodes and config.episodes * env.spaces.tasks
    enough = trained + spare if trained and config.select is None else None
    chosen = for_tasks(chosen_demos(own_demos(run, given, env, enough), config), env.spaces, env.name)
    demos, _ = fit_to_env(chosen, env.spaces, env.time_limit, env.name)
    return demos, min(trained or demos.episodes, demos.episodes)

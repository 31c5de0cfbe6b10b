"""Demos of any kind, written in a layout that irl or another tool reads."""

import logging
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

import gymnasium as gym

from irl.config.validation import plain
from irl.demos.check.stillness import unchecked
from irl.demos.dataset import Demos
from irl.demos.families import per_task_sources
from irl.demos.loading import DemoSource, locate, read_chosen, read_config
from irl.demos.pooling import FILES
from irl.demos.read.minari import data_folder
from irl.demos.stated import require_no_doubts
from irl.demos.write.hdf5 import DEMO_FILE, save_demos, save_flat
from irl.demos.write.minari import claim_dataset, save_minari
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.keywords import ReadSettings
from irl.runs.demo_checks import checked

log = logging.getLogger(__name__)

Format = Literal["native", "flat", "minari"]
FORMATS = get_args(Format)


def convert_demos(
    demos: DemoSource,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    format: Format = "native",
    env_kwargs: dict[str, Any] | None = None,
    episodes: int | None = None,
    read: ReadSettings | None = None,
    select: Any = None,
    force: bool = False,
) -> Demos:
    """Write demos as a native or flat HDF5 file, or as a Minari dataset.

    Given an env, they are first checked and mended as for training, and the output names that env.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from: {', '.join(FORMATS)}.")
    inputs = _inputs(demos)
    for held in inputs:
        if held.resolve() in Path(out).resolve().parents:
            raise InputError(f"{out} lies inside {held}, an input of this command. Choose a name outside it.")
    path = claim_dataset(out, force, inputs) if format == "minari" else claim(out, DEMO_FILE, force, inputs)
    demos = read_chosen(demos, read_config(read), episodes, select).with_arrays()
    require_no_doubts(demos)  # the output would state each guess as a fact
    if select is not None:  # the output numbers its episodes anew
        origin = {key: value for key, value in demos.provenance.items() if key != FILES}
        demos = replace(demos, places=None, provenance=origin)
    # Minari stores the env's spaces, so the file's own env is made for it, where it can be.
    if env is not None or env_kwargs is not None or (format == "minari" and demos.env_id in gym.registry):
        factory = choose_env(env, env_kwargs, demos.env_id, demos.env_kwargs)
        demos, warnings = checked(demos, factory)
        demos = replace(demos, env_id=factory.id, env_kwargs=plain(factory.kwargs))
    else:
        factory, warnings = None, unchecked(demos)
    for warning in warnings:
        log.warning("%s", warning)

    if format == "minari":
        save_minari(demos, path, factory.spaces if factory else None, _spec(factory) if factory else None)
    elif format == "flat":
        save_flat(demos, path)
    else:
        save_demos(demos, path)
    return demos


def _inputs(demos: DemoSource) -> list[Path]:
    """The files and folders that are read, however they are named."""
    named = [one for one in per_task_sources(demos) or [demos] if isinstance(one, str | os.PathLike)]
    return [found for path in map(locate, named) for found in (path, data_folder(path)) if found]


def _spec(factory: EnvFactory) -> gym.envs.registration.EnvSpec | None:
    """Without irl's guard, the outermost wrapper, which other tools cannot rebuild."""
    if factory.vector:  # Minari takes an env's spec for that of one env
        return None
    with closing(cast(gym.Wrapper, factory.make())) as guard:
        return guard.env.spec if factory.id else None

"""Demos of any kind, written in a layout that irl or another tool reads."""

import logging
from dataclasses import replace
from typing import Any

import gymnasium as gym

from irl.config.resolve import plain
from irl.core.files import PathLike, prepare_output
from irl.demos.checks import own_warnings
from irl.demos.dataset import Demos
from irl.demos.hdf5 import save_demos, save_flat
from irl.demos.loading import DemoSource, read_config, read_demos
from irl.demos.minari import prepare_dataset, save_minari
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.errors import InputError
from irl.experiments.fitting import checked

log = logging.getLogger(__name__)

FORMATS = ("native", "flat", "minari")


def convert_demos(
    demos: DemoSource,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    format: str = "native",
    env_kwargs: dict[str, Any] | None = None,
    episodes: int | None = None,
    read: dict[str, Any] | None = None,
    force: bool = False,
) -> Demos:
    """Write demos as a native or flat HDF5 file, or as a Minari dataset.

    Given an env, they are first checked and mended as for training, and the output names that env.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from: {', '.join(FORMATS)}.")
    path = prepare_dataset(out, force) if format == "minari" else prepare_output(out, force)
    demos = read_demos(demos, read_config(read), episodes).first(episodes)
    # Minari stores the env's spaces, so the file's own env is made for it, where it can be.
    wanted = (
        env is not None or env_kwargs is not None or (format == "minari" and demos.env_id in gym.registry)
    )
    factory = choose_env(env, env_kwargs, demos.env_id, demos.env_kwargs) if wanted else None
    demos, warnings = checked(demos, factory) if factory else (demos, own_warnings(demos))
    for warning in warnings:
        log.warning("%s", warning)
    if factory:
        demos = replace(demos, env_id=factory.id, env_kwargs=plain(factory.kwargs))

    if format == "minari":
        save_minari(demos, path, factory.spaces if factory else None, _spec(factory) if factory else None)
    else:
        (save_flat if format == "flat" else save_demos)(demos, path)
    return demos


def _spec(factory: EnvFactory) -> Any:
    """Minari cannot store the spec of an env that was registered by its class."""
    with factory.make() as env:
        return env.spec if factory.id and env.spec and isinstance(env.spec.entry_point, str) else None

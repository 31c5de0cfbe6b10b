"""Where rows of metrics go: metrics.jsonl always, and TensorBoard or Weights & Biases on request."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from irl.config.schema import Config, LogConfig
from irl.core.extras import import_extra
from irl.errors import InputError, TrainingError
from irl.io.outputs import atomic_write
from irl.runs.folder import TENSORBOARD_FOLDER, home
from irl.secrets import hidden_settings, masked

Row = dict[str, Any]
Callback = Callable[[Row], object]


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: Row) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
            # A checkpoint counts these rows, so they must reach the disk before it does.
            file.flush()
            os.fsync(file.fileno())

    def keep_first(self, count: int) -> None:
        """Drop the rows written after a checkpoint, which the resumed run will write again."""
        lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        with atomic_write(self.path) as partial:
            partial.write_bytes(b"".join(lines[:count]))


def json_safe(row: Row) -> Row:
    """JSON has no NaN, and an env without a reward may give one."""
    return {key: value if value is None or math.isfinite(value) else None for key, value in row.items()}


def require_trackers(config: LogConfig) -> None:
    if config.tensorboard:
        import_extra("tensorboard", extra="tensorboard")
    if config.wandb:
        wandb = import_extra("wandb", extra="wandb")
        if wandb.run is not None and (wandb.run.settings.sweep_id or wandb.run.settings.launch):
            raise InputError(
                "In a sweep or launch job, Weights & Biases allows no run beside your active one. "
                "Leave out log.wandb. To log into your run, pass callback=wandb.log."
            )


@contextmanager
def open_trackers(config: Config, folder: Path, run_id: str, first_step: int) -> Iterator[list[Callback]]:
    with ExitStack() as stack:
        trackers = []
        if config.log.tensorboard:
            trackers.append(stack.enter_context(_tensorboard(folder, first_step)))
        if config.log.wandb:
            trackers.append(stack.enter_context(_wandb(config, folder, run_id)))
        yield trackers


@contextmanager
def _tensorboard(folder: Path, first_step: int) -> Iterator[Callback]:
    from torch.utils.tensorboard import SummaryWriter

    with closing(SummaryWriter(str(folder / TENSORBOARD_FOLDER), purge_step=first_step)) as writer:

        def write(row: Row) -> None:
            for name, value in row.items():
                if name != "step" and value is not None:
                    writer.add_scalar(name, value, row["step"])
            writer.flush()

        yield write


@contextmanager
def _wandb(config: Config, folder: Path, run_id: str) -> Iterator[Callback]:
    wandb = import_extra("wandb", extra="wandb")
    settings = hidden_settings(msgspec.to_builtins(config))
    in_command_line = any(masked(word) != word for word in sys.argv)
    try:
        # By default, `init` hands back the caller's active run, or in a notebook finishes it.
        # Where there is none, ours becomes `wandb.run`, so that a callback can add to it.
        beside_another = wandb.run or wandb.setup().most_recent_active_run
        tracked = wandb.init(
            project=config.log.wandb,
            id=run_id,
            name=home(folder.resolve()).name,
            resume="allow",
            reinit="create_new" if beside_another else "default",
            dir=folder,
            config=settings,
            settings={"x_disable_meta": True} if in_command_line else None,  # it would upload that line
        )
    except wandb.Error as error:
        raise TrainingError(
            f"Weights & Biases did not start: {error} Log in, or set WANDB_MODE=offline."
        ) from error
    with tracked:
        yield lambda row: tracked.log({k: v for k, v in row.items() if v is not None}, step=row["step"])

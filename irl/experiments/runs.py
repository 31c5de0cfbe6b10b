"""The run folder."""

import json
import platform
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

import irl
from irl.config.migrations import RUN_FORMAT, RUN_VERSION
from irl.config.resolve import read_settings, validate
from irl.config.schema import Config, ImitationConfig
from irl.core.files import PathLike, make_folder, read_json, require_format
from irl.core.outputs import atomic_write, remove_partial
from irl.core.saving import StateFormat
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.errors import InputError
from irl.rewards.saved import REWARD_FILE
from irl.training.assembly import budget

CHECKPOINT_FORMAT = StateFormat("irl-checkpoint", version=2)

CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.jsonl"
POLICY_FILE = "policy.safetensors"
BEST_POLICY_FILE = "best.safetensors"
CHECKPOINT_FILE = "checkpoint/state.safetensors"
DEMOS_FILE = "demos-copy.h5"
CURVES_FILE = "curves.png"
RECOVERY_STEM = "recovery"
TENSORBOARD_FOLDER = "tensorboard"
LOCK_FILE = ".lock"
OUTPUTS = (
    CONFIG_FILE,
    METRICS_FILE,
    POLICY_FILE,
    BEST_POLICY_FILE,
    REWARD_FILE,
    CHECKPOINT_FILE,
    CURVES_FILE,
)


class RunInUse(InputError):
    """Another process holds the run."""


class Task(msgspec.Struct, frozen=True):
    """What a run learned, where its settings cannot say: a factory has no id, and a file can change."""

    env_name: str
    demos_digest: str | None = None


@dataclass(frozen=True)
class Run:
    """A run folder. It can be passed wherever its path can."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Config:
        """The resolved settings."""
        settings = read_settings(_read_record(self.path))
        return validate(settings, ImitationConfig if "method" in settings else Config)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, less a last one that was cut short by a kill."""
        path = self.path / METRICS_FILE
        lines = path.read_bytes().removeprefix(BOM_UTF8).splitlines(keepends=True) if path.exists() else []
        rows = []
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    rows.append(msgspec.json.decode(line, type=dict[str, int | float | None]))
            except ValueError as error:
                if line.endswith(b"\n"):
                    raise InputError(f"Line {number} of {path} is damaged: {error}") from error
        return rows

    @property
    def finished(self) -> bool:
        """Whether the last step has been evaluated, and so its policy saved."""
        has_config = (self.path / CONFIG_FILE).exists()
        return has_config and last_evaluation(self.metrics).get("step") == budget(self.config)

    @property
    def eval_return(self) -> float | None:
        """The true return at the last evaluation."""
        return last_evaluation(self.metrics).get("eval_return")

    @property
    def score(self) -> float | None:
        """The score at the last evaluation; None without demos that have rewards."""
        return last_evaluation(self.metrics).get("score")


def last_evaluation(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return next((row for row in reversed(rows) if "eval_return" in row), {})


def read_task(run: Run) -> Task:
    try:
        return msgspec.convert(_read_record(run.path).get("task"), Task)
    except msgspec.ValidationError as error:
        raise InputError(f"The task in {run.path / CONFIG_FILE} is damaged: {error}") from error


def own_env(run: Run, named: EnvSource | None) -> EnvFactory:
    """The run's env. The user may have to name it, but cannot swap it for another."""
    config, trained_on = run.config, read_task(run).env_name
    factory = choose_env(named, None, config.env, config.env_kwargs)
    if not same_id(factory.name, trained_on):
        raise InputError(f"{run.path} was trained on {trained_on}, not on {factory.name}.")
    return factory


def method_label(config: Config) -> str:
    if not isinstance(config, ImitationConfig):
        return f"expert + {config.agent}"
    return f"{config.method} + {config.agent}" if config.has_agent else config.method


def check_output(out: PathLike, force: bool) -> None:
    path = Path(out)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A run needs a folder.")
    if path.is_dir() and not force and any(entry.name != LOCK_FILE for entry in path.iterdir()):
        resume = f" go on with `irl resume {path}`," if (path / CONFIG_FILE).exists() else ""
        raise InputError(f"{path} exists and is not empty. Choose another --out,{resume} or pass --force.")
    # A run that was killed as it began has its checkpoint folder, and no config yet.
    is_run = _has_run_config(path) or (
        (path / CHECKPOINT_FILE).parent.is_dir() and not (path / CONFIG_FILE).exists()
    )
    if not is_run and (foreign := [name for name in OUTPUTS if (path / name).exists()]):
        raise InputError(f"{path} is not a run, and its {foreign[0]} would be lost. Choose another --out.")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Be the run's only writer. The system frees the lock however the process ends."""
    lock = FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise RunInUse(f"Another process is writing {folder}. Wait for it, or stop it.") from error
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
    try:
        for place in (folder, (folder / CHECKPOINT_FILE).parent):
            remove_partial(place)
        yield
    finally:
        lock.release()


@contextmanager
def fresh_run(out: PathLike, force: bool) -> Iterator[Run]:
    """Hold an empty run folder. Of what was there, only an earlier run's outputs are removed."""
    folder = Path(out)
    make_folder(folder)
    with holding(folder):
        check_output(folder, force)
        if (folder / CONFIG_FILE).exists():
            shutil.rmtree(folder / TENSORBOARD_FOLDER, ignore_errors=True)
            for path in folder.iterdir():  # they measure the reward that is about to go
                if re.fullmatch(rf"{RECOVERY_STEM}(-\d+)?\.(json|html)", path.name):
                    path.unlink()
        for name in OUTPUTS:
            (folder / name).unlink(missing_ok=True)
        make_folder((folder / CHECKPOINT_FILE).parent)
        yield Run(folder)


def write_config(run: Run, config: Config, task: Task) -> None:
    record = {
        "format": RUN_FORMAT,
        "format_version": RUN_VERSION,
        "versions": versions(),
        "task": msgspec.to_builtins(task),
    }
    with atomic_write(run.path / CONFIG_FILE) as partial:
        partial.write_text(json.dumps(record | msgspec.to_builtins(config), indent=2) + "\n")


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", "mujoco")}
    return {"irl": irl.__version__, "python": platform.python_version(), **libraries}


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {CONFIG_FILE}.")
    record = read_json(path)
    require_format(path, record, RUN_FORMAT, RUN_VERSION)
    return record


def _has_run_config(folder: Path) -> bool:
    with suppress(InputError):
        return read_json(folder / CONFIG_FILE).get("format") == RUN_FORMAT
    return False

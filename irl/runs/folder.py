"""The run folder."""

import json
import shlex
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from irl.config.fields import Settings
from irl.config.schema import Config, ImitationConfig
from irl.config.sources import read_settings
from irl.config.validation import validate
from irl.core.origin import Origin
from irl.core.runtime import versions
from irl.core.spaces import Spaces
from irl.demos.write.hdf5 import COPY_IN_RUN
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.gate import Gate
from irl.envs.skills import with_skills
from irl.errors import InputError
from irl.evaluation.comparison import CLONE, FINAL, Comparison, Trial
from irl.io.files import PathLike, read_json, require_format
from irl.io.outputs import atomic_write, remove_partial
from irl.io.saving import StateFormat
from irl.policies.loading import POLICY_FILE
from irl.policies.trained import POLICY_FORMAT
from irl.rewards.saved import REWARD_FILE
from irl.runs.verdict import Options, verdict, verdict_without_env
from irl.secrets import hidden_settings
from irl.summaries import Summarised
from irl.upgrade import RUN_FORMAT, RUN_VERSION

CHECKPOINT_FORMAT = StateFormat("irl-checkpoint", version=4)

CONFIG_FILE = "config.json"
DISCRIMINATOR_FILE = "discriminator.safetensors"  # where the run's reward is to be a distilled one
METRICS_FILE = "metrics.jsonl"
BEST_POLICY_FILE = "best.safetensors"
CHECKPOINT_FILE = "checkpoint/state.safetensors"
CLONE_FILE = "checkpoint/clone.safetensors"
FAVOURITE_FILE = "checkpoint/favourite.safetensors"  # the policy that the evaluations rank highest
COMPARISON_FILE = "comparison.json"
DEMOS_FILE = COPY_IN_RUN
CURVES_FILE = "curves.png"
ACTIONS_FILE = "actions.png"
TENSORBOARD_FOLDER = "tensorboard"
LOCK_FILE = ".lock"
REPLACEMENT_FOLDER = ".replacement"
OUTPUTS = (
    CONFIG_FILE,
    METRICS_FILE,
    POLICY_FILE,
    BEST_POLICY_FILE,
    REWARD_FILE,
    DISCRIMINATOR_FILE,
    CHECKPOINT_FILE,
    CLONE_FILE,
    FAVOURITE_FILE,
    COMPARISON_FILE,
    CURVES_FILE,
    ACTIONS_FILE,
)


class RunInUse(InputError):
    """Another process holds the run."""


class Task(msgspec.Struct, frozen=True):
    """What a run learned, where its settings cannot say: a factory has no id, and a file can change."""

    env_name: str
    demos_digest: str | None = None


@dataclass(frozen=True, repr=False)
class Run(Summarised):
    """A run folder. It can be passed wherever its path can."""

    path: Path

    def __init__(self, path: PathLike) -> None:
        object.__setattr__(self, "path", Path(path))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Config:
        """The resolved settings."""
        settings = read_settings(read_record(self.path))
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
        if not (self.path / CONFIG_FILE).exists():
            return False
        last = last_evaluation(rows := self.metrics)
        return last.get("step") == self.config.budget or bool(rows and rows[-1].get("stopped"))

    @property
    def success_rate(self) -> float | None:
        """That of the final policy, where the env reports success."""
        return final_figures(self).get("success_rate")

    @property
    def eval_return(self) -> float | None:
        """The true return of the final policy."""
        return final_figures(self).get("eval_return")

    @property
    def score(self) -> float | None:
        """The score of the final policy; None without demos that have rewards."""
        return final_figures(self).get("score")

    @property
    def match(self) -> float | None:
        """How like the demos the final policy behaves, with no use of a reward."""
        return final_figures(self).get("match")

    @property
    def verdict(self) -> str | None:
        """How the result compares with cloning and with the demos, and what to try next."""
        if not last_evaluation(rows := self.metrics):
            return None
        config = self.config
        if not config.has_env:
            return verdict_without_env(rows)
        if config.skills:  # which are meant to differ, and not to do well
            return None
        comparison = stored_comparison(self, rows) or _comparison_of_rows(self, rows)
        imitates = isinstance(config, ImitationConfig) and not config.demo_free
        return verdict(
            comparison, Options(imitates, not config.offline, config.env is not None, bool(config.base))
        )

    def progress(self) -> str:
        """How far it has come, and how well its policy does, in a sentence."""
        last, figures = self.metrics[-1], final_figures(self)
        unit = "updates" if self.config.counts_updates else "steps"
        verb = "Finished" if self.finished else "Reached"
        text = f"{verb} {last['step']} {unit} in {last['seconds']:.0f} s"
        names = {"success_rate": "success", "eval_return": "return", "score": "score"}
        known = [f"{name} {figures[key]:.2f}" for key, name in names.items() if figures.get(key) is not None]
        return f"{text}: {', '.join(known)}." if known else f"{text}."

    def summary(self) -> str:
        try:
            job = f"{method_label(self.config)} on {read_task(self).env_name}"
            return f"<Run {self.path}: {job}. {self.progress() if self.metrics else 'No metrics yet.'}>"
        except (InputError, OSError) as error:
            return f"<Run {self.path}: {error}>"


def final_figures(run: Run) -> dict[str, Any]:
    """The evaluation of the run's policy, in which the final comparison's means take the place of its own."""
    last = last_evaluation(rows := run.metrics)
    comparison = stored_comparison(run, rows)
    if comparison is None:
        return last
    kept = comparison.trials[comparison.best] if comparison.best and comparison.reverted else comparison.final
    last = next((row for row in rows if row["step"] == kept.step and "eval_return" in row), last)
    return last | {name: sample.mean for name, sample in kept.samples.items()}


def stored_comparison(run: Run, rows: list[dict[str, Any]]) -> Comparison | None:
    """None unless it is of the latest policy. A run that is being extended has left it behind."""
    if not (path := run.path / COMPARISON_FILE).is_file():
        return None
    comparison = Comparison.load(path)
    return comparison if comparison.final.step == last_evaluation(rows).get("step") else None


def entrants(rows: list[dict[str, Any]], config: Config) -> dict[str, dict[str, Any]]:
    """The evaluations of the final policy, and of the clone or the base if training went on from one."""
    first, last = rows[0], last_evaluation(rows)
    started = first["step"] == 0 < last["step"] and "eval_return" in first
    return (
        {FINAL: last, CLONE: first} if started and ("cloning/loss" in first or config.base) else {FINAL: last}
    )


def _comparison_of_rows(run: Run, rows: list[dict[str, Any]]) -> Comparison:
    """For a run that has no stored comparison."""
    references, tasks = None, 1
    with suppress(InputError), POLICY_FORMAT.read(run.path / POLICY_FILE) as policy:
        references = msgspec.convert(policy["origin"], Origin).references
        tasks = Spaces.restored(policy["spaces"]).tasks
    episodes = run.config.eval.episodes * tasks
    trials = {
        name: Trial.of_row(row, episodes, references) for name, row in entrants(rows, run.config).items()
    }
    return Comparison(trials, references=references)


def last_evaluation(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return next((row for row in reversed(rows) if "eval_return" in row), {})


def read_task(run: Run) -> Task:
    try:
        return msgspec.convert(read_record(run.path).get("task"), Task)
    except msgspec.ValidationError as error:
        raise InputError(f"The task in {run.path / CONFIG_FILE} is damaged: {error}") from error


def own_env(run: Run, named: EnvSource | None, keeper: ExitStack | None = None) -> EnvFactory:
    """The run's env, behind the run's gate.

    The user may have to name it, but cannot swap it for another.
    """
    config, trained_on = run.config, read_task(run).env_name
    if not config.has_env:
        raise InputError(
            f"{run.path} was learned without an env. To go on in one, train with "
            f"--start.actor {shlex.quote(str(run.path))}."
        )
    factory = choose_env(named, None, config.env, config.env_kwargs, keeper=keeper)
    if not same_id(factory.name, trained_on):
        raise InputError(f"{run.path} was trained on {trained_on}, not on {factory.name}.")
    factory = with_skills(factory, config.skills)
    factory.gate = Gate.of(config)
    return factory


def method_label(config: Config) -> str:
    if not isinstance(config, ImitationConfig):
        return f"expert + {config.agent}"
    return f"{config.method} + {config.agent}" if config.has_agent else config.method


def pending(folder: PathLike) -> Run | None:
    """The unfinished run that is to replace the one in this folder, if there is one."""
    path = Path(folder, REPLACEMENT_FOLDER)
    return Run(path) if (path / CONFIG_FILE).is_file() else None


def home(folder: Path) -> Path:
    """The folder that a run ends up in."""
    return folder.parent if folder.name == REPLACEMENT_FOLDER else folder


def checkpoint_step(run: Run) -> int:
    with CHECKPOINT_FORMAT.read(run.path / CHECKPOINT_FILE) as state:
        return int(state["training"]["step"])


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
        for run in (folder, folder / REPLACEMENT_FOLDER):
            remove_partial(run)
            remove_partial((run / CHECKPOINT_FILE).parent)
        yield
    finally:
        lock.release()


def write_config(run: Run, settings: Settings, task: Task) -> None:
    record = {
        "format": RUN_FORMAT,
        "format_version": RUN_VERSION,
        "versions": versions(),
        "task": msgspec.to_builtins(task),
    }
    with atomic_write(run.path / CONFIG_FILE) as partial:
        partial.write_text(json.dumps(record | hidden_settings(settings), indent=2) + "\n")


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {CONFIG_FILE}.")
    record = read_json(path)
    require_format(path, record, RUN_FORMAT, RUN_VERSION)
    return record

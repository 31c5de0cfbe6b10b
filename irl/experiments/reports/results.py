"""Finds runs, and sorts them into tasks and the variants that are compared on each."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from irl.config.resolve import dotted
from irl.config.schema import Config
from irl.core.files import PathLike
from irl.errors import InputError
from irl.experiments.logs import Row
from irl.experiments.runs import CONFIG_FILE, Run, method_label
from irl.training.recipes import budget

T = TypeVar("T")

TASK_KEYS = ("env", "env_kwargs", "demos")
# Settings that name the method, or that cannot change what it learns.
UNLABELLED = (
    "method",
    "agent",
    "seed",
    "threads",
    "device",
    "compile",
    "eval",
    "log",
    "checkpoint",
    "workers",
)


@dataclass(frozen=True)
class Result:
    path: Path
    config: Config
    rows: list[Row]
    task: str
    variant: str

    @property
    def final(self) -> Row:
        """The last evaluation."""
        return next((row for row in reversed(self.rows) if "eval_return" in row), {})

    @property
    def finished(self) -> bool:
        return self.final.get("step") == budget(self.config)

    def curve(self, metric: str, axis: str) -> np.ndarray:
        """[2, N]: `step`, or `time` with evaluation left out, against a metric."""
        points, evaluating = [], 0.0
        for row in self.rows:
            evaluating = row.get("eval_seconds", evaluating)
            if row.get(metric) is not None:
                points.append((row["step"] if axis == "step" else row["seconds"] - evaluating, row[metric]))
        return np.array(points, float).reshape(-1, 2).T


def load_results(paths: Sequence[PathLike]) -> list[Result]:
    found = {folder.resolve(): Run(folder) for path in paths for folder in _run_folders(Path(path))}
    runs = list(found.values())
    configs = [run.config for run in runs]
    tasks = _task_labels(configs)
    columns = zip(runs, configs, tasks, _variant_labels(configs, tasks), strict=True)
    return [Result(run.path, config, run.metrics, task, variant) for run, config, task, variant in columns]


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items()))


def _run_folders(path: Path) -> list[Path]:
    if (path / CONFIG_FILE).is_file():
        return [path]
    # Other tools write a config.json too, so a run is known by its checkpoint folder or its metrics.
    candidates = (file.parent for file in path.rglob(CONFIG_FILE))
    folders = sorted(f for f in candidates if (f / "checkpoint").is_dir() or (f / "metrics.jsonl").is_file())
    if not folders:
        raise InputError(f"There are no runs in {path}." if path.exists() else f"{path} does not exist.")
    return folders


def _task_labels(configs: list[Config]) -> list[str]:
    """The env, and its demos where one env has several files."""
    envs = [
        f"{c.env or 'unnamed env'} {json.dumps(c.env_kwargs, sort_keys=True) if c.env_kwargs else ''}".strip()
        for c in configs
    ]
    files = [getattr(config, "demos", None) for config in configs]
    labels = []
    for env, file in zip(envs, files, strict=True):
        rivals = {other for other_env, other in zip(envs, files, strict=True) if other_env == env and other}
        names_differ = len({Path(other).name for other in rivals}) == len(rivals)
        labels.append(
            f"{env} ({Path(file).name if names_differ else file})" if file and len(rivals) > 1 else env
        )
    return labels


def _variant_labels(configs: list[Config], tasks: list[str]) -> list[str]:
    """The method, and each setting that tells it from another run of the same method on the same task."""
    methods = [method_label(config) for config in configs]
    settings = [_learning_settings(config) for config in configs]
    telling: dict[str, set[str]] = defaultdict(set)
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for method, task, own in zip(methods, tasks, settings, strict=True):
        other = first.setdefault((method, task), own)
        telling[method] |= {key for key in own if own[key] != other[key]}
    return [
        ", ".join([method, *(f"{key}={json.dumps(own[key])}" for key in sorted(telling[method]))])
        for method, own in zip(methods, settings, strict=True)
    ]


def _learning_settings(config: Config) -> dict[str, Any]:
    settings = msgspec.to_builtins(config)
    return dotted({key: value for key, value in settings.items() if key not in TASK_KEYS + UNLABELLED})

"""Finds runs, and sorts them into tasks and the variants that are compared on each."""

import json
import logging
from collections import Counter, defaultdict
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
from irl.experiments.runs import CONFIG_FILE, METRICS_FILE, Run, last_evaluation, method_label, read_task

log = logging.getLogger(__name__)

T = TypeVar("T")

TASK_KEYS = ("env", "env_kwargs", "demos")
METHOD_KEYS = ("method", "agent")
# Settings that make no new variant.
INCIDENTAL_KEYS = ("seed", "threads", "device", "compile", "eval", "log", "checkpoint", "workers")


@dataclass(frozen=True)
class Result:
    path: Path
    config: Config
    rows: list[Row]
    task: str
    variant: str
    finished: bool

    @property
    def final(self) -> Row:
        return last_evaluation(self.rows)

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
    tasks = _task_labels(runs, configs)
    columns = zip(runs, configs, tasks, _variant_labels(configs, tasks), strict=True)
    results = [
        Result(run.path, config, run.metrics, task, variant, run.finished)
        for run, config, task, variant in columns
    ]
    return _without_repeats(results)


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
    folders = sorted(f for f in candidates if (f / "checkpoint").is_dir() or (f / METRICS_FILE).is_file())
    if not folders:
        raise InputError(f"There are no runs in {path}." if path.exists() else f"{path} does not exist.")
    return folders


def _without_repeats(results: list[Result]) -> list[Result]:
    """A second run with the same settings and seed is no new evidence, and would narrow the intervals."""
    kept: dict[tuple[str, str, int], Result] = {}
    for result in sorted(results, key=lambda result: not result.finished):
        first = kept.setdefault((result.task, result.variant, result.config.seed), result)
        if first is not result:
            log.warning("%s is left out: it repeats the settings and seed of %s.", result.path, first.path)
    return [kept[key] for key in sorted(kept)]


def _task_labels(runs: list[Run], configs: list[Config]) -> list[str]:
    """The env, and the demos where one env has several sets."""
    keys, names = [], dict[str | None, str]()
    for run, config in zip(runs, configs, strict=True):
        task, file = read_task(run), getattr(config, "demos", None)
        kwargs = f" {json.dumps(config.env_kwargs, sort_keys=True)}" if config.env_kwargs else ""
        # A bundled expert records anew for each seed, and is one source all the same.
        source = task.demos_digest and (task.demos_digest if file else "bundled")
        keys.append((task.env_name + kwargs, source))
        names.setdefault(source, f"{Path(file).name}, {str(source)[:6]}" if file else "bundled expert")
    sources = Counter(env for env, source in set(keys) if source)
    return [f"{env} ({names[source]})" if source and sources[env] > 1 else env for env, source in keys]


def _variant_labels(configs: list[Config], tasks: list[str]) -> list[str]:
    """The method, and each setting that tells it from another run of the same method on the same task."""
    methods = [method_label(config) for config in configs]
    settings = [_learning_settings(config) for config in configs]
    telling: dict[str, set[str]] = defaultdict(set)
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for method, task, own in zip(methods, tasks, settings, strict=True):
        other = first.setdefault((method, task), own)
        telling[method] |= {key for key in own if own[key] != other[key]}
    # How much of the demos a run saw also sets it apart from other methods.
    for key in ("episodes", "subsample"):
        amounts = {(task, own[key]) for task, own in zip(tasks, settings, strict=True) if key in own}
        if len(amounts) > len({task for task, _ in amounts}):
            for method, own in zip(methods, settings, strict=True):
                telling[method] |= own.keys() & {key}
    return [
        ", ".join([method, *(f"{key}={json.dumps(own[key])}" for key in sorted(telling[method]))])
        for method, own in zip(methods, settings, strict=True)
    ]


def _learning_settings(config: Config) -> dict[str, Any]:
    settings = msgspec.to_builtins(config)
    ignored = TASK_KEYS + METHOD_KEYS + INCIDENTAL_KEYS
    return dotted({key: value for key, value in settings.items() if key not in ignored})

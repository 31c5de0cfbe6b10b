"""Finds runs, and sorts them into tasks and the variants that are compared on each."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from irl.config.schema import Config
from irl.config.validation import validate
from irl.envs.factory import same_id
from irl.errors import InputError
from irl.io.files import PathLike
from irl.reports.labels import short_labels, variants_of
from irl.runs.folder import CONFIG_FILE, METRICS_FILE, Run, Task, final_figures, home, read_task
from irl.runs.logs import Row
from irl.secrets import hidden_settings
from irl.sweeps.manifest import Manifest

log = logging.getLogger(__name__)


class Result(NamedTuple):
    path: Path
    config: Config
    learned: Task
    rows: list[Row]
    finished: bool
    final: Row  # the figures of its latest policy
    # Its labels, which depend on the runs beside it.
    task: str = ""
    variant: str = ""
    case: str = ""
    settings: str = ""  # those that make the variant, in full

    def curve(self, metric: str, axis: str) -> np.ndarray:
        """[2, N]: `step`, or `time` with evaluation left out, against a metric."""
        points, evaluating = [], 0.0
        for row in self.rows:
            evaluating = row.get("eval_seconds") or evaluating
            if row.get(metric) is not None:
                points.append((row["step"] if axis == "step" else row["seconds"] - evaluating, row[metric]))
        return np.array(points, float).reshape(-1, 2).T


def load_results(paths: Sequence[PathLike]) -> tuple[list[Result], list[str]]:
    """The runs, and a sentence for each that is left out."""
    found = {folder.resolve(): folder for path in paths for folder in _run_folders(Path(path))}
    runs, notes = [], []
    for folder in found.values():
        try:
            runs.append(_read(Run(folder)))
        except (InputError, OSError) as error:
            notes.append(f"{folder} is left out. {error}")
    if notes and not runs:
        raise InputError("\n".join(["No run can be read.", *notes]))
    tasks, cases = _task_labels(runs), _cases([run.path.resolve() for run in runs], notes)
    variants = variants_of([run.config for run in runs], tasks, cases)
    labels = short_labels(variants)
    results = [
        run._replace(task=task, variant=labels[variant], case=case, settings=variant.described)
        for run, task, case, variant in zip(runs, tasks, cases, variants, strict=True)
    ]
    results = _without_repeats(results, notes)
    for note in notes:
        log.warning("%s", note)
    return results, notes


def grouped(results: Iterable[Result], by: Literal["task", "variant"]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[getattr(result, by)].append(result)
    return dict(sorted(groups.items()))


def _run_folders(path: Path) -> list[Path]:
    # Other tools write a config.json too, so a run is known by its checkpoint folder or its metrics.
    candidates = (file.parent for file in path.rglob(CONFIG_FILE))
    folders = sorted(f for f in candidates if (f / "checkpoint").is_dir() or (f / METRICS_FILE).is_file())
    if path in folders or (not folders and (path / CONFIG_FILE).is_file()):
        return [path]
    if not folders:
        raise InputError(f"There are no runs in {path}." if path.exists() else f"{path} does not exist.")
    return [folder for folder in folders if home(folder) == folder]  # a replacement counts once it is done


def _read(run: Run) -> Result:
    config = validate(hidden_settings(msgspec.to_builtins(run.config)), type(run.config))
    result = Result(run.path, config, read_task(run), run.metrics, run.finished, final_figures(run))
    if any(row.get("step") is None or row.get("seconds") is None for row in result.rows):
        raise InputError(f"A row of {run.path / METRICS_FILE} has no step or no time.")
    return result


def _cases(folders: list[Path], notes: list[str]) -> list[str]:
    """The name of each run's case, where it lies in a sweep that has cases."""
    names: dict[Path, str] = {}
    for sweep in sorted({folder.parent for folder in folders}):
        try:
            names |= {sweep / name: entry.case for name, entry in Manifest.read(sweep).entries.items()}
        except InputError as error:
            notes.append(f"The names of the cases in {sweep} are left out. {error}")
    return [" ".join(names.get(folder, "").split()) for folder in folders]


def _without_repeats(results: list[Result], notes: list[str]) -> list[Result]:
    """A second run with the same settings and seed is no new evidence, and would narrow the intervals."""
    kept: dict[tuple[str, str, int], Result] = {}
    for result in sorted(results, key=lambda result: not result.finished):
        first = kept.setdefault((result.task, result.variant, result.config.seed), result)
        if first is not result:
            notes.append(f"{result.path} is left out: it repeats the settings and seed of {first.path}.")
    return [kept[key] for key in sorted(kept)]


def _task_labels(runs: list[Result]) -> list[str]:
    """The env, however it was named, and the demos where one env has several sets."""
    keys, names = [], dict[str | None, str]()
    spellings = sorted({run.learned.env_name for run in runs}, key=lambda name: (len(name), name))
    for _, config, task, *_ in runs:
        file = getattr(config, "demos", None)
        kwargs = f" {json.dumps(config.env_kwargs, sort_keys=True)}" if config.env_kwargs else ""
        # A bundled expert records anew for each seed, and is one source all the same.
        source = task.demos_digest and (task.demos_digest if file else "bundled")
        env = next(name for name in spellings if same_id(name, task.env_name))
        keys.append((env + kwargs, source))
        names.setdefault(source, f"{Path(file).name}, {str(source)[:6]}" if file else "bundled expert")
    sources = Counter(env for env, source in set(keys) if source)
    return [f"{env} ({names[source]})" if source and sources[env] > 1 else env for env, source in keys]

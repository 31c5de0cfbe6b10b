"""Runs what is left of a sweep."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import msgspec

from irl.config.resolve import dotted, validate
from irl.config.schema import ImitationConfig
from irl.core.extras import import_extra
from irl.core.files import PathLike, make_folder, read_json, require_format
from irl.core.outputs import atomic_write
from irl.demos.loading import read_demos
from irl.demos.points import read_points
from irl.envs.factory import same_id
from irl.errors import InputError, TrainingError, require_at_least
from irl.experiments import replacing, runs, teachers
from irl.experiments.plans import env_for
from irl.experiments.progress import progress_bar
from irl.experiments.sweeps.grid import read_grid
from irl.experiments.sweeps.job import Job, Point, run_job

log = logging.getLogger(__name__)

SWEEP_FILE, SWEEP_FORMAT, SWEEP_VERSION = "sweep.json", "irl-sweep", 1
CONNECT_SECONDS = 15


class Named(NamedTuple):
    """The modules that the user has let the file import."""

    envs: list[str]
    experts: list[str]
    rewards: list[str]

    def used_by(self, point: Point) -> dict[str, str]:
        settings = point.settings
        used = {
            key: env for key in ("env", "test_env") for env in self.envs if same_id(env, settings.get(key))
        }
        if settings.get("env") is None and len(self.envs) == 1 and not used:
            used["env"] = self.envs[0]
        functions = {"expert": self.experts, "reward": self.rewards}
        return used | {key: settings[key] for key, names in functions.items() if settings.get(key) in names}


def sweep(
    file: PathLike,
    *,
    out: PathLike,
    jobs: int | None = None,
    scheduler: str | None = None,
    env: str | Sequence[str] = (),
    expert: str | Sequence[str] = (),
    reward: str | Sequence[str] = (),
    force: bool = False,
) -> dict[str, Any]:
    """Finish every run of a sweep file: skip those that are done, and resume those that broke off.

    `env` names the `module:Id` envs that the file may use, and `expert` and `reward` the functions.
    With `force`, runs whose settings have changed start again.
    Returns the names `finished` and `skipped`, and `failed` with the causes.
    """
    require_at_least(1, jobs=jobs)
    points, folder = read_grid(file), Path(out).resolve()
    named = Named(*([names] if isinstance(names, str) else list(names) for names in (env, expert, reward)))
    if not (folder / SWEEP_FILE).exists():
        replacing.check_output(folder, force)
    _check_tasks(points, named)
    with _pool(jobs, scheduler) as pool:
        make_folder(folder)
        with runs.holding(folder):
            _register(points, folder, force)
            skipped = [point.name for point in points if _is_finished(folder / point.name)]
            todo = [_job(point, folder, named) for point in points if point.name not in skipped]
            log.info("%d runs: %d to do, %d already finished.", len(points), len(todo), len(skipped))
            outcomes = {}
            results = pool(joblib.delayed(run_job)(job) for job in todo)
            for name, failure in progress_bar("sweep", len(todo), "run", results):
                log.info("%s %s", "failed  " if failure else "finished", name)
                outcomes[name] = failure
    return {
        "finished": sorted(name for name, failure in outcomes.items() if not failure),
        "skipped": skipped,
        "failed": {name: failure for name, failure in sorted(outcomes.items()) if failure},
    }


@contextmanager
def _pool(jobs: int | None, scheduler: str | None) -> Iterator[joblib.Parallel]:
    options = {"batch_size": 1, "return_as": "generator_unordered"}
    if scheduler is None:
        # Threads suffice, since each only waits for its run's process.
        yield joblib.Parallel(jobs or joblib.cpu_count(), backend="threading", **options)
        return
    distributed = import_extra("distributed", extra="dask")
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
    with client, joblib.parallel_config("dask", client=client, wait_for_workers_timeout=0):
        try:
            # The scheduler decides how many run at once, and its workers may still be in a queue.
            yield joblib.Parallel(max(jobs or 2, 2), pre_dispatch=jobs or "all", **options)
        except (distributed.KilledWorker, CancelledError) as error:
            raise TrainingError(f"The cluster gave up: {error}\nGive the same command to go on.") from error


def _check_tasks(points: list[Point], named: Named) -> None:
    """A mistyped env or file would fail a whole slice of the grid, so it stops the sweep first."""
    keys = ("env", "env_kwargs", "demos", "read", "expert")
    tasks = {repr([point.settings.get(key) for key in keys]): point for point in points}
    for point in tasks.values():
        asked = validate(point.settings, ImitationConfig)
        read = read_points if asked.method == "smm" else read_demos
        demos = read(asked.demos, asked.read, asked.episodes) if asked.demos else None
        used = named.used_by(point)
        teacher = teachers.load(used.get("expert"), asked.expert)
        env_for(used.get("env"), asked, demos or (teacher.origin if teacher else None))


def _is_finished(folder: Path) -> bool:
    with suppress(InputError):  # a damaged run fails in its own job, and not the sweep
        return runs.Run(folder).finished
    return False


def _job(point: Point, folder: Path, named: Named) -> Job:
    make_folder(folder / "logs")
    log_file = folder / "logs" / f"{point.name}.log"
    return Job(point, str(folder / point.name), str(log_file), named.used_by(point), str(Path.cwd()))


def _register(points: list[Point], folder: Path, force: bool) -> None:
    """Note what each run was asked to be, so that an edited file never passes an old run off as new."""
    known = _read_manifest(folder / SWEEP_FILE)
    asked = {point.name: _identity(point) for point in points}
    stale = [n for n in asked if (folder / n / runs.CONFIG_FILE).exists() and known.get(n) != asked[n]]
    if stale and not force:
        before, now = known.get(stale[0], {}), asked[stale[0]]
        changed = sorted(key for key in before | now if before.get(key) != now.get(key))
        raise InputError(
            f"{len(stale)} runs in {folder} have other settings: {stale[0]} differs in {', '.join(changed)}. "
            "Choose another --out, or pass --force to start those again."
        )
    for name in stale:
        log.info("Starting %s again, since its settings have changed.", name)
        for output in runs.OUTPUTS:
            (folder / name / output).unlink(missing_ok=True)
    manifest = {"format": SWEEP_FORMAT, "format_version": SWEEP_VERSION, "runs": known | asked}
    with atomic_write(folder / SWEEP_FILE) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))


def _identity(point: Point) -> dict[str, Any]:
    """The settings that decide a run's results."""
    settings = {
        key: value for key, value in point.settings.items() if key not in ("log", "checkpoint", "workers")
    }
    return dotted({"command": point.command, **settings})


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    manifest = read_json(path)
    require_format(path, manifest, SWEEP_FORMAT, SWEEP_VERSION)
    return manifest.get("runs", {})

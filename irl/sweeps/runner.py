"""Runs what is left of a sweep."""

import logging
from collections.abc import Sequence
from pathlib import Path

from irl.errors import require_at_least
from irl.io.files import PathLike, make_folder
from irl.io.progress import progress_bar
from irl.runs import folder as runs
from irl.runs import replacing
from irl.summaries import Sweep
from irl.sweeps.checks import Checked, Named, check_points
from irl.sweeps.grid import read_grid
from irl.sweeps.job import Job
from irl.sweeps.manifest import SWEEP_FILE, Manifest
from irl.sweeps.pool import dask_pool, local_pool

log = logging.getLogger(__name__)


def sweep(
    file: PathLike,
    *,
    out: PathLike,
    jobs: int | None = None,
    scheduler: str | None = None,
    env: str | Sequence[str] = (),
    expert: str | Sequence[str] = (),
    reward: str | Sequence[str] = (),
    plugin: str | Sequence[str] = (),
    force: bool = False,
) -> Sweep:
    """Finish every run of a sweep file: skip those that are done, and resume those that broke off.

    `env` names the `module:Id` envs that the file may use, `expert` the experts and bases, `reward` the
    rewards, and `plugin` the methods, agents and discriminator functions.
    With `force`, runs whose settings or input files have changed start again. Each old one stays whole
    until its successor has finished.
    Returns the names `finished` and `skipped`, and `failed` with the causes.
    """
    require_at_least(1, jobs=jobs)
    points, folder = read_grid(file), Path(out).resolve()
    named = Named(
        *([names] if isinstance(names, str) else list(names) for names in (env, expert, reward, plugin))
    )
    if not (folder / SWEEP_FILE).exists():
        replacing.check_output(folder, force)
    checked = check_points(points, named)
    with local_pool(jobs) if scheduler is None else dask_pool(scheduler, jobs) as pool:
        make_folder(folder)
        with runs.holding(folder):
            manifest = Manifest.read(folder)
            checked = manifest.register(checked, force)
            skipped = [one.point.name for one in checked if manifest.is_finished(one.point.name)]
            todo = [_job(one, manifest, named) for one in checked if one.point.name not in skipped]
            log.info("%d runs: %d to do, %d already finished.", len(points), len(todo), len(skipped))
            outcomes = {}
            for name, failure in progress_bar("sweep", len(todo), "run", pool.outcomes(todo)):
                log.info("%s %s", "failed  " if failure else "finished", name)
                outcomes[name] = failure
                if not failure:
                    manifest.forget_replaced(name)
    return Sweep(
        finished=sorted(name for name, failure in outcomes.items() if not failure),
        skipped=skipped,
        failed={name: failure for name, failure in sorted(outcomes.items()) if failure},
    )


def _job(checked: Checked, manifest: Manifest, named: Named) -> Job:
    point, folder = checked.point, manifest.folder
    make_folder(folder / "logs")
    return Job(
        point,
        folder=str(folder / point.name),
        log=str(folder / "logs" / f"{point.name}.log"),
        named=named.used_by(point),
        working_folder=str(Path.cwd()),
        inputs=checked.inputs,
        outdated=list(manifest.entries[point.name].outdated),
        secrets=checked.secrets,
    )

"""The rule for outputs, for a run: a folder of several files, beside which users keep their own.

A run that is to replace another trains in a folder inside it, and takes its place once it has finished.
"""

import logging
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from irl.demos.write.hdf5 import DEMO_FILE, is_run_copy
from irl.errors import InputError
from irl.io.files import PathLike, make_folder, read_json
from irl.io.outputs import existing_paths, holds
from irl.rewards.saved import REWARD_KIND
from irl.runs import folder as runs
from irl.runs.folder import Run

log = logging.getLogger(__name__)

EARLIER_FOLDER = "earlier-run"
_MOVING = ".moving"  # a finished replacement, once the run that it replaces has gone


def check_output(out: PathLike, force: bool, inputs: Iterable[object] = (), copy_demos: bool = False) -> None:
    """Refuse a folder where a new run would cost anything but an earlier run, and that only with `force`."""
    folder = Path(out)
    if not os.access(folder, os.F_OK):  # unlike `exists`, it does not raise in a closed folder
        above = next(path for path in folder.absolute().parents if os.access(path, os.F_OK))
        if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
            raise InputError(
                f"Cannot make the folder {folder}: {above} is not a folder that you can write in."
            )
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. A run needs a folder.")
    if not force and any(entry.name != runs.LOCK_FILE for entry in folder.iterdir()):
        resume = f" go on with `irl resume {shlex.quote(str(folder))}`," if _is_run(folder) else ""
        raise InputError(f"{folder} exists and is not empty. Choose another --out,{resume} or pass --force.")

    names = [*runs.OUTPUTS, runs.REPLACEMENT_FOLDER, *([runs.DEMOS_FILE] if copy_demos else [])]
    replaced = [folder / name for name in names if (folder / name).exists()]
    if replaced and not _is_run(folder):
        raise InputError(
            f"{folder} is not a run, and its {replaced[0].name} would be lost. Choose another --out."
        )
    if (copy := folder / runs.DEMOS_FILE) in replaced and not _has_own_copy(folder):
        raise InputError(f"{copy} is not this run's own copy, and would be lost. Move it, or rename it.")
    for source in existing_paths(inputs):
        if replaced and any(source.samefile(path) for path in (folder, *replaced)):
            raise InputError(f"{source} is an input of this run, and would be lost. Choose another --out.")


@contextmanager
def new_run(out: PathLike, force: bool) -> Iterator[Run]:
    """Hold a run folder, and yield the empty run to train in."""
    folder = Path(out)
    make_folder(folder)
    with runs.holding(folder):
        _finish_moving(folder)
        check_output(folder, force)
        if not _is_run(folder):
            make_folder((folder / runs.CHECKPOINT_FILE).parent)
            yield Run(folder)
            return
        run = Run(folder / runs.REPLACEMENT_FOLDER)
        shutil.rmtree(run, ignore_errors=True)
        make_folder((run.path / runs.CHECKPOINT_FILE).parent)
        log.info(
            "The run in %s stays until this one has finished. Until then, this one is %s.", folder, run.path
        )
        try:
            yield run
        except Exception:
            if not _has_progress(run):  # so that `resume` still means the earlier run
                shutil.rmtree(run, ignore_errors=True)
            raise
        _take_over(folder)


@contextmanager
def continued_run(path: PathLike) -> Iterator[Run]:
    """Hold a run folder, and yield the run to go on with: an unfinished replacement, or else its own."""
    folder = runs.home(Path(path))
    if not _is_run(folder):
        runs.read_record(folder)  # says why, before a lock file is left there
    with runs.holding(folder):
        _finish_moving(folder)
        if not (run := runs.pending(folder)):
            yield Run(folder)
            return
        log.info("Going on with the run that is to replace %s. To give it up, delete %s.", folder, run.path)
        yield run
        _take_over(folder)


def _take_over(folder: Path) -> None:
    """Each step can be repeated after a kill. The config goes first and comes last, so no mixture reads."""
    _set_aside(folder)
    events = (folder / runs.TENSORBOARD_FOLDER).glob("events.out.tfevents.*")
    for path in [*(folder / name for name in runs.OUTPUTS), *events]:
        path.unlink(missing_ok=True)
    (folder / runs.REPLACEMENT_FOLDER).rename(folder / _MOVING)
    _finish_moving(folder)


def _finish_moving(folder: Path) -> None:
    if (folder / _MOVING).is_dir():
        _merge(folder / _MOVING, folder)


def _merge(source: Path, target: Path) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == runs.CONFIG_FILE):
        if path.is_dir() and not path.is_symlink() and (target / path.name).is_dir():
            _merge(path, target / path.name)
        else:
            path.replace(target / path.name)
    source.rmdir()


def _set_aside(folder: Path) -> None:
    """What was made from the old run took work, but must not pass for the new run's."""
    successor = Run(folder / runs.REPLACEMENT_FOLDER).config
    kept = [*(folder / name for name in runs.OUTPUTS), *existing_paths([successor.reward])]
    derived = [path for path in _derived_files(folder) if path.resolve() not in map(Path.resolve, kept)]
    if not derived:
        return
    places = (folder / f"{EARLIER_FOLDER}-{number}" for number in count(1))
    make_folder(place := next(place for place in places if not place.exists()))
    for path in derived:
        path.rename(place / path.name)
    names = ", ".join(path.name for path in derived)
    log.warning("The files that were made from the replaced run are now in %s: %s.", place, names)


def _derived_files(folder: Path) -> Iterator[Path]:
    """Distilled rewards, exported policies, and each recovery page with its numbers."""
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        if path.suffix == ".onnx" or _is_reward(path):
            yield path
        elif path.suffix == ".json" and _format(path) == "irl-recovery":
            yield from filter(Path.exists, map(path.with_suffix, (".html", ".htm", ".json")))


def _is_reward(path: Path) -> bool:
    with suppress(OSError):
        return REWARD_KIND.matches(path)
    return False


def _is_run(folder: Path) -> bool:
    """One that was killed as it began has a checkpoint and no config."""
    for place in (folder, folder / runs.REPLACEMENT_FOLDER, folder / _MOVING):
        checkpoint, is_ours = place / runs.CHECKPOINT_FILE, holds(runs.CHECKPOINT_FORMAT.name.encode())
        if _format(place / runs.CONFIG_FILE) == runs.RUN_FORMAT or (
            checkpoint.is_file() and is_ours(checkpoint)
        ):
            return True
    return False


def _has_own_copy(folder: Path) -> bool:
    """A copy outlives a run that is replaced by one with a demo file, so its mark counts too."""
    named, copy = runs.DEMOS_FILE, folder / runs.DEMOS_FILE
    with suppress(InputError):
        named = runs.read_record(folder).get("demos") or named
    with suppress(OSError):
        return is_run_copy(copy) or (Path(named).name == copy.name and DEMO_FILE.matches(copy))
    return False


def _has_progress(run: Run) -> bool:
    with suppress(InputError):
        return runs.checkpoint_step(run) > 0
    return False


def _format(path: Path) -> object:
    with suppress(InputError):
        return read_json(path).get("format")
    return None

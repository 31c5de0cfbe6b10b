"""Brings one run of a sweep to its end, in a process of its own.

A crash then costs one run and not the pool, and a run is the same wherever it was sent.
"""

import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from irl.config.fields import Settings
from irl.config.layers import nested
from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from irl.core.children import POLL_SECONDS, Answer, Child
from irl.core.credentials import supplying
from irl.errors import InputError, Interrupted, TrainingError
from irl.secrets import Secrets, mask_chain

ATTEMPTS = 3  # for a run whose process is killed
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Point(msgspec.Struct, frozen=True):
    """One run of a sweep."""

    name: str
    command: Literal["train", "expert"]
    settings: Settings
    case: str = ""


class Job(msgspec.Struct, frozen=True):
    point: Point
    folder: str
    log: str
    named: dict[str, str]  # the settings that name a module, where the user has named it too
    working_folder: str
    inputs: dict[str, str]  # the digests that the sweep has noted for the run
    outdated: list[str]  # the ids of runs in the folder that have other settings
    secrets: Secrets = {}  # they reach its process through a pipe, and no file


def run_job(job: Job, stopped: Callable[[], bool]) -> str | None:
    """Why the run failed, if it did. Once `stopped` is true, the run saves and ends."""
    for _ in range(ATTEMPTS):
        code = _spawn(job, stopped)
        if code >= 0 or code == -signal.SIGINT or stopped():
            break
    if code == 0:
        return None
    lines = Path(job.log).read_text(errors="replace").splitlines()
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    cause = errors[-1] if code in (1, 2) and errors else f"Its process ended with code {code}."
    return f"{cause} See {job.log}."


def _spawn(job: Job, stopped: Callable[[], bool]) -> int:
    with Path(job.log).open("a") as log:
        # A run that is told to stop takes as long as it needs to save.
        child = Child(
            _serve, grace=math.inf, cwd=job.working_folder, env=os.environ | _ONE_THREAD, stderr=log
        )
    child.send(msgspec.json.encode(job))
    while child.process.poll() is None and not stopped():
        time.sleep(POLL_SECONDS)
    child.process.terminate()
    return child.end(patience=None)


def _serve(requests: Iterator[bytes], answer: Answer) -> int:
    job = msgspec.json.decode(next(requests), type=Job)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("irl").setLevel(logging.INFO)
    if job.named:
        sys.path.append(job.working_folder)
    try:
        _finish(job)
    except Interrupted as stop:
        signal.signal(stop.signal_number, signal.SIG_DFL)
        signal.raise_signal(stop.signal_number)
    except Exception as error:
        mask_chain(error)
        expected = isinstance(error, InputError | TrainingError)
        logging.error("error: %s", error if expected else repr(error), exc_info=not expected)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _finish(job: Job) -> None:
    # These import torch, which only the child needs.
    from irl.runs.folder import RunInUse
    from irl.sweeps.manifest import is_outdated, stored_runs

    while True:
        stored = stored_runs(Path(job.folder))
        goes_on = stored and not is_outdated(stored[-1], job.outdated)
        try:
            with supplying(job.secrets):
                return _resume(job) if goes_on else _start(job)
        except RunInUse:  # the child of a killed worker may still be saving
            time.sleep(1)


def _start(job: Job) -> None:
    from irl.commands.train import train, train_expert
    from irl.sweeps.inputs import digests

    # A job may wait for hours, and its run must be the one that the sweep has noted.
    found = digests(validate(job.point.settings, ImitationConfig))
    if changed := [key for key, digest in job.inputs.items() if found.get(key) != digest]:
        raise InputError(f"The content of {' and '.join(changed)} has changed since the sweep began.")
    start = train if job.point.command == "train" else train_expert
    # The sweep has checked that each setting serves one of its runs.
    start(out=job.folder, force=True, config=job.point.settings, ignore_unused=True, **nested(job.named))


def _resume(job: Job) -> None:
    from irl.commands.resume import resume

    named = nested(job.named)
    if "expert" in job.inputs:  # its file may have moved
        named["expert"] = Path(job.point.settings["expert"]).resolve()
    resume(job.folder, **named)

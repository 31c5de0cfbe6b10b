"""Brings one run of a sweep to its end, in a process of its own.

A crash then costs one run and not the pool, and a run is the same wherever it was sent.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

import irl
from irl.config.presets import Settings
from irl.errors import InputError, Interrupted, TrainingError

ATTEMPTS = 3  # for a run whose process is killed
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Point(msgspec.Struct, frozen=True):
    """One run of a sweep."""

    name: str
    command: Literal["train", "expert"]
    settings: Settings


class Job(msgspec.Struct, frozen=True):
    point: Point
    folder: str
    log: str
    named: dict[str, str]  # the settings that name a module, where the user has named it too
    working_folder: str


def run_job(job: Job) -> tuple[str, str | None]:
    """The run's name, and why it failed if it did."""
    for _ in range(ATTEMPTS):
        code = _spawn(job)
        if code >= 0 or code == -signal.SIGINT:
            break
    if code == 0:
        return job.point.name, None
    lines = Path(job.log).read_text(errors="replace").splitlines()
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    cause = errors[-1] if code in (1, 2) and errors else f"Its process ended with code {code}."
    return job.point.name, f"{cause} See {job.log}."


def _spawn(job: Job) -> int:
    with Path(job.log).open("a") as log:
        command = [sys.executable, "-P", "-m", __name__]
        options = {"cwd": job.working_folder, "env": os.environ | _ONE_THREAD, "stdout": log, "stderr": log}
        child = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, **options)  # type: ignore[call-overload]
    with child.stdin, suppress(BrokenPipeError):  # held open as a sign of life
        child.stdin.write(msgspec.json.encode(job) + b"\n")
        child.wait()
    return child.wait()


def _serve() -> int:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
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
        expected = isinstance(error, InputError | TrainingError)
        logging.error("error: %s", error if expected else repr(error), exc_info=not expected)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _finish(job: Job) -> None:
    from irl.experiments.runs import CONFIG_FILE, RunInUse  # imports torch, which only the child needs

    start = irl.train if job.point.command == "train" else irl.train_expert
    named: dict[str, Any] = job.named
    while True:
        try:
            if (Path(job.folder) / CONFIG_FILE).exists():
                irl.resume(job.folder, **named)
            else:
                start(out=job.folder, force=True, config=job.point.settings, **named)
            return
        except RunInUse:  # the child of a killed worker may still be saving
            time.sleep(1)


def _stop_when_orphaned() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    raise SystemExit(_serve())

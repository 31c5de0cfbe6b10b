"""Runs in processes of their own, to be killed for real. They fork from a server that has imported torch."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr
from pathlib import Path

import msgspec

import irl
import irl.commands.resume
import irl.commands.train
import tests.support.envs  # noqa: F401  (registers them)
from irl.core import signals
from irl.io import saving
from irl.runs.monitor import Monitor
from irl.sweeps import job as jobs

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "scipy.optimize", "scipy.spatial", "gymnasium.envs.mujoco"])


def killed(function, *arguments):
    process = PROCESSES.Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def forked_job(job, stopped):
    """Stands in for the fresh Python that a sweep starts for each run."""
    process = PROCESSES.Process(target=_serve, args=[job])
    process.start()
    process.join()
    return process.exitcode


def _serve(job):
    Monitor._plot = lambda self, last_row: None
    with Path(job.log).open("a") as log, redirect_stderr(log):
        sys.exit(jobs._serve(iter([msgspec.json.encode(job)]), print))


def halfway_through_a_third_checkpoint(job, out, settings):
    save, calls = saving.save_file, []

    def save_half(arrays, path, metadata):
        save(arrays, path, metadata)
        calls.extend([path] * ("state" in path.name))
        if len(calls) == 3:
            os.truncate(path, path.stat().st_size // 2)
            _die()

    saving.save_file = save_half
    getattr(irl, job)(out=out, **settings)


def soon_after(run, step, seconds):
    def watch(row):
        if row["step"] >= step + 48:  # however busy the machine, the run must not finish
            time.sleep(60)
        if row["step"] >= step:
            threading.Timer(seconds, _die).start()

    irl.resume(run, callback=watch)


def terminated_once_it_hangs(out, settings):
    signals.GRACE_SECONDS = 0.3
    script = f"grep -q hanging && kill {os.getpid()}"
    with subprocess.Popen(script, shell=True, stdin=subprocess.PIPE, text=True) as sender:
        sys.stderr = sender.stdin
        irl.train_expert("Faulty-v0", out=out, **settings)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)

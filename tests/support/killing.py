"""Runs that are killed for real. They are forked from a server, so that none has to import torch again."""

import multiprocessing
import os
import signal
import threading
import time

import irl
import irl.experiments.train
import tests.support.envs  # noqa: F401  (registers them)
from irl.core import saving

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "scipy.optimize", "scipy.spatial", "gymnasium.envs.mujoco"])


def killed(function, *arguments):
    process = PROCESSES.Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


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


def _die():
    os.kill(os.getpid(), signal.SIGKILL)

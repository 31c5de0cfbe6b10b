"""An evaluation on a second core, in a fork of the run. The fork is a snapshot, so timing changes nothing."""

import ctypes
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from irl.config.schema import Config, ImitationConfig
from irl.core.watchdog import STOP_SIGNALS
from irl.envs.factory import EnvFactory
from irl.errors import EnvError, TrainingError
from irl.runs.logs import Row

WORTHWHILE_STEPS = 2000  # in an evaluation
PR_SET_PDEATHSIG = 1


def suits_background(config: Config, *envs: EnvFactory) -> bool:
    """A fork shares files and sockets, so by default none but Gymnasium's code and ours is run in one."""
    stops = isinstance(config, ImitationConfig) and config.stop.match
    elsewhere = config.workers.enabled or config.workers.scheduler or any(e.shared or e.vector for e in envs)
    threaded = config.threads > 1 or config.device != "cpu" or config.overlap
    if sys.platform != "linux" or multiprocessing.current_process().daemon or stops or elsewhere or threaded:
        return False
    if config.eval.background is not None:
        return config.eval.background
    is_long = config.eval.episodes * sum(env.time_limit for env in envs) >= WORTHWHILE_STEPS
    is_ours = all(env.stock for env in envs) and not (config.encoder.own or config.has_planner)
    return is_long and is_ours and len(os.sched_getaffinity(0)) > 1


class BackgroundEvaluation:
    """`rows` are the evaluation's own and those since, which wait for it so that the log stays in order."""

    def __init__(self, measure: Callable[[], Row], row: Row) -> None:
        self.rows, forking = [row], multiprocessing.get_context("fork")
        self._answer, answering = forking.Pipe(duplex=False)
        self._process = forking.Process(target=_answer, args=(measure, answering), daemon=True)
        with answering, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process.start()  # the other threads only draw the progress bar and send logs

    @property
    def ready(self) -> bool:
        return self._answer.poll()

    def result(self) -> Row:
        try:
            answer = self._answer.recv()
        except EOFError:
            answer = TrainingError("Its process was killed, as happens when memory runs out.")
        if isinstance(answer, TrainingError):
            raise type(answer)(f"The evaluation of step {self.rows[0]['step']} failed. {answer}")
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._answer.close()


def _answer(measure: Callable[[], Row], connection: Connection) -> None:
    for number in STOP_SIGNALS:  # the run needs this answer before it can save and stop
        signal.signal(number, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # but it must not outlive a killed run
    try:
        answer: Row | TrainingError = measure()
    except EnvError as error:
        answer = EnvError(str(error))
    except Exception as error:
        answer = TrainingError(f"{type(error).__name__}: {error}")
    with suppress(BrokenPipeError):  # the run was killed
        connection.send(answer)

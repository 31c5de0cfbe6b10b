"""An evaluation on a second core, in a fork of the run. The fork is a snapshot, so timing changes nothing."""

import multiprocessing
import sys
from collections.abc import Callable
from functools import partial

import joblib

from irl.config.schema import Config, ImitationConfig
from irl.core.children import Fork, outlast_stop_signals
from irl.envs.factory import EnvFactory
from irl.errors import EnvError, TrainingError
from irl.runs.logs import Row

WORTHWHILE_STEPS = 2000  # in an evaluation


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
    is_ours = all(env.stock for env in envs) and not (config.encoder.own or config.has_planner or config.base)
    return is_long and is_ours and joblib.cpu_count() > 1


class BackgroundEvaluation(Fork):
    """`rows` are the evaluation's own and those since, which wait for it so that the log stays in order."""

    def __init__(self, measure: Callable[[], Row], row: Row) -> None:
        super().__init__(partial(_measured, measure))
        self.rows = [row]

    def result(self) -> Row:
        try:
            answer = super().result()
        except ChildProcessError:
            answer = TrainingError("Its process was killed, as happens when memory runs out.")
        if isinstance(answer, TrainingError):
            raise type(answer)(f"The evaluation of step {self.rows[0]['step']} failed. {answer}")
        return answer


def _measured(measure: Callable[[], Row]) -> Row | TrainingError:
    outlast_stop_signals()
    try:
        return measure()
    except EnvError as error:
        return EnvError(str(error))
    except Exception as error:
        return TrainingError(f"{type(error).__name__}: {error}")

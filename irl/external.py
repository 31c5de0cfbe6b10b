"""Training in a loop that the user's program keeps: it asks for actions, and reports what happened."""

import copy
import inspect
import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, SupportsFloat

import gymnasium as gym

from irl.commands.resume import resume
from irl.commands.train import train, train_expert
from irl.envs.driven import HUNG_UP, DrivenEnv, HungUp
from irl.errors import InputError, require_at_least
from irl.io.files import PathLike
from irl.policies.loading import load_policy
from irl.recovery.asking import ask_preferences
from irl.recovery.distilling import distill_reward
from irl.recovery.study import measure_recovery
from irl.runs.folder import Run

log = logging.getLogger(__name__)

P = ParamSpec("P")


def _starter(job: Callable[P, object], **fixed: object) -> Callable[Concatenate["ExternalEnv", P], None]:
    """A method with the job's own arguments, which editors therefore check."""

    def start(self: "ExternalEnv", /, *args: P.args, **kwargs: P.kwargs) -> None:
        arguments = inspect.signature(job).bind(*args, **kwargs).arguments
        if arguments.get("explain"):
            raise InputError("An ExternalEnv starts jobs, and cannot explain one. Leave out `explain`.")
        folder = arguments["run"] if "run" in arguments else arguments["out"]
        kwargs.update(fixed)
        code = {name: arguments.get(name) for name in ("network", "base")}  # which no run stores
        self._start(partial(job, *args, **kwargs), folder, code)

    start.__doc__ = f"Start `irl.{job.__name__}`, with its arguments but for `env`, and return at once."
    return start


class ExternalEnv:
    """An env that is driven from outside. Use it in a `with` block, and start one job, such as `train`.

    Training and evaluation both go through `act` and `report`. Leaving the block early saves a checkpoint.
    What the job returns is in `result` once `training` is false.

    Args:
        observation_space, action_space: as a Gymnasium env would have them.
        time_limit: the steps after which an episode ends, whether or not that is reported.
    """

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, time_limit: int | None = None
    ) -> None:
        require_at_least(1, time_limit=time_limit)
        self._env = DrivenEnv(observation_space, action_space, time_limit)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._owes_report = self._in_episode = self._joined = False
        self._state: Any = None
        self._steps = 0  # of the episode
        self._policy: Any = None  # the saved one, which acts once training has ended
        self.result: Any = None  # of the job, once it has ended

    train = _starter(train, single_env=True)
    train_expert = _starter(train_expert, single_env=True)
    resume = _starter(resume)
    distill_reward = _starter(distill_reward)
    ask_preferences = _starter(ask_preferences)
    measure_recovery = _starter(measure_recovery)

    @property
    def training(self) -> bool:
        """False once `act` has found that the run is over."""
        return self._thread is not None and not self._joined

    def act(self, observation: Any) -> Any:
        """The action to take. Once training has ended, it is that of the run's policy."""
        if self._thread is None:
            raise InputError("Call train or resume before act.")
        if self._owes_report:
            raise InputError("Call report with what the last action led to, before asking for the next.")
        if self.training:
            if not self._in_episode:
                self._env.reports.put(copy.deepcopy(observation))
            action = self._env.actions.get()
            if action is HUNG_UP:
                self._join()
        if not self.training:
            self._raise_any_error()
            action, self._state = self._policy.predict(observation, self._state, not self._in_episode, True)
        if not self._in_episode:
            self._steps = 0
        self._owes_report = self._in_episode = True
        return action

    def report(
        self,
        observation: Any,
        reward: SupportsFloat | None = None,
        terminated: bool = False,
        truncated: bool = False,
        info: dict[str, Any] | None = None,
    ) -> None:
        """What the last action led to, in the order of a Gymnasium step. After an end, `act` begins anew."""
        if not self._owes_report:
            raise InputError("Each report follows a call of act.")
        self._steps += 1
        truncated = truncated or self._steps == self._env.time_limit
        self._owes_report, self._in_episode = False, not (terminated or truncated)
        if self.training:
            self._env.reports.put(copy.deepcopy((observation, reward, terminated, truncated, info or {})))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if self._thread and self.training:
            self._env.reports.put(HUNG_UP)
            self._thread.join()
            if _hung_up(self._error) and self.run.finished:
                log.warning("The block was left before the job's end.")
            elif _hung_up(self._error):
                log.warning("Training stopped before its end. Go on with resume(%r).", str(self.run.path))
            elif kind is None:
                self._raise_any_error()

    def _start(self, job: Callable[..., Any], folder: PathLike, code: dict[str, Any]) -> None:
        if self._thread:
            raise InputError("An ExternalEnv serves one run. Make another for the next.")
        self.run, self._code = Run(Path(folder)), code
        # A daemon, so that a program that never leaves the block properly can still exit.
        self._thread = threading.Thread(target=self._work, args=[job], daemon=True)
        self._thread.start()

    def _work(self, job: Callable[..., Any]) -> None:
        try:
            self.result = job(env=self._env)
        except BaseException as error:  # it is raised in the user's thread
            self._error = error
        finally:
            self._env.actions.put(HUNG_UP)

    def _join(self) -> None:
        assert self._thread
        self._thread.join()
        self._joined = True
        self._raise_any_error()
        self._policy = load_policy(self.run, **self._code)

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error


def _hung_up(error: BaseException | None) -> bool:
    return isinstance(error, HungUp) or (error is not None and _hung_up(error.__cause__))

"""Training in a loop that the user's program keeps: it asks for actions, and reports what happened."""

import copy
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import gymnasium as gym

from irl.commands.train import resume, train, train_expert
from irl.demos.loading import DemoSource
from irl.envs.driven import HUNG_UP, DrivenEnv, HungUp
from irl.errors import InputError, require_at_least
from irl.io.files import PathLike
from irl.policies.loading import load_policy
from irl.recovery.distill.asking import ask_preferences
from irl.recovery.distill.command import distill_reward
from irl.recovery.study import measure_recovery
from irl.runs.folder import Run

log = logging.getLogger(__name__)

SINGLE: dict[str, Any] = {"single_env": True}


class ExternalEnv:
    """An env that is driven from outside. Use it in a `with` block, and start one job, such as `train`.

    Training and evaluation both go through `act` and `report`. Leaving the block early saves a checkpoint.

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

    def train(self, demos: DemoSource, *, out: PathLike, **settings: Any) -> None:
        """Start `irl.train`, with its arguments, and return at once."""
        self._start(partial(train, demos, out=out, **settings | SINGLE), out, settings)

    def train_expert(self, *, out: PathLike, **settings: Any) -> None:
        """Start `irl.train_expert`, on the rewards that are reported."""
        self._start(partial(train_expert, out=out, **settings | SINGLE), out, settings)

    def resume(self, run: PathLike, **arguments: Any) -> None:
        """Start `irl.resume`."""
        self._start(partial(resume, run, **arguments), run, arguments)

    def distill_reward(self, run: PathLike, **arguments: Any) -> None:
        """Start `irl.distill_reward`. What it returns is in `result` once `training` is false."""
        self._start(partial(distill_reward, run, **arguments), run, arguments)

    def ask_preferences(self, run: PathLike, **arguments: Any) -> None:
        """Start `irl.ask_preferences`, likewise."""
        self._start(partial(ask_preferences, run, **arguments), run, arguments)

    def measure_recovery(self, run: PathLike, **arguments: Any) -> None:
        """Start `irl.measure_recovery`, likewise."""
        self._start(partial(measure_recovery, run, **arguments), run, arguments)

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
            if (action := self._env.actions.get()) is HUNG_UP:
                self._join()
        if not self.training:
            self._raise_any_error()
            action, self._state = self._policy.predict(observation, self._state, not self._in_episode, True)
        self._steps *= self._in_episode
        self._owes_report = self._in_episode = True
        return action

    def report(
        self,
        observation: Any,
        reward: float | None = None,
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

    def _start(self, job: Callable[..., Any], out: PathLike, arguments: dict[str, Any]) -> None:
        if self._thread:
            raise InputError("An ExternalEnv serves one run. Make another for the next.")
        self.run, self._network = Run(out), arguments.get("network")  # type: ignore[arg-type]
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
        self._policy = load_policy(self.run, network=self._network)

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error


def _hung_up(error: BaseException | None) -> bool:
    return isinstance(error, HungUp) or (error is not None and _hung_up(error.__cause__))

"""An env in a process of its own, for slow simulators.

The worker is a fresh interpreter, so a user's script needs no `__main__` guard and no torch is loaded.
"""

import pickle
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import cloudpickle
import gymnasium as gym

from irl.core.children import Answer, Child, outlast_stop_signals
from irl.core.protocols import SUCCESS_KEYS
from irl.envs.factory import EnvFactory
from irl.errors import EnvError, InputError

CLOSE_SECONDS = 3
HANGING_SECONDS = 1  # a worker that owes an answer for longer is not waited for at the close


class WorkerEnv(gym.Env):
    """Stands in for the env. Of each `info`, only the flag for success and the factory's key come back."""

    def __init__(self, factory: EnvFactory, timeout: float) -> None:
        self.observation_space, self.action_space = factory.spaces.raw_observation, factory.spaces.action
        self._timeout = timeout
        self._asked: float | None = None  # when, if the answer is outstanding
        recipe = recipe_of(factory)
        self._child = Child(serve, grace=CLOSE_SECONDS)
        self._child.send(recipe)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._begin("reset", seed)()

    def step(self, action: Any) -> Any:
        return self.begin_step(action)()

    def begin_step(self, action: Any) -> Callable[[], Any]:
        """Set the worker going, and return the function that waits for its result."""
        return self._begin("step", action)

    def close(self) -> None:
        patience: float = CLOSE_SECONDS
        if self._asked is not None:
            try:
                self._child.receive(self._asked + HANGING_SECONDS - time.monotonic())
            except TimeoutError:
                patience = 0
        self._child.end(patience)

    def _begin(self, command: str, argument: Any) -> Callable[[], Any]:
        self._asked = time.monotonic()
        self._child.send(pickle.dumps((command, argument)))
        return self._receive

    def _receive(self) -> Any:
        try:
            answer = self._child.receive(self._timeout)
        except TimeoutError:
            raise silence_error(self._timeout) from None
        self._asked = None
        if answer is not None:
            return unpack(answer)
        code = self._child.end(CLOSE_SECONDS)
        if code < 0:
            raise EnvError(f"An env worker was killed by signal {-code} ({signal.strsignal(-code)}).")
        raise EnvError(f"An env worker exited with code {code}.")


class ServedEnv:
    """The env itself, wherever it runs. Requests and answers are pickles, and its errors are answers too."""

    def __init__(self, recipe: bytes) -> None:
        self._recipe = recipe
        self._env: gym.Env | None = None

    def answer(self, request: bytes) -> bytes:
        try:
            if self._env is None:
                self._env = self._make()
            command, argument = pickle.loads(request)
            if command == "step":
                *result, info = self._env.step(argument)
            else:
                *result, info = self._env.reset(seed=argument)
            return pickle.dumps((None, (*result, {key: info[key] for key in self._keys if key in info})))
        except (InputError, EnvError) as error:  # which say what went wrong
            return pickle.dumps((error, None))
        except Exception:
            return pickle.dumps((EnvError(f"The env failed in its worker:\n{traceback.format_exc()}"), None))

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _make(self) -> gym.Env:
        try:
            factory, specs = cloudpickle.loads(self._recipe)
        except ImportError as error:
            raise InputError(f"A worker cannot import the env's code: {error}.") from error
        gym.registry.update(specs)
        self._keys = (*SUCCESS_KEYS, factory.info_key)
        return factory.make()


def recipe_of(factory: EnvFactory) -> bytes:
    """The specs go along, because a script may have registered the envs itself."""
    ids = factory.source.split(",") if isinstance(factory.source, str) else []
    specs = {name: gym.registry[name] for name in ids if name in gym.registry}
    try:
        return cloudpickle.dumps((factory, specs))
    except Exception as error:  # pickling runs the user's code
        raise InputError(f"The env factory cannot be sent to a worker process: {error}") from error


def unpack(answer: bytes) -> Any:
    failure, value = pickle.loads(answer)
    if failure:
        raise failure
    return value


def silence_error(seconds: float) -> EnvError:
    return EnvError(
        f"An env worker gave no answer for {seconds:g} s. If the simulator is that slow, raise "
        "workers.timeout."
    )


def serve(requests: Iterator[bytes], answer: Answer) -> None:
    """The worker's side. The first request is the env's recipe."""
    outlast_stop_signals()
    with closing(ServedEnv(next(requests, b""))) as env, suppress(OSError):
        for request in requests:
            answer(env.answer(request))

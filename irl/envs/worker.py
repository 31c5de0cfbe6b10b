"""An env in a process of its own, for slow simulators.

The worker is a fresh interpreter, so a user's script needs no `__main__` guard and no torch is loaded.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym

from irl.core.protocols import SUCCESS_KEYS
from irl.envs.factory import EnvFactory
from irl.errors import InputError, TrainingError

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from irl.envs.worker import serve; serve(int(sys.argv[1]))"
CLOSE_SECONDS = 3


class WorkerEnv(gym.Env):
    """Stands in for the env. Of the `info` of its steps, only the flag for success comes back."""

    def __init__(self, factory: EnvFactory, timeout: float) -> None:
        self.observation_space, self.action_space = factory.spaces.observation, factory.spaces.action
        self._timeout = timeout
        self._exit_code: int | None = None
        # The spec goes along, because a script may have registered the env itself.
        spec = gym.registry.get(factory.source) if isinstance(factory.source, str) else None
        try:
            recipe = cloudpickle.dumps((factory, spec))
        except Exception as error:  # pickling runs the user's code
            raise InputError(f"The env factory cannot be sent to a worker process: {error}") from error
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=2, process_group=0
            )
        self._send(recipe)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._send(("reset", seed))
        return self._receive()

    def step(self, action: Any) -> Any:
        return self.begin_step(action)()

    def begin_step(self, action: Any) -> Callable[[], Any]:
        """Set the worker going, and return the function that waits for its result."""
        self._send(("step", action))
        return self._receive

    def close(self) -> None:
        self._pipe.close()
        self._reap()

    def _send(self, message: Any) -> None:
        with suppress(OSError):  # the next receive reports why the worker is gone
            self._pipe.send(message)

    def _receive(self) -> Any:
        deadline = time.monotonic() + self._timeout
        try:
            while not self._pipe.poll(0.2):
                # A simulator's own children can hold the pipe open after the worker has died.
                if self._process.poll() is not None and not self._pipe.poll():
                    raise EOFError
                if time.monotonic() > deadline:
                    raise TrainingError(
                        f"An env worker gave no answer for {self._timeout:g} s. If the simulator is "
                        "that slow, raise workers.timeout."
                    )
            failure, value = self._pipe.recv()
        except (EOFError, OSError):
            code = self._reap()
            cause = (
                f"was killed by signal {-code} ({signal.strsignal(-code)})"
                if code < 0
                else f"exited with code {code}"
            )
            raise TrainingError(f"An env worker {cause}.") from None
        if failure:
            raise TrainingError(f"The env failed in its worker:\n{failure}")
        return value

    def _reap(self) -> int:
        """End the worker, and any simulator that it started."""
        if self._exit_code is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSE_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._exit_code = self._process.wait()
        return self._exit_code


def serve(descriptor: int) -> None:
    """The worker's side: answer until the pipe closes."""
    # Schedulers signal every process of a job, and the trainer must finish its round to save it.
    # A handler, unlike SIG_IGN, is not passed on to a simulator that the env starts.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    pipe, env = Connection(descriptor), None
    try:
        factory, spec = cloudpickle.loads(pipe.recv())
        if spec is not None:
            gym.registry[spec.id] = spec
        env = factory.make()
        while (request := _next_request(pipe)) is not None:
            command, argument = request
            *result, info = env.step(argument) if command == "step" else env.reset(seed=argument)
            pipe.send((None, (*result, {key: info[key] for key in SUCCESS_KEYS if key in info})))
    except Exception:
        with suppress(OSError):
            pipe.send((traceback.format_exc(), None))
    finally:
        if env is not None:
            env.close()


def _next_request(pipe: Connection) -> Any:
    with suppress(EOFError, OSError):
        return pipe.recv()

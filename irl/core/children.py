"""The child processes that run our code, and how they end. None of them outlives its parent for long.

A `Child` is a fresh Python, on any system. A `Fork` is for a call that needs its parent's memory as it is.
`multiprocessing` gives neither: its fresh Python runs the user's script again, it refuses to fork in a
pool's worker, and its children live on when the parent is killed.
"""

import gc
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import IO, Any, NoReturn

from irl.core import watchdog

Answer = Callable[[bytes], None]
Server = Callable[[Iterator[bytes], Answer], int | None]  # from requests to answers, and then an exit code

POLL_SECONDS = 0.1
_GREETING = b"irl child\n"  # what comes before it was printed as Python started
# The pipes are moved aside before any import, so that the child can print and cannot read the requests.
_BOOT = f"""
import os, sys
requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
answers.write({_GREETING!r})
_, module, function, *sys.path = sys.argv
from irl.core.children import _serve
sys.exit(_serve(module, function, requests, answers))
"""


class Child:
    """Runs `serve` in a fresh Python, and talks to it through its standard input and output.

    If the parent dies, the child is sent SIGTERM, and is killed `grace` seconds later. With an infinite
    `grace` it is left to stop by itself. `options` are those of `subprocess.Popen`.
    """

    def __init__(self, serve: Server, grace: float, **options: Any) -> None:
        command = [sys.executable, "-c", _BOOT, serve.__module__, serve.__name__, *sys.path]
        # In a group of its own, Ctrl-C does not reach it, and what it starts can be killed along with it.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **_in_group(0), **options
        )
        pid = self.process.pid
        self._watchdog = watchdog.start(watchdog.end_orphan, pid, grace, **_in_group(pid))
        assert self.process.stdin
        self._requests = self.process.stdin
        self._answers: SimpleQueue[bytes | None] = SimpleQueue()
        # Not every system can wait on a pipe with a time limit, but all can wait on a queue.
        threading.Thread(target=_relay, args=[self.process.stdout, self._answers], daemon=True).start()

    def send(self, request: bytes) -> None:
        with suppress(OSError):  # its exit code will say why it is gone
            _write(self._requests, request)

    def receive(self, seconds: float) -> bytes | None:
        """The next answer, or None if the child is gone. After so many seconds, it raises `TimeoutError`."""
        deadline = time.monotonic() + seconds
        while True:
            # Its own children can hold the pipe open after it has died.
            alive = self.process.poll() is None
            with suppress(Empty):
                return self._answers.get(timeout=min(max(seconds, 0), POLL_SECONDS))
            if not alive:
                return None
            if time.monotonic() > deadline:
                raise TimeoutError

    def end(self, patience: float | None) -> int:
        """End its requests, wait that long, and then kill it and all that it started. Gives its exit code."""
        with suppress(OSError):
            self._requests.close()
        if self._watchdog.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
            watchdog.kill(self.process.pid)
            watchdog.dismiss(self._watchdog)
        return self.process.wait()


class Fork:
    """Calls `function` in a copy of this process, which starts in milliseconds. Windows has none.

    Only a call that limits its own time may go `unwatched`, which spares the start of a watchdog.
    """

    def __init__(self, function: Callable[[], Any], unwatched: bool = False) -> None:
        reader, writer = os.pipe()
        _flush_output()  # or both would print what is in the buffers
        # Python warns of forking beside other threads, which the copy does not need.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if self._pid == 0:
            # Freeing its parent's garbage, such as a video decoder, could wait on threads that it lacks.
            gc.freeze()
            os.close(reader)
            _call(function, writer)
        os.close(writer)
        self._answer = os.fdopen(reader, "rb")
        self._watchdog = None if unwatched else watchdog.start(watchdog.end_orphan, self._pid, 0)

    @property
    def ready(self) -> bool:
        poller = select.poll()
        poller.register(self._answer, select.POLLIN)
        return bool(poller.poll(0))

    def result(self) -> Any:
        """What the function returned. If it raised or crashed, this raises `ChildProcessError`."""
        answer = _read(self._answer)
        if not answer:
            raise ChildProcessError
        return pickle.loads(answer)

    def close(self) -> None:
        watchdog.kill(self._pid)
        if self._watchdog:
            watchdog.dismiss(self._watchdog)
        with suppress(ChildProcessError):  # where children are reaped for us
            os.waitpid(self._pid, 0)
        self._answer.close()


def outlast_stop_signals() -> None:
    """Schedulers and consoles signal every process of a job, but a run needs its children until it has saved.

    A handler, unlike SIG_IGN, is not passed on to a simulator that an env starts.
    """
    for number in watchdog.STOP_SIGNALS:
        signal.signal(number, lambda number, frame: None)


def _in_group(leader: int) -> dict[str, Any]:
    return {"process_group": leader} if hasattr(os, "killpg") else {}


def _serve(module: str, function: str, requests: IO[bytes], answers: IO[bytes]) -> int | None:
    serve: Server = getattr(import_module(module), function)
    return serve(iter(partial(_read, requests), b""), partial(_write, answers))


def _call(function: Callable[[], Any], writer: int) -> NoReturn:
    try:
        answer = pickle.dumps(function())
        _flush_output()
        _write(os.fdopen(writer, "wb"), answer)
    finally:
        os._exit(0)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError, OSError):  # it may be missing or closed
            stream.flush()


def _write(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def _read(pipe: IO[bytes]) -> bytes:
    """The next message. Empty once the other side is gone."""
    size = int.from_bytes(pipe.read(8))
    message = pipe.read(size)
    return message if len(message) == size else b""


def _relay(pipe: IO[bytes], answers: SimpleQueue[bytes | None]) -> None:
    with pipe:
        if any(line.endswith(_GREETING) for line in pipe):
            while answer := _read(pipe):
                answers.put(answer)
    answers.put(None)

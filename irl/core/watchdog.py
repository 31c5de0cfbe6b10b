"""Small processes that end another one when it cannot end itself. Run as a script, this file is one.

Native code that hangs while it holds the interpreter lock stops every Python thread and signal handler,
so only a separate process can step in.
"""

import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
BUSY, IDLE = b"\xfe", b"\xff"  # sent around work that must not be hurried. No signal has these numbers
_DISMISSED = b"\xfd"
ECHO_SECONDS = 0.2  # `timeout`, schedulers and sweeps can deliver one request as two signals
UNWINDING_SECONDS = 2  # for a process to close its envs once it has been told to stop at once


def start(
    duty: Callable[[int, float], None], pid: int, seconds: float, **options: Any
) -> subprocess.Popen[bytes]:
    """Start `hurry` or `end_orphan`. It is ready in milliseconds, since it imports no package."""
    command = [sys.executable, "-I", "-S", __file__, duty.__name__, str(pid), str(seconds)]
    silent = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, **options)


def dismiss(watchdog: subprocess.Popen[bytes]) -> None:
    watchdog.communicate(_DISMISSED)


def is_repeat(number: int, since_first: float) -> bool:
    """Whether a further signal asks to stop at once."""
    return number == signal.SIGINT or since_first > ECHO_SECONDS


def hurry(parent: int, grace: float) -> None:
    """Repeat a signal that the parent has not obeyed in time. After SIGTERM, go on to kill it.

    The standard input carries the numbers of the signals that the parent gets.
    """
    received: list[int] = []
    first, busy, repeated = 0.0, False, False
    deadline: float | None = None
    while True:
        wait = None if deadline is None or busy else max(deadline - time.monotonic(), 0)
        news = os.read(0, 1) if select.select([0], [], [], wait)[0] else None
        now = time.monotonic()
        if news in (b"", _DISMISSED) or os.getppid() != parent:
            return
        if news is None:
            if not repeated:
                os.kill(parent, received[0])
            elif signal.SIGTERM in received:  # Ctrl-C must not cost a notebook its kernel
                os.kill(parent, signal.SIGKILL)
            repeated, deadline = True, now + UNWINDING_SECONDS
        elif news in (BUSY, IDLE):
            busy, deadline = news == BUSY, now + grace if received else None
        elif news[0] in STOP_SIGNALS:
            if not received:
                first, deadline = now, now + grace
            elif is_repeat(news[0], now - first):
                repeated, deadline = True, now + UNWINDING_SECONDS
            received.append(news[0])


def end_orphan(child: int, grace: float) -> None:
    """End a child once its parent, which holds the standard input open, is gone."""
    if os.read(0, 1) == _DISMISSED:
        return
    with suppress(OSError):
        os.kill(child, signal.SIGTERM)  # on Windows, this does not ask
    if os.name == "posix" and math.isfinite(grace):
        time.sleep(grace)
        kill(child)


def kill(pid: int) -> None:
    """Kill a process, and the group that it leads, if any."""
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    for stop_signal in STOP_SIGNALS:  # schedulers signal every process of a job
        signal.signal(stop_signal, signal.SIG_IGN)
    {"hurry": hurry, "end_orphan": end_orphan}[sys.argv[1]](int(sys.argv[2]), float(sys.argv[3]))

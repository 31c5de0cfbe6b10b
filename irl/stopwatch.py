"""When the current command started, so that reported times include its imports."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_started: ContextVar[float] = ContextVar("started")


@contextmanager
def timing_command() -> Iterator[None]:
    token = _started.set(time.monotonic())
    try:
        yield
    finally:
        _started.reset(token)


def command_start() -> float:
    """The monotonic time at which the command started; outside a command, now."""
    return _started.get(time.monotonic())

"""Stopping on SIGINT or SIGTERM at a moment when the run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the signals in a list instead of acting on them. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handlers(dict.fromkeys(_DEFAULTS, note)):
        yield received


@contextmanager
def immediate_signals() -> Iterator[None]:
    """For long work in the middle of an update, which has no state worth waiting for."""
    with _handlers(_DEFAULTS):
        yield


@contextmanager
def _handlers(handlers: dict[int, Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        handlers = {}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

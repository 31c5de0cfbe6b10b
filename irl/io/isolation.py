"""Runs a brief call in a process of its own, for native code that damaged input can hang or crash."""

import json
import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

CPU_SECONDS, SPARE_MEMORY = 1.0, 2**28


def isolated(function: Callable[[], Any]) -> Any:
    """Its result, by way of JSON. A fork takes milliseconds, where a fresh Python would be noticed."""
    if not hasattr(os, "fork"):
        return function()
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it needs no other thread
        child = os.fork()
    if child == 0:
        _answer(function, writer)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):  # where children are reaped for us
        os.waitpid(child, 0)
    if not answer:
        raise ValueError("its header cannot be read")
    return json.loads(answer)


def _answer(function: Callable[[], Any], writer: int) -> NoReturn:
    try:
        import faulthandler
        import resource

        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError, ValueError):
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        with os.fdopen(writer, "w") as pipe:
            pipe.write(json.dumps(function(), default=str))
    finally:
        os._exit(0)

"""Runs a brief call in a process of its own, for native code that damaged input can hang or crash."""

import faulthandler
import json
import os
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from irl.core.children import Fork

CPU_SECONDS, SPARE_MEMORY = 1.0, 2**28


def isolated(function: Callable[[], Any]) -> Any:
    """Its result, by way of JSON. A fork takes milliseconds, where a fresh Python would be noticed."""
    if not hasattr(os, "fork"):
        return function()
    with closing(Fork(partial(_within_limits, function), unwatched=True)) as fork:
        try:
            return json.loads(fork.result())
        except ChildProcessError:
            raise ValueError("its header cannot be read") from None


def _within_limits(function: Callable[[], Any]) -> str:
    import resource  # which Windows lacks

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    return json.dumps(function(), default=str)

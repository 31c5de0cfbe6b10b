"""Process-wide torch settings, held only while a job runs, and the memory that a job may use."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from irl.core.seeding import draw_seed, stream
from irl.version import __version__


def set_up_thread(threads: int) -> None:
    """Set torch's thread count, and flush denormals, which Adam's moments decay into at great cost."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


@contextmanager
def cpu_settings(threads: int) -> Iterator[None]:
    """Those of `set_up_thread`, with gradients on, in a thread that is the caller's."""
    previous_threads = torch.get_num_threads()
    was_flushing = bool(torch.tensor(1e-30) * 1e-10 == 0)  # torch offers no getter
    set_up_thread(threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(previous_threads)
        torch.set_flush_denormal(was_flushing)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products in NumPy. On a busy machine, its threads spend most of the time waiting."""
    with threadpool_limits(1, "blas"):
        yield


@contextmanager
def seeded_torch(seed: int, purpose: str = "weights") -> Iterator[None]:
    """Seed torch's global stream, from which networks draw their first weights, for a while."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(draw_seed(stream(seed, purpose)))
        yield


def memory_limit() -> int:
    """In bytes: the machine's memory, or its container's or its process's share of it.

    Windows gives neither, and needs no limit: it refuses an allocation that it cannot honour.
    """
    limits = [sys.maxsize]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            limits.append(address_space)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_bytes()))
    return min(limits)


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", "mujoco")}
    return {"irl": __version__, "python": platform.python_version(), **libraries}

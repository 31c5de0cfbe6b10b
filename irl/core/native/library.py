"""Builds C++ into shared libraries, and keeps them on disk."""

import ctypes
import hashlib
import logging
import os
import platform
import shutil
import subprocess
from pathlib import Path

from irl.core.native.recording import CannotCompile
from irl.core.outputs import atomic_write
from irl.core.signals import immediate_signals

log = logging.getLogger(__name__)

# None of these lets the compiler assume that values are finite.
FLAGS = "-std=c++17 -O2 -march=native -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math -w"


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("IRL_CACHE_DIR") or user_cache / "irl")


def load_or_build(source: str, name: str) -> ctypes.CDLL:
    key = repr((source, FLAGS, platform.machine(), platform.libc_ver(), _instruction_sets()))
    library = cache_folder().absolute() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    try:
        return ctypes.CDLL(str(library))
    except OSError:  # absent, or damaged
        with immediate_signals():
            return _build(source, name, library)


def _build(source: str, name: str, library: Path) -> ctypes.CDLL:
    compiler = os.environ.get("CXX") or ("clang++" if platform.system() == "Darwin" else "g++")
    if shutil.which(compiler) is None:
        raise CannotCompile(f"no C++ compiler was found. Install {compiler}, or name another in CXX.")
    log.info("Compiling the %s step. Later runs with these settings will find it in the cache.", name)
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(library) as partial:
            command = [compiler, *FLAGS.split(), "-shared", "-fPIC", "-x", "c++", "-", "-o", str(partial)]
            subprocess.run(command, input=source, text=True, capture_output=True, check=True)
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise CannotCompile(f"compiling into {library.parent} failed ({cause[:300].strip()}).") from error


def _instruction_sets() -> str:
    """A home folder is often shared between unlike machines."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())

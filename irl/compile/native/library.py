"""Builds C++ into shared libraries, and keeps them on disk."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from irl.compile.native.recording import CannotCompile
from irl.core.signals import immediate_signals
from irl.io.outputs import atomic_write

log = logging.getLogger(__name__)

# None of these lets the compiler assume that values are finite.
FLAGS = "-std=c++17 -O2 -march=native -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math -w"
if platform.machine() == "x86_64":  # compilers leave half of an AVX-512 register unused
    FLAGS += " -mprefer-vector-width=512"


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("IRL_CACHE_DIR") or user_cache / "irl")


def load_or_build(source: str, name: str) -> ctypes.CDLL:
    key = repr((source, FLAGS, platform.machine(), platform.libc_ver(), _instruction_sets()))
    library = cache_folder().absolute() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    with suppress(OSError):
        # Loading a library that is cut off kills the process, so it is checked first.
        if _checksum(library) == library.with_suffix(".sha256").read_bytes():
            return ctypes.CDLL(str(library))
    with immediate_signals():
        return _build(source, name, library)


def compiler_command() -> list[str]:
    """CXX may hold several words, as in `ccache g++`."""
    named = os.environ.get("CXX", "").strip() or ("clang++" if platform.system() == "Darwin" else "g++")
    command = [named] if shutil.which(named) else shlex.split(named)
    if shutil.which(command[0]) is None:
        raise CannotCompile(f"no C++ compiler was found. Install {command[0]}, or name another in CXX.")
    return command


def _build(source: str, name: str, library: Path) -> ctypes.CDLL:
    command = [*compiler_command(), *FLAGS.split(), "-shared", "-fPIC", "-x", "c++", "-", "-o"]
    log.info("Compiling the %s step. Later runs with these settings will find it in the cache.", name)
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(library.with_suffix(".sha256")) as checksum, atomic_write(library) as partial:
            subprocess.run([*command, str(partial)], input=source, text=True, capture_output=True, check=True)
            checksum.write_bytes(_checksum(partial))
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise CannotCompile(f"compiling into {library.parent} failed ({cause[:300].strip()}).") from error


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def _instruction_sets() -> str:
    """A home folder is often shared between unlike machines."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())

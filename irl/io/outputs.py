"""The one rule for outputs.

`claim` runs before any work: a command replaces only an earlier output of the same kind, only with
`force`, and never one of its own inputs. `atomic_write` runs after it: the new result is complete
before the old one goes.
"""

import errno
import glob
import mmap
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from irl.errors import InputError
from irl.io.files import PathLike, make_folder

MARK = "Made by irl"  # in the metadata of pictures and videos


class Kind(NamedTuple):
    """A kind of output, and the test that tells one from a file of the user's own."""

    name: str  # completes "it is not ...", as in "a demo file that irl wrote"
    matches: Callable[[Path], bool]
    is_folder: bool = False


def claim(out: PathLike, kind: Kind, force: bool, inputs: Iterable[object] = ()) -> Path:
    """Check that `out` may be written, and make the folder above it.

    `inputs` are the command's other arguments. Those that are paths are protected, with all that they hold.
    """
    path = Path(out)
    require_replaceable(path, kind, force, inputs)
    make_folder(path.parent)
    remove_partial(path.parent, path.name)
    return path


def require_replaceable(path: Path, kind: Kind, force: bool, inputs: Iterable[object] = ()) -> None:
    """The checks of `claim`, with no change to the disk."""
    if not path.exists():
        return
    if path.is_dir() != kind.is_folder:
        found, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise InputError(f"{path} is a {found}. Give the name of a {wanted}.")
    if path.is_dir() and not any(path.iterdir()):
        return
    if source := next((source for source in existing_paths(inputs) if _overlap(path, source)), None):
        relation = "is an input" if path.samefile(source) else f"overlaps {source}, an input"
        raise InputError(f"{path} {relation} of this command, and would be lost. Choose another name.")
    if not _is_replaceable(path, kind):
        raise InputError(
            f"{path} exists and is not {kind.name}, so it would be lost. "
            "Choose another name, or delete it yourself."
        )
    if not force:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield the name for a file or folder that takes the place of `path` once it is whole and on disk."""
    # A folder, so that a library's own temporary files lie inside it too.
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    staging.mkdir()
    try:
        yield (partial := staging / path.name)
        for written in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        if partial.is_dir() and path.is_dir():  # no system swaps two folders in one step
            old = path.rename(staging.with_suffix(".replaced"))
            partial.rename(path)
            shutil.rmtree(old)
        else:
            partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"Cannot write {path}: {os.strerror(error.errno)}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def unused_name(path: Path) -> Path:
    """For the finished part of a result, which does not replace a whole one."""
    names = (path.with_stem(f"{path.stem}-partial-{number}") if number else path for number in count())
    return next(name for name in names if not name.exists())


def remove_partial(folder: Path, name: str | None = None) -> None:
    """Clear what killed writers left of one output, or of all. Only their sole writer may call this."""
    for path in folder.glob(f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}*.partial"):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def holds(mark: bytes, within: int = 4096) -> Callable[[Path], bool]:
    """A test for files that have this mark in their first bytes."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return mark in file.read(within)

    return matches


def has_mark(path: Path) -> bool:
    """Whether `MARK` is anywhere in the file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(MARK.encode()) >= 0


def existing_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Those of a command's arguments, or of their items, that name a file or a folder."""
    for source in inputs:
        if isinstance(source, list | tuple):
            yield from existing_paths(source)
        elif isinstance(source, str | os.PathLike) and os.path.exists(source):  # noqa: PTH110, safe on any text
            yield Path(source)


def _is_replaceable(path: Path, kind: Kind) -> bool:
    with suppress(OSError, ValueError):  # what cannot be read is not known to be ours
        return (path.is_file() and path.stat().st_size == 0) or kind.matches(path)
    return False


def _overlap(first: Path, second: Path) -> bool:
    first, second = first.resolve(), second.resolve()
    return first.samefile(second) or first in second.parents or second in first.parents

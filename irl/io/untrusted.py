"""Guards for other people's files, which may be huge, damaged, or not what their names say."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO

from irl.errors import InputError

LFS_POINTER = b"version https://git-lfs"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"]\0\0": "lzma"}


class SizeLimit:
    """Counts the bytes that a file declares, so that too many are refused before they are allocated."""

    def __init__(self, gigabytes: float, cure: str = "") -> None:
        self.gigabytes, self.cure, self.spent = gigabytes, cure, 0

    def fresh(self) -> "SizeLimit":
        """For data that is counted again elsewhere."""
        return SizeLimit(self.gigabytes, self.cure)

    def spend(self, size: int) -> None:
        if size < 0:
            raise ValueError("a negative size")
        self.spent += size
        if self.spent > self.gigabytes * 1e9:
            raise InputError(
                f"It declares at least {min(self.spent, 10**30) / 1e9:.3g} GB of data, and the limit is "
                f"{self.gigabytes:g} GB. {self.cure}".rstrip()
            )


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """What goes wrong with the file inside becomes an InputError that names it."""
    with blaming(path):
        try:
            yield
        except InputError as error:
            raise type(error)(f"Cannot read the {what} in {path}. {error}") from error
        except PermissionError as error:
            raise InputError(
                f"Cannot read the {what} in {error.filename or path}: permission denied."
            ) from error
        except MemoryError as error:
            raise InputError(f"Cannot read the {what} in {path}: there is not enough memory.") from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A parser that meets damaged bytes may raise almost anything, which becomes an InputError."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        if _is_programming_error(error):
            raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} is cut off or damaged ({cause}). Copy or save it again.") from error


def _is_programming_error(error: Exception) -> bool:
    """A name, a module or a keyword that does not exist, as with a library of another version."""
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType)
    is_bad_call = isinstance(error, TypeError) and "keyword argument" in str(error)
    return is_bad_call or isinstance(error, NameError | ImportError)


def first_bytes(path: Path) -> bytes:
    """The start of a file, from which its kind is told."""
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise InputError(f"{path.name} is empty.")
    if head.startswith(LFS_POINTER):
        raise InputError(
            f"{path.name} is a Git LFS pointer, and its content was never downloaded. "
            "In the repository that it came from, run: git lfs install && git lfs pull"
        )
    return head


def open_decompressed(path: Path) -> IO[bytes]:
    """A file's content, through gzip, bzip2, xz or joblib's zlib where it starts as one of those."""
    head = first_bytes(path)
    if head.startswith((b"x\x01", b"x^", b"x\x9c", b"x\xda")) and not head[:32].isascii():
        return import_module("joblib.compressor").BinaryZlibFile(str(path), "rb")
    module = next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), "io")
    return import_module(module).open(path, "rb")

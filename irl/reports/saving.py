"""A page and the files beside it, claimed and written as one output."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from irl.io.outputs import Kind, atomic_write, claim, holds, require_replaceable

# How the style of every page that irl writes begins.
_is_styled = holds(b"body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128;")


def page_kind(name: str, mark: bytes) -> Kind:
    return Kind(name, lambda path: _is_styled(path) and holds(mark)(path))


def claim_all(kinds: Mapping[Path, Kind], force: bool) -> None:
    for path, kind in kinds.items():  # first, so that --force is advised only where it would help
        require_replaceable(path, kind, force=True)
    for path, kind in kinds.items():
        claim(path, kind, force)


def write_all(contents: Mapping[Path, bytes | dict[str, bytes]]) -> None:
    """A dict is a folder's files. Nothing is replaced until everything has been written."""
    with ExitStack() as stack:
        for path, content in contents.items():
            partial = stack.enter_context(atomic_write(path))
            if isinstance(content, bytes):
                partial.write_bytes(content)
                continue
            partial.mkdir()
            for name, file in content.items():
                (partial / name).write_bytes(file)

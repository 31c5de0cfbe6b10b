"""One self-contained page, in which users' text stays text, claimed and written with the files beside it."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import Kind, atomic_write, claim, holds, require_replaceable

# How the style of every page that irl writes begins.
_is_styled = holds(b"body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128;")


def page_kind(name: str, mark: bytes) -> Kind:
    return Kind(name, lambda path: _is_styled(path) and holds(mark)(path))


def page_path(out: PathLike) -> Path:
    page = Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names the page, so it must end in .html, and {page.name!r} does not.")
    return page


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


def render(template: str, **context: Any) -> bytes:
    """`template` is a path within the package."""
    loader = PackageLoader("irl", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"number": _number, "data_url": _data_url}
    return templates.get_template(template).render(**context).encode(errors="replace")


def svg(figure: Figure) -> bytes:
    return _saved(figure, "svg", {"Date": None})


def pdf(figure: Figure) -> bytes:
    return _saved(figure, "pdf", {"CreationDate": None})


def _saved(figure: Figure, format: str, metadata: dict[str, None]) -> bytes:
    """Text stays editable, in the TrueType that publishers ask for. The same runs give the same bytes."""
    buffer = BytesIO()
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "irl"}):
        figure.savefig(buffer, format=format, metadata=metadata)
    return buffer.getvalue()


def _number(value: float | None, digits: int = 2) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{0 if abs(value) >= 1000 else digits}f}"


def _data_url(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"

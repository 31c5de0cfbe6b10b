"""Templates and figures into one self-contained page, in which users' text stays text."""

from base64 import b64encode
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure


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

"""The study's two files: a page with plots, and its numbers as JSON."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from matplotlib.figure import Figure

from irl.core.files import PathLike, prepare_output
from irl.core.outputs import atomic_write
from irl.errors import InputError
from irl.experiments.recovery.correlations import Paid
from irl.experiments.recovery.maps import HeatMaps
from irl.experiments.reports.rendering import render, svg
from irl.experiments.runs import RECOVERY_STEM

FORMAT = "irl-recovery"
HEADER = {"format": FORMAT, "format_version": 1}
PLOTTED_STEPS = 400


def named_page(out: PathLike, force: bool) -> Path:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names the page, so it must end in .html, and {Path(out).name!r} does not.")
    numbers = Path(out).with_suffix(".json")
    if numbers.is_file() and FORMAT.encode() not in numbers.read_bytes():
        raise InputError(f"The numbers would replace {numbers}, which is no study. Choose another --out.")
    prepare_output(numbers, force)
    return prepare_output(out, force)


def page_in_run(run: Path, force: bool) -> Path | None:
    """The first free name, so that no earlier study is lost. None in a folder that cannot be written."""
    names = (run / f"{RECOVERY_STEM}{f'-{number}' if number > 1 else ''}.html" for number in count(1))
    page = next(name for name in names if force or not (name.exists() or name.with_suffix(".json").exists()))
    return page if os.access(run, os.W_OK) else None


def write(
    page: Path, title: str, result: dict[str, Any], paid: dict[str, Paid], maps: list[HeatMaps]
) -> None:
    with atomic_write(page.with_suffix(".json")) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(HEADER | result)) + b"\n")
    pictures = [(heat.caption, _heat_maps(heat)) for heat in maps]
    html = render("recovery/page.html", title=title, scatter=_scatter(paid), heat_maps=pictures, **result)
    with atomic_write(page) as partial:
        partial.write_text(html, encoding="utf-8")


def _scatter(paid: dict[str, Paid]) -> bytes:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    steps, episodes = figure.subplots(1, 2)
    for name, source in paid.items():
        steps.plot(*source.steps[::-1, :PLOTTED_STEPS], ".", markersize=4, alpha=0.5)
        episodes.plot(*source.episodes[::-1], "o", alpha=0.7, label=name)
    steps.set(xlabel="true reward", ylabel="learned reward", title="Steps")
    episodes.set(xlabel="true return", ylabel="learned return", title="Episodes")
    episodes.legend(frameon=False)
    return svg(figure)


def _heat_maps(heat: HeatMaps) -> bytes:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for place, (name, values) in enumerate(heat.values.items(), start=1):
        axes = figure.add_subplot(1, 2, place, title=f"{name.capitalize()} reward")
        origin: Any = "lower" if heat.extent else "upper"
        figure.colorbar(
            axes.imshow(values, extent=heat.extent, origin=origin, aspect="auto", interpolation="none")
        )
        if heat.columns:
            axes.set(xlabel=f"column {heat.columns[0]}", ylabel=f"column {heat.columns[1]}")
    return svg(figure)

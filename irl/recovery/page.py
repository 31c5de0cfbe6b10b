"""The study's two files: a page with plots, and its numbers as JSON."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from matplotlib.figure import Figure

from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import Kind, holds, require_replaceable
from irl.recovery.correlations import Rewards
from irl.recovery.maps import HeatMaps
from irl.reports.readings import curves
from irl.reports.rendering import claim_all, page_kind, page_path, render, svg, write_all

FORMAT = "irl-recovery"
HEADER = {"format": FORMAT, "format_version": 1}
PAGE = page_kind("a recovery page that irl wrote", b"<title>The reward of ")
NUMBERS = Kind("the numbers of a recovery page", holds(f'"format": "{FORMAT}"'.encode(), within=64))
PLOTTED_STEPS = 400


def named_page(out: PathLike, force: bool) -> Path:
    page = page_path(out)
    claim_all(_kinds(page), force)
    return page


def page_in_run(run: Path, force: bool) -> Path | None:
    """The first name that is free, or with `force` an earlier study's. None in a read-only folder."""
    if not os.access(run, os.W_OK):
        return None
    page, number = run / "recovery.html", 1
    while not _is_free(page, force):
        number += 1
        page = run / f"recovery-{number}.html"
    return named_page(page, force)


def write(
    page: Path, title: str, result: dict[str, Any], compared: dict[str, Rewards], maps: list[HeatMaps]
) -> None:
    numbers = msgspec.json.format(msgspec.json.encode(HEADER | result)) + b"\n"
    pictures = [(heat.caption, _heat_maps(heat)) for heat in maps]
    drawn = {"scatter": _scatter(compared), "curves": result["reading"] and curves(result["reading"])}
    html = render("recovery/page.html", title=title, heat_maps=pictures, **drawn, **result)
    write_all(dict(zip(_kinds(page), (html, numbers), strict=True)))


def _kinds(page: Path) -> dict[Path, Kind]:
    return {page: PAGE, page.with_suffix(".json"): NUMBERS}


def _is_free(page: Path, force: bool) -> bool:
    with suppress(InputError):
        for path, kind in _kinds(page).items():
            require_replaceable(path, kind, force)
        return True
    return False


def _scatter(compared: dict[str, Rewards]) -> bytes:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    steps, episodes = figure.subplots(1, 2)
    for name, source in compared.items():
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

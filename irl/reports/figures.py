"""The report's figures, with the numbers that they show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from irl.evaluation.axes import set_progress_axis, set_value_axis
from irl.evaluation.intervals import Estimate
from irl.reports.rendering import svg
from irl.reports.results import Result, grouped
from irl.reports.tables import Table

AXIS_NAMES = {"step": "env steps", "time": "seconds, without evaluation"}
MAX_POINTS = 200
WIDTH = 11  # inches

Panel = tuple[str, str, str]  # title, metric, axis
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' text


class Drawing(NamedTuple):
    figure: Figure
    svg: bytes
    numbers: Table


def styles(variants: Sequence[str]) -> dict[str, dict[str, object]]:
    """One look for each variant, throughout the page."""
    dashes, markers = ("-", "--", ":", "-."), "os^DvPX*<>"
    return {
        variant: {
            "color": colormaps["tab10"](index % 10),
            "linestyle": dashes[index // 10 % 4],
            "marker": markers[index // 10 % 10],
        }
        for index, variant in enumerate(variants)
    }


def curves(results: Sequence[Result], panels: Sequence[Panel], looks: dict[str, dict]) -> Drawing | None:
    """For each variant, the median over its runs and their range. None if nothing was logged."""
    panels = [panel for panel in panels if any(result.curve(*panel[1:]).size for result in results)]
    if not panels:
        return None
    variants = grouped(results, "variant")
    figure = Figure(figsize=(WIDTH, 3.2), layout="constrained")
    numbers: Table = []
    for axes, (title, metric, axis) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        for variant, runs in variants.items():
            if logged := [curve for run in runs if (curve := run.curve(metric, axis)).size]:
                x, median, low, high = band = _band(logged)
                axes.plot(x, median, markevery=[-1], **looks[variant])
                axes.fill_between(x, low, high, color=looks[variant]["color"], alpha=0.15, linewidth=0)
                line = {"task": runs[0].task, "variant": variant, "runs": len(logged), "metric": metric}
                columns = ("x", "median", "min", "max")
                numbers += [
                    line | {"axis": axis} | dict(zip(columns, point, strict=True))
                    for point in band.T.tolist()
                ]
        axes.set(title=title, xlabel=AXIS_NAMES[axis])
        set_progress_axis(axes)
        set_value_axis(axes, metric)
        axes.grid(alpha=0.3)
    _add_legend(figure, {variant: looks[variant] for variant in variants})
    return Drawing(figure, svg(figure), numbers)


def intervals(estimates: dict[str, Estimate], looks: dict[str, dict], metric: str) -> Drawing:
    figure = Figure(figsize=(WIDTH, 0.8 + 0.32 * len(estimates)), layout="constrained")
    axes = figure.add_subplot(
        xlabel=f"IQM of the final {metric.replace('_', ' ')}", ylim=(len(estimates) - 0.5, -0.5)
    )
    for row, (variant, (value, low, high)) in enumerate(estimates.items()):
        look = looks[variant]
        if low is not None and high is not None:
            axes.hlines(row, low, high, color=look["color"], linewidth=10, alpha=0.45)
        axes.plot(value, row, marker=look["marker"], color=look["color"])
    axes.set_yticks(range(len(estimates)), list(estimates), **PLAIN)
    set_value_axis(axes, metric, along="x")
    axes.grid(axis="x", alpha=0.3)
    numbers = [
        {"variant": variant, "iqm": value, "low": low, "high": high}
        for variant, (value, low, high) in estimates.items()
    ]
    return Drawing(figure, svg(figure), numbers)


def _add_legend(figure: Figure, looks: dict[str, dict]) -> None:
    """Below the panels, in as many columns as fit. The figure grows by its height."""
    handles = [Line2D([], [], **look) for look in looks.values()]
    for columns in range(min(len(looks), 5), 0, -1):
        legend = figure.legend(
            handles,
            ["-"] * len(looks),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            handlelength=3.5,
        )
        for text, variant in zip(legend.get_texts(), looks, strict=True):
            text.set(text=variant, **PLAIN)  # given as a label, one that starts with _ is dropped
        box = legend.get_window_extent()
        if box.width <= 0.95 * figure.bbox.width or columns == 1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)


def _band(runs: list[np.ndarray]) -> np.ndarray:
    """[4, N]: x, and the median, least and greatest value over the runs."""
    if all(run.shape[1] == 1 for run in runs):  # cloning is evaluated once
        x, y = np.median(runs, axis=0)[0], np.array(runs)[:, 1]
    else:
        x = np.unique(np.concatenate([run[0] for run in runs]))
        if len(x) > MAX_POINTS:
            x = np.linspace(x[0], x[-1], MAX_POINTS)
        # A run holds its first and last values beyond its own span, so the median never jumps as runs end.
        y = np.array([np.interp(x, *run) for run in runs])
    return np.array([x, np.median(y, axis=0), y.min(0), y.max(0)])

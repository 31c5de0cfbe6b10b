"""The page and the CSV file that lie beside an inferred reward."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from irl.io.files import PathLike
from irl.io.outputs import Kind, claim, holds, require_replaceable
from irl.reports.figures import PLAIN
from irl.reports.rendering import page_kind, render, svg, write_all
from irl.reports.tables import Table, as_csv
from irl.rewards.saved import REWARD_KIND
from irl.summaries import Inference, in_figures

TITLE = "An inferred reward"
PAGE_KIND = page_kind("the page of an inferred reward", f"<title>{TITLE}".encode())
SHEET_KIND = Kind("a table of inferred weights", holds(b"of,kind,name,estimate,low,high,formula\r\n"))
COLOURS = {"demos": "#0072b2", "against": "#d55e00"}


class Files(NamedTuple):
    reward: Path
    page: Path
    sheet: Path


def claim_files(out: PathLike, force: bool, inputs: Iterable[object]) -> Files:
    """The sheet has a suffix of its own, since `calm.csv` may well be the log behind `calm.safetensors`."""
    reward = Path(out)
    require_replaceable(reward, REWARD_KIND, True, inputs)
    files = Files(reward, reward.with_suffix(".weights.html"), reward.with_suffix(".weights.csv"))
    for file, kind in zip(files, (REWARD_KIND, PAGE_KIND, SHEET_KIND), strict=True):
        claim(file, kind, force, inputs)
    return files


def write_beside(files: Files, found: Inference) -> None:
    logs = {name: own for name, own in {"demos": found, "against": found["against"]}.items() if own}
    rows = _rows(found, logs)
    figures = {"intervals": svg(_intervals(rows)), "likelihoods": svg(_likelihoods(logs))}
    page = render(
        "inference/page.html", title=TITLE, found=found, rows=rows, in_figures=in_figures, **figures
    )
    blanked = [row | ({"estimate": None} if math.isinf(row["high"]) else {}) for row in rows]
    write_all({files.page: page, files.sheet: as_csv(blanked)})


def _rows(found: Inference, logs: dict[str, Any]) -> Table:
    tables = {of: own["weights"] | own["constants"] for of, own in logs.items()}
    rows = []
    for of, table in (tables | {"difference": found["differences"] or {}}).items():
        for name, interval in table.items():
            kind = "constant" if name in found["constants"] else "weight"
            rows.append(
                {"of": of, "kind": kind, "name": name, **interval, "formula": found["features"].get(name)}
            )
    return rows


def _intervals(rows: Table) -> Figure:
    """Each has its own units, and so its own axis."""
    names = list(dict.fromkeys(row["name"] for row in rows))
    figure = Figure(figsize=(7, 0.75 * len(names) + 0.3), layout="constrained")
    for axes, name in zip(figure.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
        own = [row for row in rows if row["name"] == name and row["of"] in COLOURS]
        for place, row in enumerate(own):
            if math.isfinite(reach := row["high"] - row["estimate"]):
                axes.errorbar(
                    row["estimate"], -place, xerr=reach, fmt="o", color=COLOURS[row["of"]], capsize=3
                )
            else:
                axes.text(
                    0.5,
                    -place,
                    "not identified",
                    transform=axes.get_yaxis_transform(),
                    color=COLOURS[row["of"]],
                )
        if own[0]["kind"] == "weight":
            axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(yticks=[], ylim=(0.4 - len(own), 0.6))
        axes.set_ylabel(name[:30], rotation=0, ha="right", va="center", **PLAIN)
        axes.spines[["left", "right", "top"]].set_visible(False)
    return figure


def _likelihoods(logs: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for of, own in logs.items():
        by_features, by_cloning = np.array(own["likelihood"]["folds"]).T
        axes.scatter(by_cloning, by_features, color=COLOURS[of])
    axes.axline((by_cloning[0], by_cloning[0]), slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="by plain cloning", ylabel="by the features")
    return figure

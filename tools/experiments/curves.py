"""The learning curves of a claim's default variant: each seed, and their median."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tools.experiments.claims import Claim
from tools.experiments.tables import Row

LINE, INK = "#1f6fb4", "#555555"


def draw_curves(claim: Claim, rows: list[Row], file: Path) -> None:
    drawn = [row for row in rows if row["variant"] == "default" and "curve" in row]
    cases = [case for case in claim.cases if any(row["case"] == case for row in drawn)]
    figure = Figure(figsize=(2.6 * len(cases), 2.7), layout="constrained")
    panels = figure.subplots(ncols=len(cases), sharey=True, squeeze=False)[0]
    for panel, case in zip(panels, cases, strict=True):
        curves = [row["curve"].split() for row in drawn if row["case"] == case]
        points = np.array([[point.split(":") for point in curve] for curve in curves], float)
        steps, scores = points[0, :, 0] / 1000, points[..., 1]
        panel.axhline(1, color=INK, linewidth=0.8, linestyle="--")
        panel.plot(steps, scores.T, color=LINE, linewidth=0.7, alpha=0.35)
        panel.plot(steps, np.median(scores, axis=0), color=LINE, linewidth=2, marker="o", markersize=3)
        panel.set(title=case, xlabel="thousand env steps")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("score (demos = 1)")
    figure.savefig(file, dpi=110)

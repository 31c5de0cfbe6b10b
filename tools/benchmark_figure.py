"""Draws the learning curves of the docs: python tools/benchmark_figure.py SUITE_DIR docs/learning.png"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import irl

LINE, INK = "#1f6fb4", "#555555"
TASKS = "hopper", "halfcheetah", "walker", "ant", "humanoid"


def curves_by_env(suite: Path) -> dict[str, np.ndarray]:
    """For each env, [seeds, evaluations, 2]: the step and the score."""
    curves = defaultdict(list)
    for task in TASKS:
        for run in (irl.Run(config.parent) for config in sorted(suite.glob(f"{task}/default,*/config.json"))):
            if run.finished:
                scores = [(row["step"], row["score"]) for row in run.metrics if "score" in row]
                curves[str(run.config.env)].append(scores)
    return {env: np.array(runs) for env, runs in curves.items()}


def draw(curves: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(2.6 * len(curves), 2.7), layout="constrained")
    panels = figure.subplots(ncols=len(curves), sharey=True, squeeze=False)[0]
    for panel, (env, runs) in zip(panels, curves.items(), strict=True):
        steps, scores = runs[0, :, 0] / 1000, runs[..., 1]
        panel.axhline(1, color=INK, linewidth=0.8, linestyle="--")
        panel.plot(steps, scores.T, color=LINE, linewidth=0.7, alpha=0.35)
        panel.plot(steps, np.median(scores, axis=0), color=LINE, linewidth=2, marker="o", markersize=3)
        panel.set(title=env, xlabel="thousand env steps")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("score (demos = 1)")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    draw(curves_by_env(arguments.suite)).savefig(arguments.out, dpi=110)

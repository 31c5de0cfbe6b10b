"""A run's metrics as one picture."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from irl.io.outputs import atomic_write

PANELS = {
    "Score and match (random 0, demos 1)": ["score", "match"],
    "True return": ["eval_return", "train_return"],
    "Distance to the demos": ["demo_distance"],
    "Reward given to the agent, per step": ["agent/reward"],
    "Discriminator loss and penalty": ["discriminator/loss", "discriminator/penalty"],
    "Discriminator accuracy": ["discriminator/accuracy"],
    "Critic loss": ["agent/critic_loss"],
    "Policy entropy": ["agent/entropy"],
}
COLUMNS = 4


def plot_curves(rows: Sequence[dict[str, Any]], title: str, path: Path) -> None:
    logged = {key for row in rows for key, value in row.items() if value is not None}
    panels = {name: found for name, keys in PANELS.items() if (found := [k for k in keys if k in logged])}
    shape = math.ceil(len(panels) / COLUMNS), min(len(panels), COLUMNS)
    figure = Figure(figsize=(4.2 * shape[1], 3.1 * shape[0]), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, (name, keys) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(*shape, index, title=name, xlabel="env steps")
        for key in keys:
            points = [(row["step"], row[key]) for row in rows if row.get(key) is not None]
            axes.plot(
                *zip(*points, strict=True), marker="." if len(points) < 30 else "", label=key.split("/")[-1]
            )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if len(keys) > 1:
            axes.legend()
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png", dpi=100)

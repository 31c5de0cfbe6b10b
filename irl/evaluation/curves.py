"""A run's metrics as one picture."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from irl.evaluation.axes import set_progress_axis, set_value_axis
from irl.evaluation.comparison import Comparison
from irl.io.outputs import atomic_write

PANELS = {
    "Success rate": ["success_rate", "test_success_rate"],
    "Score and match (random 0, demos 1)": ["score", "match"],
    "True return": ["eval_return", "train_return"],
    "Distance to the demos": ["demo_distance"],
    "Cloning's error": ["cloning/loss", "validation_error"],
    "Value losses": ["marwil/value_loss", "iql/value_loss", "iql/critic_loss"],
    "Share of the demos that counts": ["marwil/effective_share", "iql/effective_share"],
    "Reward given to the agent, per step": ["agent/reward"],
    "Discriminator loss and penalty": ["discriminator/loss", "discriminator/penalty"],
    "Discriminator accuracy": ["discriminator/accuracy"],
    "Critic loss": ["agent/critic_loss"],
    "Policy entropy": ["agent/entropy"],
}
COLUMNS = 4


def plot_curves(
    rows: Sequence[dict[str, Any]],
    title: str,
    path: Path,
    unit: str = "env steps",
    comparison: Comparison | None = None,
) -> None:
    counts = Counter(key for row in rows for key, value in row.items() if value is not None)
    logged = {key for key, count in counts.items() if count > 1 or len(rows) == 1}  # not the warm start's
    panels = {name: found for name, keys in PANELS.items() if (found := [k for k in keys if k in logged])}
    shape = math.ceil(len(panels) / COLUMNS) or 1, min(len(panels), COLUMNS) or 1
    width, height = 4.2 * shape[1], 3.1 * shape[0] + 0.3
    figure = Figure(figsize=(width, height))
    # Margins are in inches. Fitting them to the labels would take as long as drawing.
    figure.subplots_adjust(0.8 / width, 0.55 / height, 1 - 0.2 / width, 1 - 0.7 / height, 0.25, 0.42)
    figure.suptitle(title, y=1 - 0.1 / height, parse_math=False)
    for index, (name, keys) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(*shape, index, title=name, xlabel=unit)
        for key in keys:
            points = [(row["step"], row[key]) for row in rows if row.get(key) is not None]
            axes.plot(
                *zip(*points, strict=True), marker="." if len(points) < 30 else "", label=key.split("/")[-1]
            )
        marked = comparison is not None and _mark_fresh_episodes(axes, comparison, keys[0])
        set_progress_axis(axes)
        set_value_axis(axes, keys[0])
        axes.grid(alpha=0.3)
        if len(keys) > 1 or marked:
            axes.legend()
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def _mark_fresh_episodes(axes: Axes, comparison: Comparison, metric: str) -> bool:
    """Each compared policy with its interval, beside the few episodes that the curve rests on."""
    trials = [trial for trial in comparison.trials.values() if comparison.fresh and metric in trial.samples]
    for trial in trials:
        value, low, high = trial.samples[metric].estimate()
        reach = None if low is None or high is None else [[value - low], [high - value]]
        label = "fresh episodes" if trial is trials[0] else None
        axes.errorbar(trial.step, value, reach, fmt="D", color="black", markersize=4, capsize=3, label=label)
    return bool(trials)

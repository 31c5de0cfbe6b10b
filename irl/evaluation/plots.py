"""The pictures in a run's folder: its metrics, and its actions against the logged ones."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from irl.core.trees import named_leaves
from irl.demos.expert import ExpertData
from irl.evaluation.axes import set_progress_axis, set_value_axis
from irl.evaluation.comparison import Comparison
from irl.io.outputs import atomic_write
from irl.nets.actor import Actor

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
POINTS, MOST_PANELS = 1000, 32  # of the actions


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


@torch.no_grad()
def plot_actions(actor: Actor, demos: ExpertData, title: str, path: Path) -> None:
    """All that can be seen of a policy without an env: a panel for each number of its first action."""
    demos = demos.cloned
    spaces, seen = actor.spaces, not len(rows := demos.held_out(POINTS))
    if seen:
        rows = np.random.default_rng(0).choice(len(demos.table), min(POINTS, len(demos.table)), replace=False)
    batch = demos.batch(rows, spaces)

    def columns(actions: torch.Tensor) -> dict[str, np.ndarray]:
        raw = spaces.decode_action(actions[:, : spaces.action_size].numpy(force=True))
        leaves = ((name, leaf.reshape(len(rows), -1).T) for name, leaf in named_leaves(raw, "action"))
        return {f"{name}[{index}]": column for name, own in leaves for index, column in enumerate(own)}

    logged, predicted = columns(batch.action), columns(actor.act(batch.obs.to(actor.device)))
    names = list(logged)[:MOST_PANELS]
    shape = math.ceil(len(names) / COLUMNS), min(len(names), COLUMNS)
    figure = Figure(figsize=(max(3.2 * shape[1], 6), 3.2 * shape[0] + 0.4), layout="constrained")
    figure.suptitle(
        f"{title}, on {'steps that it learned from' if seen else 'held-out steps'}", parse_math=False
    )
    for index, name in enumerate(names, start=1):
        axes = figure.add_subplot(*shape, index, xlabel="logged", ylabel="predicted")
        axes.set_title(name, parse_math=False)
        points = np.array([logged[name], predicted[name]], float)
        if logged[name].dtype.kind != "f":  # or all of a pair of choices would be one dot
            points += np.random.default_rng(0).uniform(-0.2, 0.2, points.shape)
        axes.plot(*[[points.min(), points.max()]] * 2, color="grey", linewidth=1)
        axes.plot(*points, ".", alpha=0.4, markersize=4)
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png", dpi=100)

"""A policy's actions against the logged ones, which is all that can be seen of it without an env."""

import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from irl.core.trees import named_leaves
from irl.demos.expert import ExpertData
from irl.io.outputs import atomic_write
from irl.nets.actor import Actor

POINTS, MOST_PANELS, COLUMNS = 1000, 32, 4


@torch.no_grad()
def plot_actions(actor: Actor, demos: ExpertData, title: str, path: Path) -> None:
    """A panel for each number of the action, in the demos' units. Of a chunk, the first action is shown."""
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

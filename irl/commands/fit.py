"""A discriminator between two fixed sets of points, with no RL: a way to see what an objective does."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from gymnasium.spaces import Box
from matplotlib.figure import Figure
from torch import Tensor

from irl.compile.backend import Backend
from irl.config.memory import Shape, discriminator_memory, require_memory
from irl.config.resolve import resolve_fit
from irl.config.schema import FitConfig
from irl.config.sources import read_settings
from irl.core.batch import Batch
from irl.core.optim import scheduled
from irl.core.plugins import Plugins, take_plugins
from irl.core.protocols import Metrics
from irl.core.runtime import cpu_settings, memory_limit, seeded_torch
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.loading import DemoSource
from irl.demos.points import as_table, read_points, stationary
from irl.errors import InputError, TrainingError
from irl.io.files import PathLike
from irl.io.outputs import MARK, Kind, atomic_write, claim, has_mark
from irl.keywords import FitSettings
from irl.methods.adversarial import Discriminator, interpolation_weights
from irl.replay.buffer import Replay
from irl.rewards.network import RewardNet
from irl.summaries import Summarised

GRID, PLOTTED_POINTS, UPDATES_AT_ONCE = 120, 500, 20

PICTURE = Kind("a picture that irl made", has_mark)
MARKING: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": MARK}},
    ".jpg": {"pil_kwargs": {"comment": MARK}},
    ".jpeg": {"pil_kwargs": {"comment": MARK}},
    ".svg": {"metadata": {"Creator": MARK}},
    ".pdf": {"metadata": {"Creator": MARK}},
}


class FittedDiscriminator(Summarised):
    """Its functions take [N, columns] points in their own units."""

    def __init__(self, net: RewardNet, expert: np.ndarray, other: np.ndarray) -> None:
        self.net = net
        self.accuracy = float(np.mean(self.logit(expert) > 0) + np.mean(self.logit(other) < 0)) / 2

    def summary(self) -> str:
        return f"The logit's sign tells {self.accuracy:.0%} of the points apart."

    @torch.no_grad()
    def logit(self, points: Any) -> np.ndarray:
        """Under the logistic loss with no penalty, an estimate of the log ratio of the two densities."""
        return self.net.f(self.net.features(self._batch(points))).numpy()

    @torch.no_grad()
    def reward(self, points: Any) -> np.ndarray:
        return self.net(self._batch(points)).numpy()

    def _batch(self, points: Any) -> Batch:
        spaces, table = self.net.spaces, np.asarray(points)
        table = table.reshape(-1, 1) if spaces.obs_size == 1 and table.ndim < 2 else np.atleast_2d(table)
        return stationary(torch.from_numpy(spaces.encode_obs(table)), spaces)


def fit_discriminator(
    expert: DemoSource | np.ndarray,
    other: DemoSource | np.ndarray,
    *,
    out: PathLike | None = None,
    force: bool = False,
    **settings: Unpack[FitSettings],
) -> FittedDiscriminator:
    """`expert` has the label 1. Settings are `method`, `steps`, `seed`, `discriminator` and `read`.

    With `out`, the logit and the reward are drawn into that picture.
    """
    named, plugins = take_plugins(settings)
    config = resolve_fit(read_settings(None, named))
    sides = [as_table(read_points(source, config.read)) for source in (expert, other)]
    if sides[0].shape[1] != sides[1].shape[1]:
        raise InputError(
            f"One set of points has {sides[0].shape[1]} columns, and the other {sides[1].shape[1]}."
        )
    shape, rows = Shape(sides[0].shape[1]), config.discriminator.batch_size
    require_memory(discriminator_memory(config.discriminator, shape, rows), memory_limit())
    if out is not None and Path(out).suffix.lower() not in MARKING:
        raise InputError(
            f"--out names a picture, a .png, .jpg, .svg or .pdf, and {Path(out).name!r} is none."
        )
    path = None if out is None else claim(out, PICTURE, force, [expert, other])
    with cpu_settings(threads=1):
        fitted = FittedDiscriminator(_fit(config, plugins, *sides), *sides)
    if path:
        with atomic_write(path) as partial:
            _plot(fitted, config, *sides).savefig(partial, dpi=130, **MARKING[path.suffix.lower()])
    return fitted


def _fit(config: FitConfig, plugins: Plugins, expert: np.ndarray, other: np.ndarray) -> RewardNet:
    spaces = Spaces(Box(-np.inf, np.inf, expert.shape[1:]), Box(-1, 1, (1,))).centred_on(expert)
    expert, other = spaces.encode_obs(expert), spaces.encode_obs(other)
    with seeded_torch(config.seed):
        net = RewardNet(spaces, config.discriminator, gamma=0, plugins=plugins)
    net.normalizer.observe(torch.from_numpy(expert))
    sides = [stationary(torch.from_numpy(side), spaces).pack().numpy() for side in (expert, other)]
    tables = [Replay.holding(Table.holding(side)) for side in sides]
    settings, size = config.discriminator, config.discriminator.batch_size
    discriminator, rng = Discriminator(net, settings), stream(config.seed, "updates")

    def update(rows: Tensor, epsilon: Tensor, lr: Tensor, uniform: Tensor | None = None) -> Metrics:
        return discriminator.update(Batch.unpack(rows, spaces), epsilon, lr, uniform=uniform)

    calls = int(settings.updates_per_step * config.steps)
    backend = Backend(torch.device("cpu"), "auto")
    backend.modules.append(discriminator)
    step = backend.compile(update, "discriminator", calls)
    for number in range(calls):
        lr = scheduled(settings.lr, settings.lr_schedule, number - number % UPDATES_AT_ONCE, calls)
        epsilon = interpolation_weights(rng, size)
        rows = torch.cat([table.sample(size, rng) for table in tables])
        metrics = step(rows, epsilon, torch.tensor(lr), *discriminator.third_class(rng, size))
        if not metrics["loss"].isfinite():
            raise TrainingError(f"The discriminator diverged by update {number + 1}.")
    return net


def _plot(fitted: FittedDiscriminator, config: FitConfig, expert: np.ndarray, other: np.ndarray) -> Figure:
    """Over the first two columns that the discriminator sees. Any others are at the points' mean."""
    both, columns = np.concatenate([expert, other]), fitted.net.columns[:2].tolist()
    margins = 0.1 * np.ptp(both, axis=0) + 1e-6
    ticks = np.linspace(both.min(0) - margins, both.max(0) + margins, GRID)[:, columns].T
    grid = np.tile(both.mean(0), (GRID ** len(columns), 1))
    grid[:, columns] = np.stack(np.meshgrid(*ticks), axis=-1).reshape(len(grid), -1)

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    titles = f"Logit, {config.discriminator.loss} loss", f"Reward, {config.discriminator.reward}"
    for axes, title, function in zip(
        figure.subplots(1, 2), titles, (fitted.logit, fitted.reward), strict=True
    ):
        axes.set(title=title, xlabel=f"column {columns[0]}")
        if len(columns) == 1:
            axes.plot(ticks[0], function(grid), color="tab:gray")
        else:
            figure.colorbar(axes.pcolormesh(*ticks, function(grid).reshape(GRID, GRID), rasterized=True))
            axes.set(ylabel=f"column {columns[1]}")
        for label, side, color in (("expert", expert, "tab:red"), ("other", other, "black")):
            shown = stream(0, "plot").permutation(side)[:PLOTTED_POINTS]
            heights = shown[:, columns[1]] if len(columns) > 1 else function(shown)
            axes.plot(shown[:, columns[0]], heights, ".", color=color, markersize=2, label=label)
    axes.legend(markerscale=4)
    return figure

"""Standardisation that lives in the model, so that a saved model takes raw values."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from irl.config import default
from irl.core.seams import Seam, as_matrices
from irl.core.spaces import RESIDUE, Spaces

if TYPE_CHECKING:
    from irl.demos.relations import Relations

# A column that varies by no more than rounding is constant, and is centred but not scaled.
RELATIVE_ROUNDING = 2**-22
MID_GREY = 127.5
IGNORED = 1e15  # the scale of a column that is to have no effect, whatever its unit


class Normalizer(nn.Module):
    """Scales columns by the mean and deviation of all the rows that it has observed.

    Columns that are marked as `pixels` go to [-1, 1] instead, so that an image stays an image. If it is
    `related`, angles are recut, and a matrix takes the place of the scales, to show differences of columns.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor
    pixels: Tensor | None
    basis: Tensor | None

    def __init__(
        self, size: int, pixels: np.ndarray | None = None, related: bool = False, frames: int = 1
    ) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("pixels", torch.tensor(pixels) if pixels is not None and pixels.any() else None)
        self.register_buffer("basis", torch.eye(size) if related else None)
        self.recut = Recut(size // frames) if related else None
        self._hold_pixels()

    def forward(self, x: Tensor) -> Tensor:
        centred = self._recut(x) - self.mean
        scaled = centred / self.scale if self.basis is None else centred @ self.basis
        return scaled.clamp(-default.INPUT_CLIP, default.INPUT_CLIP)

    def restore(self, standardised: Tensor) -> Tensor:
        return standardised * self.scale + self.mean

    @torch.no_grad()
    def observe(self, x: Tensor) -> None:
        rows = self._recut(x.reshape(-1, len(self.mean)).to(self.mean.device))
        self.count.add_(len(rows))
        share = len(rows) / self.count
        variance, mean = torch.var_mean(rows, dim=0, correction=0)
        shift = mean - self.mean
        self.mean.add_(share * shift)
        self.variance.lerp_(variance, share).add_(share * (1 - share) * shift.square())
        std = self.variance.sqrt()
        self.scale.copy_(torch.where(std > RELATIVE_ROUNDING * self.mean.abs() + RESIDUE, std, 1.0))
        self._hold_pixels()

    def fit(
        self,
        demos: Iterable[Tensor],
        spaces: Spaces,
        noise: np.ndarray | None = None,
        relations: "Relations | None" = None,
    ) -> None:
        """Standardise by the demos' observations, given in pieces, but keep their sparse columns small.

        A column that is zero in most rows, as a contact force is, has a small deviation. Scaled by that, each
        contact would be an outlier that drowns the other columns. One at rest elsewhere may be at its goal.
        """
        if relations:
            assert self.recut
            self.recut.place(relations.seams)
        for piece in demos:
            self.observe(rows := piece[:, -len(self.mean) :])
        rows = rows[:, measured := self._in_each_frame(spaces.measured)]  # one piece is sample enough
        sparse = (rows == 0).float().mean(0) > default.SPARSE_SHARE
        least = sparse * (rows - self.mean[measured]).abs().amax(0) / default.SPARSE_REACH
        self.scale[measured] = self.scale[measured].maximum(least)
        # So that more rows move the scale on from here, and not back to the deviation.
        self.variance[measured] = self.variance[measured].maximum(least.square())
        if noise is not None:
            self.ignore(noise)
        if relations:
            self._relate(relations.differences, relations.weights)
        elif self.basis is not None:
            self.basis.copy_(torch.diag(1 / self.scale))

    @torch.no_grad()
    def follow(self, other: "Normalizer", differences: np.ndarray, weight: float) -> None:
        """Take another's statistics for each frame, and measure as `_relate` says."""
        assert self.recut
        frames = len(self.mean) // len(other.mean)
        self.mean.copy_(other.mean.repeat(frames))
        self.scale.copy_(other.scale.repeat(frames))
        if other.recut:
            self.recut.load_state_dict(other.recut.state_dict())
        self._relate(differences, np.full(len(other.mean), weight))

    def _relate(self, differences: np.ndarray, weights: np.ndarray) -> None:
        """Measure by these differences of raw columns, and by the weighted standardised ones.

        Those are more inputs than there are columns. The square root of their Gram matrix gives the same
        distances between observations, and keeps the size.
        """
        assert self.basis is not None
        scale = self.scale[: len(weights)].cpu().double().numpy()
        inputs = np.vstack([differences * scale, np.diag(weights)])
        _, sizes, axes = np.linalg.svd(inputs, full_matrices=False)
        of_one_frame = (axes.T * sizes) @ axes / scale[:, None]
        frames = np.eye(len(self.scale) // len(scale))
        self.basis.copy_(torch.from_numpy(np.kron(frames, of_one_frame)))

    def ignore(self, columns: np.ndarray) -> None:
        """Give the marked columns of the observation no effect, until more rows are observed."""
        self.scale[self._in_each_frame(columns)] = IGNORED

    def _recut(self, x: Tensor) -> Tensor:
        return self.recut(x) if self.recut else x

    def _in_each_frame(self, marked: np.ndarray) -> Tensor:
        return torch.from_numpy(np.resize(marked, len(self.mean)))

    def rebase(self, old: Spaces, new: Spaces) -> None:
        """Give the same results on observations that `new` encodes as on those that `old` did."""
        shift = np.resize(old.offset - new.offset, len(self.mean))  # for each frame
        self.mean.copy_(self.mean.double() + torch.from_numpy(shift).to(self.mean.device))
        if self.recut:
            self.recut.rebase(old.offset - new.offset)

    def _hold_pixels(self) -> None:
        if self.pixels is not None:
            self.mean.masked_fill_(self.pixels, MID_GREY)
            self.scale.masked_fill_(self.pixels, MID_GREY)


class Recut(nn.Module):
    """`core.seams.recut` on each frame. It has room for a fixed number of angles, so that any file fits."""

    gauges: Tensor
    phases: Tensor
    turns: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("gauges", torch.zeros(size, default.MOST_ANGLES))
        self.register_buffer("phases", torch.zeros(default.MOST_ANGLES))
        self.register_buffer("turns", torch.zeros(default.MOST_ANGLES, size))

    def forward(self, x: Tensor) -> Tensor:
        frames = x.unflatten(-1, (-1, len(self.gauges)))
        return (frames - (frames @ self.gauges - self.phases).round() @ self.turns).flatten(-2)

    def place(self, seams: Sequence[Seam]) -> None:
        gauges, phases, turns = map(torch.from_numpy, as_matrices(seams, len(self.gauges)))
        count = len(seams)
        self.gauges[:, :count], self.phases[:count], self.turns[:count] = gauges, phases, turns

    def rebase(self, shift: np.ndarray) -> None:
        self.phases += (torch.from_numpy(shift) @ self.gauges.cpu().double()).to(self.phases)

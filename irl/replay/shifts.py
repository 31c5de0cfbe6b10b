"""Random shifts of images (Kostrikov et al., 2021), which keep networks from learning pixels by heart."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from irl.core.batch import Batch
from irl.core.spaces import Spaces


def shifted(rows: Tensor, spaces: Spaces, most: int, rng: np.random.Generator, chunk: int = 1) -> Tensor:
    """Change [..., row] rows in place. A row's frames all move alike, and their edges are repeated."""
    if not (most and spaces.images):
        return rows
    batch = Batch.unpack(rows.view(-1, rows.shape[-1]), spaces, chunk)
    each = np.arange(len(batch.obs))
    for part in spaces.images:
        image = part.image
        assert image
        down, right = rng.integers(2 * most + 1, size=(2, len(each)))
        for obs in (batch.obs, batch.next_obs):
            frames = obs[:, obs.shape[1] % spaces.obs_size :]  # past any action of a base
            pixels = frames.unflatten(1, (-1, spaces.obs_size))[..., part.columns].unflatten(2, image)
            # A line's pixels and their channels are one axis here, so that each is copied in one piece.
            lines = _padded(pixels.numpy(force=True), most)
            crops = sliding_window_view(lines, (image.height, image.width * image.after), axis=(3, 4))
            pixels.copy_(torch.from_numpy(crops[each, :, :, down, right * image.after]).view_as(pixels))
    return rows


def _padded(pixels: np.ndarray, margin: int) -> np.ndarray:
    """As `np.pad` with edges, in a third of its time. The last two axes come as one."""
    *first, height, width, after = pixels.shape
    padded = np.empty((*first, height + 2 * margin, width + 2 * margin, after), pixels.dtype)
    lines = padded[..., margin:-margin, :, :]
    lines[..., margin:-margin, :] = pixels
    lines[..., :margin, :], lines[..., -margin:, :] = pixels[..., :1, :], pixels[..., -1:, :]
    padded[..., :margin, :, :], padded[..., -margin:, :, :] = lines[..., :1, :, :], lines[..., -1:, :, :]
    return padded.reshape(*padded.shape[:-2], -1)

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
            padding = [(0, 0)] * 3 + [(most, most)] * 2 + [(0, 0)]
            padded = np.pad(pixels.numpy(force=True), padding, "edge")
            crops = sliding_window_view(padded, image[1:3], axis=(3, 4))
            pixels.copy_(torch.from_numpy(crops[each, :, :, down, right]).movedim(3, -1))
    return rows

"""Which mixtures of a backbone's keypoints say where things are, and little else.

When a picture moves by a few pixels, a true position moves with it. All else that a keypoint then does is
noise, mostly from the model's strides. The mixtures that vary most over the demos for their noise are the
maximum noise fraction transform's (Green et al., 1988).
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from irl.core.parts import Image, image_of

SHIFTS = 3  # of each frame
REACH = 0.1  # of a frame's side
RIDGE = 1e-3  # of the mean noise, since some mixtures have next to none by chance


def steadiest_components(
    keypoints: Callable[[np.ndarray], np.ndarray], cameras: Sequence[Iterable[np.ndarray]], size: int
) -> np.ndarray:
    """[keypoints' coordinates, at most `size`]. `keypoints` takes a batch of frames."""
    rng = np.random.default_rng(0)
    parts = [_signal_and_noise(keypoints, frames, rng) for frames in cameras]
    signal, noise = (np.vstack(own) for own in zip(*parts, strict=True))
    # A large model has more coordinates than these samples could tell the noise of.
    axes = np.linalg.svd(np.vstack([signal, noise]), full_matrices=False).Vh[: len(signal)].T
    variances, directions = np.linalg.eigh((noise @ axes).T @ (noise @ axes) / len(noise))
    whitening = axes @ directions / np.sqrt(variances + RIDGE * variances.mean() + 1e-12)
    return whitening @ np.linalg.svd(signal @ whitening, full_matrices=False).Vh[:size].T


def _signal_and_noise(
    keypoints: Callable[[np.ndarray], np.ndarray], frames: Iterable[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    still, changes, moves = [], [], []
    for frame in frames:
        image = image_of(frame.shape)
        reach = np.ceil(REACH * np.array([image.height, image.width])).astype(int)
        moves.append(rng.integers(-reach, reach + 1, (SHIFTS, 2)))
        points = keypoints(np.stack([frame, *(_shifted(frame, image, *shift) for shift in moves[-1])]))
        still.append(points[0].astype(float))
        changes.append(points[1:] - still[-1])
    shifts, changed = np.vstack(moves), np.vstack(changes)
    followed = shifts @ np.linalg.lstsq(shifts, changed, rcond=None)[0]
    return still - np.mean(still, axis=0), changed - followed


def _shifted(frame: np.ndarray, image: Image, down: int, right: int) -> np.ndarray:
    """Its edges fill what comes into view."""
    pixels = frame.reshape(image).take(np.arange(image.height) - down, axis=1, mode="clip")
    return pixels.take(np.arange(image.width) - right, axis=2, mode="clip").reshape(frame.shape)

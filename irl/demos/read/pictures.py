"""Cameras whose frames are stored as PNG or JPEG files, one in each row."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from irl.demos.source import LazyArray

FORMATS = ("PNG", "JPEG")
MAGIC = (b"\x89PNG", b"\xff\xd8\xff")


def are_pictures(rows: Any) -> bool:
    is_bytes = isinstance(rows, np.ndarray) and rows.ndim == 1 and len(rows) and isinstance(rows[0], bytes)
    return bool(is_bytes) and rows[0].startswith(MAGIC)


def pictures(rows: Any, shape: Sequence[int] | None = None) -> LazyArray:
    """They are decoded when they are sliced. Without a `shape`, that of the first is taken."""
    from PIL import Image

    def decoded(content: Any, expected: Sequence[int] | None) -> np.ndarray:
        with Image.open(io.BytesIO(bytes(content)), formats=FORMATS) as picture:
            if expected and (picture.height, picture.width) != tuple(expected[:2]):
                raise ValueError("a camera's pictures differ in size")
            return np.asarray(picture.convert("RGB") if picture.mode == "P" else picture)

    first = np.empty(shape, np.uint8) if shape else decoded(rows[0], None)

    def fetch(index: Any) -> np.ndarray:
        contents = rows[index]
        frames = np.empty((len(contents), *first.shape), first.dtype)
        for frame, content in zip(frames, contents, strict=True):
            frame[:] = decoded(content, first.shape).reshape(first.shape)
        return frames

    return LazyArray((rows.shape[0], *first.shape), first.dtype, fetch)

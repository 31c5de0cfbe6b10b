"""Cameras whose frames lie in MP4 files. Until they are decoded, demos hold only where each frame is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from irl.core.extras import import_extra
from irl.errors import InputError
from irl.io.untrusted import blaming

FOOTAGE = np.dtype([("video", object), ("frame", np.int64)])
MOST_SKIPPED = 60  # frames, beyond which it is quicker to seek


@dataclass(frozen=True, eq=False)
class Video:
    path: Path
    shape: tuple[int, int, int]
    fps: float

    @classmethod
    def at(cls, path: Path) -> "Video":
        with _opened(path) as stream:
            return cls(path, (stream.height, stream.width, 3), float(stream.guessed_rate))

    def frames_from(self, first: int) -> Iterator[tuple[int, Any]]:
        """With their numbers, from the key frame before this one."""
        with _opened(self.path) as stream:
            start, per_tick = stream.start_time or 0, self.fps * float(stream.time_base)
            stream.container.seek(start + int(first / per_tick), stream=stream)
            for frame in stream.container.decode(stream):
                if frame.is_corrupt:
                    raise ValueError("a frame is corrupt")
                yield round((frame.pts - start) * per_tick), frame


class Filmed:
    """Footage as an array of frames, which are decoded when it is sliced. It is quick if read in order."""

    def __init__(self, footage: np.ndarray) -> None:
        self.footage, self.shape = footage, (len(footage), *footage["video"][0].shape)
        self._video: Video | None = None
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._number = -1

    def __getitem__(self, rows: slice) -> np.ndarray:
        frames = np.empty((len(self.footage[rows]), *self.shape[1:]), np.uint8)
        for frame, (video, number) in zip(frames, self.footage[rows], strict=True):
            picture = self._decode(video, int(number)).to_ndarray(format="rgb24", threads=1)
            if picture.shape != frame.shape:
                raise InputError(f"{video.path} has frames of another size than its camera's first video.")
            frame[:] = picture
        return frames

    def _decode(self, video: Video, wanted: int) -> Any:
        if video is not self._video or not 0 < wanted - self._number <= MOST_SKIPPED:
            self._video, self._frames = video, video.frames_from(wanted)
        self._number, frame = next((own for own in self._frames if own[0] >= wanted), (-1, None))
        if self._number != wanted:
            raise InputError(f"The video {video.path} is cut off or damaged: it lacks frame {wanted}.")
        return frame


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """As MP4 whatever it holds, since a playlist would make the decoder open other files and addresses."""
    av = import_extra("av", extra="video")
    with blaming(path), path.open("rb") as file, av.open(file, format="mp4") as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"err_detect": "explode"}  # or damage is painted over
        stream.codec_context.thread_count = 1
        yield stream

"""Catches images that are flipped, or whose colours are in another order, than the env's."""

from collections.abc import Callable, Iterator

import numpy as np

from irl.core.parts import Part
from irl.demos.check.columns import thumbnails
from irl.demos.check.findings import Finding
from irl.demos.check.law import squared_distances
from irl.demos.check.probe import Probe, thinned

FRAMES = 32
ROUNDING = 2  # of a pixel's 255 levels, as compression leaves it

Change = Callable[[np.ndarray], np.ndarray]


def picture_findings(probe: Probe) -> list[Finding]:
    """Each episode's first frame is compared, since the expert has had no say in it."""
    findings = []
    for number, part in enumerate(probe.spaces.images):
        logged = thumbnails(part, probe.demos.observations, thinned(probe.first_rows, FRAMES))
        shown = [replay.pictures[number][::4] for replay in probe.replays]
        fault = _fault(logged, shown, _whole, dict(_changes(part)))
        # Where little is in the same place twice, the colours still are the same.
        bgr = _bgr(part)
        if bgr and not fault:
            fault = _fault(logged, shown, _colours, {"BGR": bgr})
        if fault:
            name = "/".join(map(str, ("observations", *part.path)))
            text = (
                f"The images in {name} look {fault}: they resemble those of {probe.env_name} only once "
                "that is undone. Save them as the env gives them."
            )
            findings.append(Finding(text))
    return findings


def _fault(
    logged: np.ndarray, shown: list[np.ndarray], view: Change, changes: dict[str, Change]
) -> str | None:
    def distances(ours: np.ndarray, theirs: list[np.ndarray]) -> np.ndarray:
        ours, others = view(ours).astype(float), view(np.concatenate(theirs)).astype(float)
        return np.sqrt(squared_distances(ours, others).min(1) / ours.shape[1])

    # How far the env's own first frames lie from those of its other episodes.
    own = [distances(frames[:1], shown[:n] + shown[n + 1 :])[0] for n, frames in enumerate(shown)]
    stated = distances(logged, shown)
    strange = stated > 1.5 * np.quantile(own, 0.9) + ROUNDING
    mended = {fault: distances(change(logged), shown) for fault, change in changes.items()}
    fitting = [fault for fault in mended if (strange & (mended[fault] < stated / 2)).mean() >= 0.8]
    if not fitting:
        return None
    least = min(mended[fault].mean() for fault in fitting)
    return next(fault for fault in fitting if mended[fault].mean() < 1.5 * least + ROUNDING)


def _changes(part: Part) -> Iterator[tuple[str, Change]]:
    assert part.image is not None
    turns: dict[str, Change] = {
        "upside down": lambda frames: frames[:, ::-1],
        "mirrored": lambda frames: frames[:, :, ::-1],
        "turned by 180 degrees": lambda frames: frames[:, ::-1, ::-1],
    }
    if part.image.height == part.image.width:
        turns["transposed"] = lambda frames: frames.swapaxes(1, 2)
    yield from turns.items()
    if bgr := _bgr(part):
        yield "BGR", bgr
        for name, turn in turns.items():
            yield f"BGR and {name}", _both(turn, bgr)


def _both(first: Change, second: Change) -> Change:
    return lambda frames: second(first(frames))


def _bgr(part: Part) -> Change | None:
    """None for an image without colours. A stack of frames has three channels for each."""
    assert part.image is not None
    channels = part.image.before * part.image.after
    if part.image.after == 4:  # with an alpha channel
        order = np.arange(channels).reshape(-1, 4)[:, [2, 1, 0, 3]]
    elif channels % 3 == 0:
        order = np.arange(channels).reshape(-1, 3)[:, ::-1]
    else:
        return None
    return lambda frames: frames[..., order.ravel()]


def _whole(frames: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1)


def _colours(frames: np.ndarray) -> np.ndarray:
    return frames.mean((1, 2))

"""A row for each episode, with what sets it apart from the others."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from irl.core.trees import named_leaves
from irl.demos.dataset import Demos
from irl.demos.pooling import file_names, file_of_episodes
from irl.demos.selection import failed

OUTLYING = 5  # robust deviations from the median


def episode_rows(demos: Demos, paused: np.ndarray) -> list[dict[str, Any]]:
    """`paused` marks the steps that training skips."""
    flags: list[list[str]] = [[] for _ in range(demos.episodes)]
    for episode, flag in (*_by_outcome(demos), *_by_content(demos), *_by_pauses(demos, paused)):
        flags[episode].append(flag)
    last, names = demos.episode_ends - 1, file_names(demos)
    ends = np.select([demos.terminated[last], demos.truncated[last]], ["terminated", "truncated"], "none")
    columns = {
        "episode": demos.numbers.tolist(),
        **({"file": [names[file] for file in file_of_episodes(demos)]} if names else {}),
        "steps": demos.lengths.tolist(),
        "return": _where_known(demos.returns, demos.episodes, float),
        "end": ends.tolist(),
        "success": _where_known(demos.success, demos.episodes, bool),
        "flags": flags,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _by_outcome(demos: Demos) -> Iterator[tuple[int, str]]:
    terminated, usual = demos.terminated[demos.episode_ends - 1], np.median(demos.lengths)
    found = {
        "failed": failed(demos),
        "terminates": terminated & (terminated.mean() < 0.5),
        "does not terminate": ~terminated & (terminated.mean() > 0.5),
        "unfinished": ~demos.finished & (demos.finished.mean() > 0.5),
        "short": demos.lengths < usual / 2,
        "long": demos.lengths > 2 * usual,
    }
    if (returns := demos.returns) is not None and (known := np.isfinite(returns)).any():
        middle = np.median(returns[known])
        # Returns that are nearly alike, or that the starts spread widely, have no outliers.
        spreads = (
            1.5 * np.median(np.abs(returns[known] - middle)),
            abs(middle) / 20,
            (returns[known].max() - middle) / 2,
        )
        found |= {"low return": returns < middle - OUTLYING * max(spreads), "no return": ~known}
    return ((episode, flag) for flag, marked in found.items() for episode in np.flatnonzero(marked).tolist())


def _by_content(demos: Demos) -> Iterator[tuple[int, str]]:
    observed = [leaf.reshape(len(leaf), -1) for _, leaf in named_leaves(demos.observations, "")]
    acted = [leaf for _, leaf in named_leaves(demos.actions, "") if leaf is not None]
    spans = [slice(end - length, end) for end, length in zip(demos.episode_ends, demos.lengths, strict=True)]
    first_seen: dict[bytes, int] = {}
    for episode, rows in enumerate(spans):
        own = [leaf[rows] for leaf in (*observed, *acted)]
        if not all(np.isfinite(values).all() for values in own):
            yield episode, "not finite"
        digest = hashlib.sha256(b"".join(values.tobytes() for values in own)).digest()
        if (first := first_seen.setdefault(digest, episode)) != episode:
            yield episode, f"repeats {demos.numbers[first]}"


def _by_pauses(demos: Demos, paused: np.ndarray) -> Iterator[tuple[int, str]]:
    counts = np.add.reduceat(paused, demos.episode_ends - demos.lengths, dtype=int)
    return ((episode, f"pauses {steps} steps") for episode, steps in enumerate(counts) if steps)


def _where_known(values: np.ndarray | None, count: int, kind: type) -> list[Any]:
    if values is None:
        return [None] * count
    return [kind(value) if np.isfinite(value) else None for value in values]

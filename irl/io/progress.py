"""Progress bars. They go to standard error, and only where that is a terminal."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    label: str, total: int, unit: str, items: Iterable[Any] | None = None, done: int = 0
) -> tqdm:
    return tqdm(
        items, label, total, unit=unit, unit_scale=total >= 1000, initial=done, leave=False, disable=None
    )

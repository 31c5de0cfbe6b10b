"""How fast a file's steps follow one another, and where some are missing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from irl.demos.assemble.boundaries import step_numbers
from irl.demos.assemble.fields import Fields
from irl.demos.assemble.names import Keys, squashed, unit_of
from irl.demos.source import Record

RATES = ("fps", "frame_rate", "control_freq", "control_frequency", "control_hz")
PERIODS = ("control_dt", "dt")
LEAST_TICKS = 10  # from which a clock's rate is judged
STEADY = 0.1  # the spread of a steady clock's ticks, over their median

_CLOCK = re.compile(r"(?:timestamps?|times?|stamp)(s|sec|secs|seconds|ms|us|ns)?")
_PER_SECOND = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def clock_keys(names: Sequence[str]) -> Keys:
    clocks = [name for name in names if _CLOCK.fullmatch(squashed(name))]
    return {"time": clocks[:1]} if clocks else {}


def stated_rate(record: Record) -> float | None:
    """Steps in a second, from a number among its keys, or a column that repeats one."""
    for name in (name for name in (*RATES, *PERIODS) if name in record):
        value: Any = record[name]
        with suppress(ValueError):
            value = np.asarray(value) if isinstance(value, list) else value
        if len(getattr(value, "shape", (0, 0))) < 2 and value.dtype.kind in "iuf":
            values = np.unique(value[()])
            value = values.item() if len(values) == 1 else None
        if isinstance(value, int | float) and 0 < value < np.inf:
            return float(value) if name in RATES else 1 / value
    return None


def seconds_of(moment: object) -> float:
    """Of a number, an ISO date and time, or a time of day. NaN for anything else."""
    written = str(moment).strip()
    with suppress(ValueError):
        return float(written)
    for text in (written, f"2000-01-01 {written}"):
        with suppress(ValueError):
            parsed = datetime.fromisoformat(text)
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return np.nan


def with_dates_as_seconds(fields: Fields) -> Fields:
    time = fields.get("time")
    if isinstance(time, np.ndarray) and time.dtype.kind in "UO":
        return fields | {"time": np.vectorize(seconds_of, otypes=[float])(time)}
    return fields


def ticks(fields: Fields, steps: int) -> np.ndarray | None:
    """The time from each row to the next. A step counter that is no whole number is a clock."""
    time = fields.get("time")
    if isinstance(time, np.ndarray) and time.size == steps and time.dtype.kind in "mM":
        return np.diff(time.ravel()) / np.timedelta64(1, "s")
    if isinstance(time, np.ndarray) and time.size == steps and time.dtype.kind in "iuf":
        return np.diff(time.ravel().astype(float))
    count = step_numbers(fields, steps)
    return np.diff(count) if count is not None and (count % 1).any() else None


def gaps(fields: Fields, steps: int, ends: np.ndarray) -> np.ndarray:
    """For each row, whether the counter or the clock shows steps to be missing after it."""
    inside = np.ones(steps - 1, bool)
    inside[ends[:-1] - 1] = False
    missing = np.zeros(steps - 1, bool)
    count = step_numbers(fields, steps)
    if count is not None and steps > 1 and np.median(np.diff(count)) == 1:
        missing |= np.diff(count) > 1
    elapsed = ticks(fields, steps)
    if elapsed is not None and len(known := elapsed[inside & np.isfinite(elapsed)]):
        low, period, high = np.quantile(known, [0.25, 0.5, 0.75], method="lower")
        if period > 0:  # otherwise the clock is coarser than the steps
            # One lost frame shows on a steady clock, and only a longer gap on one that jitters.
            missing |= (elapsed > high + max(period / 2, 3 * (high - low))) | (elapsed < 0)
    return np.append(missing & inside, False)


def clock_rate(elapsed: np.ndarray, name: str) -> float | None:
    """Steps in a second, if the clock of that name is steady and its unit is plain."""
    if len(elapsed := elapsed[np.isfinite(elapsed)]) < LEAST_TICKS:
        return None
    low, period, high = np.quantile(elapsed, [0.25, 0.5, 0.75])
    if period <= 0 or high - low > STEADY * period:
        return None
    suffix = _CLOCK.fullmatch(squashed(name))
    unit = unit_of(name) or (suffix and suffix[1])
    # Without a unit, only ticks of well under 1 are surely in seconds.
    if unit not in _PER_SECOND and (unit or not 1e-3 <= period <= 0.5):
        return None
    return float(f"{_PER_SECOND[unit or 's'] / period:.3g}")

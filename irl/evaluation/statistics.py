"""Aggregates for a few seeds on each of several tasks (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

RESAMPLES = 5000
CONFIDENCE = 0.95
TAILS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]

Strata = Sequence[np.ndarray]  # for each task, one value for each run, on the last axis


class Estimate(NamedTuple):
    value: float
    low: float | None  # None where single runs leave nothing to resample
    high: float | None


def interquartile_mean(tasks: Strata) -> Estimate:
    """The mean of the middle half of all runs."""
    return stratified_bootstrap(lambda strata: trim_mean(np.concatenate(strata, -1), 0.25, axis=-1), tasks)


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """How often a run of the first beats one of the second on the same task. A tie counts half."""

    def statistic(strata: Strata) -> np.ndarray:
        pairs = zip(strata[: len(first)], strata[len(first) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return stratified_bootstrap(statistic, [*first, *second])


def stratified_bootstrap(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Estimate:
    """A percentile interval, from resampling the runs of each task among themselves."""
    value = float(statistic(strata))
    if all(len(runs) == 1 for runs in strata):
        return Estimate(value, None, None)
    rng = np.random.default_rng(0)
    resampled = statistic([rng.choice(runs, (RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(resampled, TAILS)
    return Estimate(value, float(low), float(high))

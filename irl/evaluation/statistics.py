"""Aggregates for a few seeds on each of several tasks (Agarwal et al., 2021)."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import trim_mean

from irl.evaluation.intervals import CONFIDENCE, Estimate, quantile, wilson

RESAMPLES = 5000
TAILS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
ENOUGH_RUNS = 10  # with fewer, a bootstrap's interval is far too narrow

Strata = Sequence[np.ndarray]  # for each task, one value for each run, on the last axis


def interquartile_mean(tasks: Strata) -> Estimate:
    """The mean of the middle half of all runs. With few, the interval widens as Student's would."""
    value, low, high = stratified_bootstrap(
        lambda strata: trim_mean(np.concatenate(strata, -1), 0.25, axis=-1), tasks
    )
    runs = sum(map(len, tasks))
    if low is None or high is None or runs >= ENOUGH_RUNS:
        return Estimate(value, low, high)
    freedom = runs - len(tasks)
    widening = quantile(CONFIDENCE, freedom) / quantile(CONFIDENCE) * math.sqrt(runs / freedom)
    return Estimate(value, value - widening * (value - low), value + widening * (high - value))


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """How often a run of the first beats one of the second on the same task. A tie counts half."""

    def statistic(strata: Strata) -> np.ndarray:
        pairs = zip(strata[: len(first)], strata[len(first) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    value, low, high = stratified_bootstrap(statistic, [*first, *second])
    runs = min(sum(map(len, first)), sum(map(len, second)))
    if low is None or high is None or runs >= ENOUGH_RUNS:
        return Estimate(value, low, high)
    # A few runs may all win by chance, and then so does every resample. At worst, each is one trial.
    return wilson(value, runs)


def stratified_bootstrap(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Estimate:
    """A percentile interval, from resampling the runs of each task among themselves. One run gives none."""
    value = float(statistic(strata))
    if any(len(runs) == 1 for runs in strata):
        return Estimate(value, None, None)
    rng = np.random.default_rng(0)
    resampled = statistic([rng.choice(runs, (RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(resampled, TAILS)
    return Estimate(value, float(low), float(high))

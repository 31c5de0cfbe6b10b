"""Confidence intervals for the mean of a few episodes, and for the difference between two policies."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float | None  # None where a single value leaves the spread unknown
    high: float | None


class Sample(Struct, frozen=True, omit_defaults=True):
    """Independent measurements of one policy. Where only their summary was kept, `values` is empty."""

    mean: float
    std: float | None
    count: int
    binary: bool = False
    values: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: Iterable[float], binary: bool = False) -> Self:
        own = tuple(map(float, values))
        return cls(float(np.mean(own)), float(np.std(own)), len(own), binary, own)

    def estimate(self, confidence: float = CONFIDENCE) -> Estimate:
        if self.binary:
            return wilson(self.mean, self.count, confidence)
        mean, low, high = _student(self.mean, self.std, self.count, confidence)
        if low is None or high is None or not (self.values and self.std):
            return Estimate(mean, low, high)
        # Rare failures make returns lopsided, and a sample is then most often too kind. So the interval
        # grows on the side of the long tail, by the first term of the Cornish-Fisher expansion.
        skewness = float(np.mean(((np.array(self.values) - mean) / self.std) ** 3))
        shift = skewness * self.std * (2 * quantile(confidence) ** 2 + 1) / (6 * self.count)
        return Estimate(mean, low + min(shift, 0), high + max(shift, 0))

    def minus(self, other: "Sample", confidence: float = CONFIDENCE) -> Estimate:
        """Values are paired by their place, as far as both go, since they come from the same seeds."""
        if not (self.values and other.values):
            return _unpaired(self, other, confidence)
        differences = np.array([own - its for own, its in zip(self.values, other.values, strict=False)])
        if self.binary:
            return _bonett_price(differences, confidence)
        return Sample.of(differences).estimate(confidence)


def wilson(share: float, count: float, confidence: float = CONFIDENCE) -> Estimate:
    """Wilson's score interval, which keeps its width where every trial came out the same."""
    weight = quantile(confidence) ** 2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, min(max(centre - reach, 0.0), share), max(min(centre + reach, 1.0), share))


def quantile(confidence: float, freedom: float = math.inf) -> float:
    """How many standard errors a two-sided interval reaches, by Student's t."""
    from scipy.special import stdtrit  # imported here, to keep start-up short

    return float(stdtrit(min(freedom, 1e9), (1 + confidence) / 2))


def _student(mean: float, std: float | None, count: int, confidence: float) -> Estimate:
    if std is None or count < 2:
        return Estimate(mean, None, None)
    reach = quantile(confidence, count - 1) * std / math.sqrt(count - 1)
    return Estimate(mean, mean - reach, mean + reach)


def _bonett_price(differences: np.ndarray, confidence: float) -> Estimate:
    """For paired successes: the normal interval, after adding one win and one loss."""
    padded = np.append(differences, [1, -1])
    return _of_shares(float(differences.mean()), padded.mean(), padded.var() / len(padded), confidence)


def _unpaired(first: Sample, second: Sample, confidence: float) -> Estimate:
    """Agresti and Caffo's interval for successes. Otherwise Welch's, with the fewest degrees of freedom."""
    difference, count = first.mean - second.mean, min(first.count, second.count)
    if first.binary:
        counts = np.array([first.count, second.count])
        shares = (counts * [first.mean, second.mean] + 1) / (counts + 2)
        variance = (shares * (1 - shares) / (counts + 2)).sum()
        return _of_shares(difference, shares[0] - shares[1], variance, confidence)
    std = None if first.std is None or second.std is None else math.hypot(first.std, second.std)
    return _student(difference, std, count, confidence)


def _of_shares(difference: float, centre: float, variance: float, confidence: float) -> Estimate:
    reach = quantile(confidence) * math.sqrt(variance)
    return Estimate(difference, max(float(centre) - reach, -1.0), min(float(centre) + reach, 1.0))

"""Fit once, and again without each group of episodes, for the intervals and the held-out likelihood."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from irl.errors import InputError
from irl.evaluation.intervals import CONFIDENCE, quantile
from irl.inference.choices import NEEDS_CHANCE
from irl.inference.cloning import Clone
from irl.inference.dynamics import Designs, Dynamics
from irl.inference.estimator import Estimator, Point
from irl.inference.problem import Problem
from irl.rewards.features import ENDING, Features

# Of an eigenvalue of the information, once that is scaled to a unit diagonal.
UNSEEN, HARDLY_SEEN = 1e-6, 5e-3
INVOLVED = 0.05  # the least share of such a direction that a parameter has, to be named with it
CERTAIN = -1e-3  # the log probability of a choice that was no choice


class Estimates(NamedTuple):
    values: np.ndarray
    variances: np.ndarray  # infinite where the log says nothing
    freedom: np.ndarray

    def minus(self, other: Self) -> "Estimates":
        """Of independent logs, with Welch's degrees of freedom."""
        variances = self.variances + other.variances
        with np.errstate(invalid="ignore"):
            freedom = variances**2 / (self.variances**2 / self.freedom + other.variances**2 / other.freedom)
        return Estimates(self.values - other.values, variances, np.nan_to_num(freedom, nan=1))

    def at(self, indices: list[int]) -> "Estimates":
        return Estimates(*(field[indices] for field in self))

    def intervals(self) -> list[dict[str, float]]:
        reaches = np.sqrt(self.variances) * [quantile(CONFIDENCE, freedom) for freedom in self.freedom]
        return [
            {"estimate": value, "low": value - reach, "high": value + reach}
            for value, reach in zip(self.values.tolist(), reaches.tolist(), strict=True)
        ]


class Study(NamedTuple):
    weights: list[str]
    names: list[str]  # the weights', and then the constants'
    estimates: Estimates
    baseless: list[str]
    idle: list[str]  # those on which no action depends
    confounded: list[list[str]]
    likelihoods: np.ndarray  # [folds, 2]: held out, for each step, by the features and by cloning
    gain: Estimates  # of the first over the second
    steps: np.ndarray  # in each fold


def study(problem: Problem, gamma: float) -> Study:
    steps, choices, known, basis = problem.steps, problem.choices, problem.known, problem.basis
    features, spaces = problem.features, problem.features.spaces
    designs = Designs(known, steps.state, choices, spaces.measured, spaces.continuous)
    clone = Clone(basis(steps.state), basis.plain, choices, spaces.continuous, steps.fold)

    def without(fold: int | None) -> tuple[Estimator, np.ndarray]:
        """The dynamics are learned again too, since their errors reach the weights."""
        rows = steps.fold != fold
        dynamics, cloned = Dynamics(designs, known.fold != fold, problem.endings), clone.q(rows)
        return Estimator(features, choices, dynamics, basis, rows, cloned, gamma), cloned

    weights = [*features.definitions, *([ENDING] if problem.endings else [])]
    start = Point(np.zeros(len(weights)), np.array([*features.constants.values()]))
    of_all, _ = without(None)
    whole = of_all.fit(of_all.settled(start))
    if choices.logged(choices.log_policy(whole.q)).mean() > CERTAIN:
        raise InputError(f"The features decide every action in the demos. {NEEDS_CHANCE}")
    folds, counts = np.unique(steps.fold, return_counts=True)
    replicates, likelihoods = [], []
    for fold in folds:
        estimator, cloned = without(fold)
        fit = estimator.fit(whole.around)
        replicates.append(np.concatenate(fit.point))
        likelihoods.append([choices.log_likelihoods(q)[steps.fold == fold].mean() for q in (fit.q, cloned)])

    # With few episodes the jackknife can be too sure by chance, and no log is surer than its likelihood.
    least, is_idle, groups = _read_information(whole.information)
    variances = np.maximum((len(folds) - 1) * np.var(replicates, axis=0), least)
    names = [*weights, *features.constants]
    estimates = Estimates(np.concatenate(whole.point), variances, np.full(len(names), len(folds) - 1))
    baseless = _baseless(features, dict(zip(names, estimates.intervals(), strict=True)))
    estimates.variances[np.isin(names, baseless)] = np.inf
    return Study(
        weights,
        names,
        estimates,
        baseless,
        [name for name, idle in zip(names, is_idle, strict=True) if idle],
        [[names[index] for index in group] for group in groups],
        np.array(likelihoods),
        _mean(np.array([own - cloned for own, cloned in likelihoods]), counts),
        counts,
    )


def _baseless(features: Features, rows: dict[str, dict[str, float]]) -> list[str]:
    """The constants that could have any value, since each feature that holds them may have no weight."""
    counting = [own for name, own in features.formulas.items() if rows[name]["low"] * rows[name]["high"] > 0]
    return [name for name in features.constants if not any(name in own.names for own in counting)]


def _mean(values: np.ndarray, counts: np.ndarray) -> Estimates:
    """Over all steps, from the mean and the number of each fold's."""
    without = (values @ counts - values * counts) / (counts.sum() - counts)
    mean, freedom = np.average(values, weights=counts), len(values) - 1
    return Estimates(np.array([mean]), np.array([freedom * without.var()]), np.array([freedom]))


def _read_information(information: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[list[int]]]:
    """The least variance of each parameter, whether it has no effect, and groups with the same effect."""
    size = np.sqrt(information.diagonal())
    is_idle = size == 0
    size[is_idle] = 1
    spectrum, axes = np.linalg.eigh(information / np.outer(size, size) + np.diag(is_idle))
    shares, is_seen = np.square(axes), spectrum > UNSEEN
    variances = shares[:, is_seen] @ (1 / spectrum[is_seen]) / size**2
    is_unseen = shares[:, ~is_seen].sum(1) > 100 * UNSEEN
    variances[is_idle | is_unseen] = np.inf

    weak = axes[:, is_seen & (spectrum < HARDLY_SEEN)]
    alike = _groups(axes[:, ~is_seen], is_unseen)
    nearly_alike = _groups(weak, np.square(weak).sum(1) > INVOLVED)
    return variances, is_idle, alike + [group for group in nearly_alike if group not in alike]


def _groups(directions: np.ndarray, is_named: np.ndarray) -> list[list[int]]:
    """The named parameters that move together along some of these directions."""
    together = np.abs(directions @ directions.T) * np.outer(is_named, is_named) > INVOLVED**2
    _, labels = connected_components(together)
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels[is_named])]
    return [group for group in groups if len(group) > 1]

"""Smooth functions of a few columns, and least squares that uses them only as far as the data call for."""

from itertools import combinations_with_replacement, count

import numpy as np
from scipy.spatial.distance import cdist

MOST_BUMPS, ROWS_PER_BUMP = 64, 25
BUMP_WIDTH = 2.0  # in distances from a centre to its nearest neighbour
LEAST_BUMP_VARIANCE = 1e-3
MOST_CENTRING_ROWS = 2000
PENALTIES = np.logspace(-9, 1, 31)  # for each row
CLEAR_EVIDENCE = 4.0  # nats, by which the further functions must beat the plain ones alone
NEGLIGIBLE = 1e-10  # as a share of a variance


class Basis:
    """A constant and the standardised columns, which are `plain`, and then their products and some bumps.

    The products make it exact where the dynamics are linear and the reward is quadratic.
    """

    def __init__(self, rows: np.ndarray, measured: np.ndarray) -> None:
        """Columns that are not `measured` are one-hot, and alone give every function of their value."""
        self.mean, std = rows.mean(0), rows.std(0)
        self.scale = np.where(np.ptp(rows, axis=0) > 0, std, np.inf)
        self.plain = 1 + rows.shape[1]
        self.pairs = np.array([*combinations_with_replacement(np.flatnonzero(measured), 2)], int).reshape(
            -1, 2
        )
        bumps = min(MOST_BUMPS, len(rows) // ROWS_PER_BUMP) if measured.any() else 0
        self.centres = _spread_out((rows - self.mean) / self.scale, bumps)
        self.width = 1.0
        if len(self.centres) > 1:
            self.width = BUMP_WIDTH * np.sort(cdist(self.centres, self.centres))[:, 1].mean()
        self.quadratic = self.plain + len(self.pairs)
        self.size = self.quadratic + len(self.centres)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        columns = (rows.reshape(-1, len(self.mean)) - self.mean) / self.scale
        products = columns[:, self.pairs[:, 0]] * columns[:, self.pairs[:, 1]]
        bumps = np.exp(cdist(columns, self.centres, "sqeuclidean") / (-2 * self.width**2))
        values = np.hstack([np.ones((len(columns), 1)), columns, products, bumps])
        return values.reshape(*rows.shape[:-1], self.size)

    def axes(self, values: np.ndarray) -> np.ndarray:
        """Makes these values orthonormal. What few rows tell apart is dropped, as it extrapolates wildly."""
        quadratic = np.eye(self.size, self.quadratic) @ whitening(values[:, : self.quadratic])
        bumps = np.eye(self.size)[:, self.quadratic :]
        bumps -= quadratic @ (values @ quadratic).T @ (values @ bumps) / len(values)
        return np.hstack([quadratic, bumps @ whitening(values @ bumps, LEAST_BUMP_VARIANCE)])


def _spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """Rows that are far from each other, and lie where rows are many, as k-means++ draws them."""
    rng = np.random.default_rng(0)
    rows = rows[:: 1 + len(rows) // MOST_CENTRING_ROWS]
    chosen: list[int] = []
    distances = np.full(len(rows), 1e9)
    while len(chosen) < most and distances.any():
        chosen.append(rng.choice(len(rows), p=distances / distances.sum()))
        distances = np.minimum(distances, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
    return rows[chosen]


class Ridge:
    """Leaves the first `free` columns unpenalised. Each target's marginal likelihood sets its own penalty."""

    def __init__(self, design: np.ndarray, free: int) -> None:
        self.plain = design[:, :free]
        self.inverse = np.linalg.pinv(self.plain, rcond=NEGLIGIBLE**0.5)
        self.explained = self.inverse @ design[:, free:]
        self.rest = design[:, free:] - self.plain @ self.explained
        values, self.axes = np.linalg.eigh(self.rest.T @ self.rest)
        self.spectrum = values.clip(0) + len(design) * PENALTIES[:, None]  # [penalties, axes]

    def coefficients(self, targets: np.ndarray, prune: bool = False) -> np.ndarray:
        """From [rows, targets] to [columns, targets]. To `prune`, target k is the change of column k + 1."""
        plain, rows = self.inverse @ targets, len(targets)
        left = targets - self.plain @ plain
        along = self.axes.T @ (self.rest.T @ left)
        total = np.square(left).sum(0) + np.finfo(float).tiny
        unexplained = (1 - (1 / self.spectrum) @ np.square(along) / total).clip(NEGLIGIBLE)
        complexity = np.log(self.spectrum / (rows * PENALTIES[:, None])).sum(1, keepdims=True)
        evidence = -(rows * np.log(unexplained) + complexity) / 2
        shrunk = along / self.spectrum[evidence.argmax(0)].T
        further = self.axes @ np.where(evidence.max(0) > CLEAR_EVIDENCE, shrunk, 0)
        plain -= self.explained @ further
        if prune:
            errors = np.square(left - self.rest @ further).mean(0)
            plain = np.column_stack([*map(self._pruned, plain.T, errors, count(1))])
        return np.vstack([plain, further])

    def _pruned(self, coefficients: np.ndarray, variance: float, own: int) -> np.ndarray:
        """Without those that are within their errors of zero, but for the constant and the target's `own`.

        Otherwise a driver's pedal would seem, by chance, to move the car ahead.
        """
        covariance, coefficients = variance * self.inverse @ self.inverse.T, coefficients.copy()
        left = [
            column for column in range(1, len(coefficients)) if column != own and covariance[column, column]
        ]
        while left:
            weakest = min(left, key=lambda k: coefficients[k] ** 2 / covariance[k, k])
            if coefficients[weakest] ** 2 > 2 * CLEAR_EVIDENCE * covariance[weakest, weakest]:
                break
            along = covariance[weakest] / covariance[weakest, weakest]
            coefficients -= along * coefficients[weakest]
            covariance -= np.outer(along, covariance[weakest])
            left.remove(weakest)
        return coefficients


def whitening(values: np.ndarray, least_variance: float = NEGLIGIBLE) -> np.ndarray:
    """A matrix that makes these columns orthonormal, and drops those that others make up."""
    spectrum, axes = np.linalg.eigh(values.T @ values / len(values))
    kept = spectrum > least_variance
    return axes[:, kept] / np.sqrt(spectrum[kept])

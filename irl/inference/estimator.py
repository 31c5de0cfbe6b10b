"""The weights under which a log is likeliest, for a demonstrator who is soft-optimal at temperature 1.

    pi(a|s) is in proportion to exp Q(s, a),    Q = w . (the features' future) + (the entropy's future)

Both futures are discounted sums under pi itself, which a clone of the log stands in for. So they take one
linear solve (LSTD), and the weights one convex logit, with no reinforcement learning (Hotz and Miller, 1993).
A soft-optimal policy is a stationary point of Q, so the clone's errors matter only to second order.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from irl.demos.source import listed
from irl.errors import InputError
from irl.inference.choices import Choices, Logit, fit_logit
from irl.inference.dynamics import Dynamics
from irl.inference.regression import Basis
from irl.rewards.features import Features

MOST_WHOLE_STEPS, MOST_SHORT_STEPS = 8, 25
STEP_SHARES = 0.3 ** np.arange(6)
SETTLED, UNSETTLED = 1e-3, 5.0  # nats, over all steps, that a further step promises
NUDGE = 1e-4  # of a constant, for its derivative
NO_EFFECT = 1e-5  # of a feature's deviation, by which rounding alone moves its Q


class Point(NamedTuple):
    weights: np.ndarray
    constants: np.ndarray


class Profile(NamedTuple):
    point: Point  # with the best weights for its constants
    log_likelihood: float


class Fit(NamedTuple):
    point: Point
    around: Point  # where Q was linearised in the constants
    q: np.ndarray  # for every step and candidate
    information: np.ndarray  # Fisher's, on the weights and then the constants


class Estimator:
    """Fits the steps that `rows` marks, and gives Q for all. `cloned` is the clone's Q."""

    def __init__(
        self,
        features: Features,
        choices: Choices,
        dynamics: Dynamics,
        basis: Basis,
        rows: np.ndarray,
        cloned: np.ndarray,
        gamma: float,
    ) -> None:
        self.features, self.choices, self.dynamics, self.rows = features, choices.at(rows), dynamics, rows
        log_policy = log_softmax(cloned[rows] + self.choices.log_volume, axis=1)  # clipped actions too
        self.policy = np.exp(log_policy)[:, None]

        # A value is linear in the basis, and meets Bellman's equation in the mean over the logged states.
        self.later = dynamics.expected(lambda state, action, following: basis(following))
        self.later *= gamma * (1 - dynamics.ending)
        now = basis(dynamics.designs.state[rows, 0])
        axes = basis.axes(now)
        now, later = now @ axes, (self.policy @ self.later[rows])[:, 0] @ axes
        self.to_value = axes @ np.linalg.solve(now.T @ (now - later), now.T)

        surprise = self.choices.log_volume - log_policy
        self.entropy = self._future(surprise[..., None])[..., 0]

    def fit(self, around: Point) -> Fit:
        """The constants move by one linear step from those given."""
        columns = self._linearised(around)
        logit = self._logit(columns)
        weights, change = np.split(logit.coefficients, [len(around.weights)])
        q = columns @ logit.coefficients + self.entropy
        return Fit(Point(weights, around.constants + change), around, q, logit.information)

    def settled(self, start: Point) -> Point:
        """Gauss-Newton on the constants.

        Whole steps come first, even downhill. A weight that has to change its sign takes its constant
        through infinity, where no cautious search would follow.
        """
        best = self._profile(start)
        if not len(start.constants):
            return best.point
        with suppress(InputError):  # a step may lead where a feature is not finite
            for reached, promised in islice(self._whole_steps(best.point), MOST_WHOLE_STEPS):
                best = max(reached, best, key=lambda own: own.log_likelihood)
                if best is reached and promised < best.log_likelihood + SETTLED:
                    return best.point
        return self._climbed(best)

    def _profile(self, point: Point) -> Profile:
        logit = self._logit(self._q(self._values(point)))
        return Profile(point._replace(weights=logit.coefficients), logit.log_likelihood)

    def _whole_steps(self, point: Point) -> Iterator[tuple[Profile, float]]:
        """Each point on the way, and the log likelihood that the step from there promises."""
        while True:
            # The constants' slopes depend on the weights, so those are brought up to date first.
            point = point._replace(weights=self.fit(point).point.weights)
            linear = self._logit(self._linearised(point))
            yield self._profile(point), linear.log_likelihood
            weights, change = np.split(linear.coefficients, [len(point.weights)])
            point = Point(weights, point.constants + change)

    def _climbed(self, best: Profile) -> Point:
        """By steps that are shortened until they gain."""
        for _ in range(MOST_SHORT_STEPS):
            linear = self._logit(self._linearised(best.point))
            left = linear.log_likelihood - best.log_likelihood
            better = self._better(best, linear.coefficients[len(best.point.weights) :])
            if left < SETTLED or better is None:
                break
            best = better
        if left > UNSETTLED:  # the weights and intervals would be those of a line that does not hold
            reached = (
                f"{name} = {x:.3g}"
                for name, x in zip(self.features.constants, best.point.constants, strict=True)
            )
            raise InputError(
                f"The search for the constants got stuck at {listed(reached)}, which does not fit best. "
                "Start them elsewhere, or write one of them into its formula."
            )
        return best.point

    def _better(self, best: Profile, change: np.ndarray) -> Profile | None:
        for share in STEP_SHARES:
            with suppress(InputError):
                reached = self._profile(best.point._replace(constants=best.point.constants + share * change))
                if reached.log_likelihood > best.log_likelihood + SETTLED:
                    return reached
        return None

    def _logit(self, columns: np.ndarray) -> Logit:
        return fit_logit(columns[self.rows], self.entropy[self.rows], self.choices)

    def _linearised(self, point: Point) -> np.ndarray:
        """Q's derivatives in the weights, and then in the constants."""
        weights, constants = point
        columns = [self._values(point)]
        for nudge in np.diag(NUDGE * np.where(constants == 0, 1, np.abs(constants))):
            slopes = (self._values(Point(weights, constants + nudge)) - columns[0]) / nudge.sum()
            columns.append(slopes @ weights[:, None])
        return self._q(np.concatenate(columns, axis=-1))

    def _values(self, point: Point) -> np.ndarray:
        """Each feature for each candidate, and then the chance of an ending, if that has a weight."""

        def finite(state: np.ndarray, action: np.ndarray, following: np.ndarray) -> np.ndarray:
            values = self.features(state, action, following, point.constants)
            for name, own in zip(self.features.definitions, np.moveaxis(values, -1, 0), strict=True):
                if not np.isfinite(own).all():
                    raise InputError(
                        f"The feature {name!r} is not finite for some action that could have been chosen. "
                        "Bound its argument, as in log(max(next_gap, 0.1))."
                    )
            return values

        values = np.concatenate([self.dynamics.expected(finite), self.dynamics.ending], axis=-1)
        return values[..., : len(point.weights)]

    def _q(self, values: np.ndarray) -> np.ndarray:
        """With their futures. What no action changes becomes zero, lest its rounding errors be fitted."""
        q = values + self._future(values[self.rows])
        return q * (np.ptp(q, axis=1).mean(0) > NO_EFFECT * values.std((0, 1)))

    def _future(self, values: np.ndarray) -> np.ndarray:
        """Their discounted sum from the next step on, given those of each candidate in the fitted rows."""
        return np.tensordot(self.later, self.to_value @ (self.policy @ values)[:, 0], 1)

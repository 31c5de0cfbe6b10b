"""Plain cloning on the same choices: the policy that the features have to match, and a first guess at it."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.optimize import minimize

from irl.inference.choices import Choices
from irl.inference.regression import whitening

PENALTIES = (1e4, 1e3, 1e2, 1e1, 1e0)
LEAST_PENALTY = 1e-2
MOST_ITERATIONS = 200


class Clone:
    """A softmax, or a Gaussian within bounds, whose natural parameters are smooth in the state."""

    def __init__(self, design: np.ndarray, plain: int, choices: Choices, continuous: bool, fold: np.ndarray):
        """`design` holds a basis of the states, of which the first `plain` functions are hardly penalised."""
        self.choices = choices
        linear = design[:, :plain] @ whitening(design[:, :plain])
        rest = design[:, plain:] - linear @ (linear.T @ design[:, plain:]) / len(design)
        self.design = np.hstack([np.ones((len(design), 1)), linear, rest])
        self.statistics = (
            _moments(choices, self.design[:, : 1 + linear.shape[1]]) if continuous else choices.actions
        )
        # The mean may be linear at no cost, and the spread constant.
        self.is_free = np.zeros((self.design.shape[1], self.statistics.shape[-1]), bool)
        self.is_free[0] = self.is_free[: 1 + linear.shape[1], : choices.actions.shape[-1]] = True
        self.start = np.zeros(self.is_free.shape)

        half = fold % 2 == 0
        self.penalty = max(PENALTIES, key=lambda own: self._test(half, own) + self._test(~half, own))
        self.start = self._fit(np.ones(len(fold), bool), self.penalty)

    def q(self, rows: np.ndarray) -> np.ndarray:
        """For every step and candidate, from a clone of these rows."""
        return _logits(self.design, self._fit(rows, self.penalty), self.statistics)

    def _test(self, rows: np.ndarray, penalty: float) -> float:
        q = _logits(self.design, self._fit(rows, penalty), self.statistics)
        return float(self.choices.log_likelihoods(q)[~rows].sum())

    def _fit(self, rows: np.ndarray, penalty: float) -> np.ndarray:
        design, statistics, choices = self.design[rows], self.statistics[rows], self.choices.at(rows)
        penalties = np.where(self.is_free, LEAST_PENALTY, penalty)
        # In these units the curvature is about one everywhere, which L-BFGS needs.
        unit = 1 / np.sqrt(np.square(design).sum(0)[:, None] + penalties)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = unit * flat.reshape(unit.shape)
            log_policy = choices.log_policy(_logits(design, weights, statistics))
            surplus = (np.exp(log_policy)[:, None] @ statistics)[:, 0] - choices.logged(statistics)
            value = (penalties * weights**2).sum() / 2 - choices.logged(log_policy).sum()
            return value, (unit * (design.T @ surplus + penalties * weights)).ravel()

        options = {"maxiter": MOST_ITERATIONS, "gtol": 1e-2}
        found = minimize(loss, (self.start / unit).ravel(), jac=True, method="L-BFGS-B", options=options)
        return unit * found.x.reshape(unit.shape)


def _logits(design: np.ndarray, weights: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    return (statistics @ (design @ weights)[..., None])[..., 0]


def _moments(choices: Choices, linear: np.ndarray) -> np.ndarray:
    """The actions and their products. Measuring them from a linear guess only eases the search."""
    guess = linear @ np.linalg.lstsq(linear, choices.logged(choices.actions), rcond=None)[0]
    actions = choices.actions - guess[:, None]
    actions /= choices.logged(actions).std(0)
    first, second = np.array([*combinations_with_replacement(range(actions.shape[-1]), 2)]).T
    return np.concatenate([actions, actions[..., first] * actions[..., second]], axis=-1)

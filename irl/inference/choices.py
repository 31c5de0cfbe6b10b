"""Each logged step as a choice among a few actions, so that one logit model serves every kind of action."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, logit

from irl.errors import InputError
from irl.inference.regression import Basis, Ridge

# By the action's dimensions: a prime number of candidates, and the generator of their lattice.
LATTICES = {1: (13, 1), 2: (37, 8), 3: (61, 15)}
WIDE_LATTICE = (127, 29)
PROPOSAL_WIDTH = 0.8  # of the demonstrator's deviation, as the scale of a logistic distribution
NO_CHANCE = 1e-4  # of an action's deviation
NEVER = -1e9  # a log probability that is still finite
MOST_NEWTON_STEPS = 50
CONVERGED = 1e-4  # nats, over all steps
PRIOR = 1e-8  # keeps the coefficients of equal columns finite
NEEDS_CHANCE = "Weights are measured against the chance in a demonstrator's choices, so none is large enough."


class Steps(NamedTuple):
    """Flat transitions in the log's units, in which a discrete value is one-hot."""

    state: np.ndarray
    action: np.ndarray
    following: np.ndarray
    has_successor: np.ndarray
    ended: np.ndarray
    fold: np.ndarray  # whole episodes are left out together

    def at(self, rows: np.ndarray) -> "Steps":
        return Steps(*(field[rows] for field in self))


class Choices(NamedTuple):
    actions: np.ndarray  # [steps, candidates, action]
    log_volume: np.ndarray  # [steps, candidates]: of the actions that each stands for
    chosen: np.ndarray  # the logged one, in each step
    clipped: np.ndarray  # [steps, candidates]: whether it lies past a limit, and would be logged as that

    def log_policy(self, q: np.ndarray) -> np.ndarray:
        """Each candidate's log probability, given that the action was not clipped. Its density is exp(q)."""
        return log_softmax(np.where(self.clipped, NEVER, q + self.log_volume), axis=1)

    def log_likelihoods(self, q: np.ndarray) -> np.ndarray:
        """The log density of each logged action."""
        return self.logged(self.log_policy(q)) - self.logged(self.log_volume)

    def logged(self, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), self.chosen]

    def at(self, rows: np.ndarray) -> "Choices":
        return Choices(*(field[rows] for field in self))


def among_options(steps: Steps, options: np.ndarray, allowed: np.ndarray) -> Choices:
    chosen = (steps.action @ options.T).argmax(1)
    actions = np.broadcast_to(options, (len(chosen), *options.shape))
    return Choices(actions, np.where(allowed, 0.0, NEVER), chosen, np.zeros_like(allowed))


def lattice_size(dimensions: int) -> int:
    return LATTICES.get(dimensions, WIDE_LATTICE)[0]


def among_numbers(steps: Steps, basis: Basis, limits: np.ndarray) -> Choices:
    """The logged action, and a lattice of others in the quantiles of a wide guess at the policy.

    The lattice is a group, so each of its points would have given the same set. The logit over that set is
    then exact for any number of candidates (McFadden, 1978), and the set is also a good quadrature rule.

    `limits` has the least and the greatest of each number where actions are clipped, and otherwise infinity.
    A demonstrator may intend to go past those, but is taken never to go past the rest of the log's range.
    """
    design, dimensions = basis(steps.state), steps.action.shape[1]
    centre = design @ Ridge(design, basis.plain).coefficients(steps.action)
    scale = PROPOSAL_WIDTH * (steps.action - centre).std(0)
    if (scale <= NO_CHANCE * steps.action.std(0)).any():
        raise InputError(f"The state decides an action in the demos exactly. {NEEDS_CHANCE}")
    bounds = np.where(np.isinf(limits), [steps.action.min(0), steps.action.max(0)], [[-np.inf], [np.inf]])
    low, high = expit((bounds[:, None] - centre) / scale)
    own = (expit((steps.action - centre) / scale) - low) / (high - low)
    own = own.clip(max=1 - 1e-9)  # or the greatest action would wrap round to the least

    count, generator = LATTICES.get(dimensions, WIDE_LATTICE)
    strides = [pow(generator, power, count) for power in range(dimensions)]
    lattice = np.outer(np.arange(count), strides) / count
    quantiles = (low[:, None] + (own[:, None] + lattice) % 1 * (high - low)[:, None]).clip(1e-12, 1 - 1e-12)
    actions = centre[:, None] + scale * logit(quantiles)
    actions[:, 0] = steps.action
    density = quantiles * (1 - quantiles) / (scale * (high - low)[:, None])
    clipped = (actions != actions.clip(*limits)).any(-1)
    return Choices(actions, -np.log(density).sum(-1) - np.log(count), np.zeros(len(own), int), clipped)


class Logit(NamedTuple):
    coefficients: np.ndarray
    log_likelihood: float
    information: np.ndarray  # Fisher's


def fit_logit(columns: np.ndarray, offset: np.ndarray, choices: Choices) -> Logit:
    """Maximum likelihood for q = columns @ coefficients + offset. It is convex, so Newton's method serves."""
    columns = columns - choices.logged(columns)[:, None]
    scale = np.sqrt(np.square(columns).mean((0, 1))) + np.finfo(float).tiny ** 0.25
    columns = columns / scale
    prior = PRIOR * len(columns)

    def objective(coefficients: np.ndarray) -> float:
        likelihood = choices.log_likelihoods(columns @ coefficients + offset).sum()
        return float(likelihood - prior * coefficients @ coefficients / 2)

    coefficients = np.zeros(len(scale))
    best = objective(coefficients)
    for _ in range(MOST_NEWTON_STEPS):
        policy = np.exp(choices.log_policy(columns @ coefficients + offset))
        mean = np.einsum("nj,njk->nk", policy, columns)
        spread = (np.sqrt(policy)[..., None] * (columns - mean[:, None])).reshape(-1, len(scale))
        information, gradient = spread.T @ spread, -mean.sum(0) - prior * coefficients
        step = np.linalg.solve(information + prior * np.eye(len(scale)), gradient)
        while (reached := objective(coefficients + step)) < best:
            step /= 2
        coefficients, gain, best = coefficients + step, reached - best, reached
        if gain < CONVERGED:
            break
    return Logit(coefficients / scale, best, information * np.outer(scale, scale))

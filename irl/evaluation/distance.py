"""How far a policy's behaviour is from the demos', for tasks that have no reward."""

from collections.abc import Sequence

import numpy as np

POINTS = 512


def state_distance(visited: np.ndarray, demonstrated: np.ndarray) -> float:
    """The Wasserstein-1 distance between two sets of standardised states, per column."""
    return wasserstein(visited, demonstrated) / float(np.sqrt(visited.shape[1]))


def wasserstein(first: np.ndarray, second: np.ndarray, points: int = POINTS) -> float:
    """The mean distance between partners in the best one-to-one matching of equal samples."""
    from scipy.optimize import linear_sum_assignment  # imported here, to keep start-up short
    from scipy.spatial.distance import cdist

    costs = cdist(first[sampled_rows(len(first), points)], second[sampled_rows(len(second), points)])
    return float(costs[linear_sum_assignment(costs)].mean())


def survival(
    lengths: Sequence[int] | np.ndarray, terminated: Sequence[bool] | np.ndarray, time_limit: int
) -> float:
    """The mean share of the time limit that episodes last. One that does not terminate counts in full.

    States alone miss this: a policy that walks well and then falls visits almost only good states.
    """
    return float(np.where(terminated, np.minimum(np.asarray(lengths) / time_limit, 1), 1).mean())


def sampled_rows(count: int, points: int = POINTS) -> np.ndarray:
    """Shuffled, since even spacing can fall in step with a gait. A small set repeats."""
    return np.resize(np.random.default_rng(0).permutation(count), points)

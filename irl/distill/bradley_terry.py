"""A sparse linear model of comparisons.

    P(a is better than b) = sigmoid((features(a) - features(b)) @ weights)

Rewards were first learned this way by Christiano et al., 2017, arXiv:1706.03741.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def fit_weights(
    features: np.ndarray, pairs: np.ndarray, wins: np.ndarray, counts: np.ndarray, penalty: float
) -> np.ndarray:
    """The most likely weights, none negative, under an elastic net of strength `penalty`.

    L1 alone keeps one of two features that agree here, and an agent then finds where they do not.

    Each row of `pairs` numbers two rows of `features`, a and b. It stands for `counts` answers, of which a
    won the share `wins`.
    """
    (items, size), (first, second) = features.shape, pairs.T

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # einsum works in doubles without making a copy of the features in them.
        scores = np.einsum("if,f", features, weights)
        logits = scores[first] - scores[second]
        loss = counts @ (np.logaddexp(0, logits) - wins * logits) + penalty * weights @ (1 + weights / 2)
        errors = counts * (expit(logits) - wins)
        by_item = np.bincount(first, errors, items) - np.bincount(second, errors, items)
        return loss, np.einsum("if,i", features, by_item) + penalty * (1 + weights)

    return minimize(loss_and_gradient, np.zeros(size), jac=True, bounds=[(0, None)] * size).x


def most_informative(gaps: np.ndarray, logits: np.ndarray, pairs: np.ndarray, count: int) -> list[int]:
    """The rows whose answers would narrow the weights most, chosen greedily (a D-optimal design).

    An answer says most where it is in doubt, and about features that earlier ones have left open.
    `pairs` numbers the two clips of each row. A clip counts for less each time that it has been shown.
    """
    doubt, shown = expit(logits) * expit(-logits), np.zeros(pairs.max() + 1)
    spread, chosen = gaps.copy(), list[int]()  # gaps @ the posterior covariance, which starts as I
    for _ in range(min(count, len(gaps))):
        variance = (spread * gaps).sum(1)
        gain = doubt * variance / (1 + shown[pairs].sum(1)) ** 2
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        shown[pairs[best]] += 1
        spread -= (
            np.outer(gaps @ spread[best], spread[best]) * doubt[best] / (1 + doubt[best] * variance[best])
        )
    return chosen

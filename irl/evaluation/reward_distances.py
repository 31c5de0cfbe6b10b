"""Distances between rewards that ignore scale and potential shaping, which never change the best policy.

EPIC is from Gleave et al. (2021), DARD from Wulfe et al. (2022), and STARC from Skalse et al. (2024).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from irl.core.trees import Tree
from irl.evaluation.statistics import TAILS, Estimate

# Observations, actions and next observations to rewards. It broadcasts, and may take row numbers.
RewardAt = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

RESAMPLES = 200


class Transitions(NamedTuple):
    """Raw values or their row numbers, in the order that a reward takes them."""

    obs: Tree
    action: Tree
    next_obs: Tree


class Branches(NamedTuple):
    """For each of N transitions, where each of M actions leads from its two ends."""

    actions: np.ndarray  # [M, ...]
    from_obs: np.ndarray  # [N, M, ...]
    from_next_obs: np.ndarray


def epic_terms(
    reward: RewardAt, sample: Transitions, actions: np.ndarray, states: np.ndarray, gamma: float
) -> np.ndarray:
    """[N, M], whose rows' means are the canonical reward, up to a constant.

    `sample` holds N transitions of the coverage distribution, and `actions` and `states` M independent draws.
    """
    leaving, leaving_next = (reward(obs[:, None], actions, states) for obs in (sample.obs, sample.next_obs))
    return reward(*sample)[:, None] + gamma * leaving_next - leaving


def dard_terms(reward: RewardAt, sample: Transitions, branches: Branches, gamma: float) -> np.ndarray:
    """As `epic_terms`, with successors that the dynamics give, so the reward is asked nearer to home."""
    actions, first, second = branches
    leaving = reward(sample.obs[:, None], actions, first)
    leaving_next = reward(sample.next_obs[:, None], actions, second)
    between = reward(first[:, :, None], actions, second[:, None]).mean(1)
    shaping = gamma * leaving_next - leaving - gamma * between
    # One column: shaping cancels only over the whole set of actions, so an interval must not resample them.
    return reward(*sample)[:, None] + shaping.mean(1, keepdims=True)


def sampled_distance(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Estimate | None:
    """From two rewards' terms. The interval resamples both the transitions and the draws."""
    count, draws = first.shape
    value = pearson_distance(first.mean(1), second.mean(1), np.ones(count))
    if value is None:
        return None
    resampled = []
    for _ in range(RESAMPLES):
        rows, columns = (rng.multinomial(size, np.full(size, 1 / size)) / size for size in (count, draws))
        resampled.append(pearson_distance(first @ columns, second @ columns, rows))
    return Estimate(value, *map(float, np.nanquantile(np.array(resampled, float), TAILS)))


def exact_epic(first: np.ndarray, second: np.ndarray, transitions: np.ndarray, gamma: float) -> float | None:
    """Of tables that broadcast to [state, action, next state], covering states and actions evenly."""

    def canonical(table: np.ndarray) -> np.ndarray:
        reward = np.broadcast_to(table, transitions.shape)
        leaving = reward.mean((1, 2))
        return (reward + gamma * leaving - leaving[:, None, None]).ravel()

    return pearson_distance(canonical(first), canonical(second), transitions.ravel())


def starc(first: np.ndarray, second: np.ndarray, continuing: np.ndarray, gamma: float) -> float | None:
    """From 0 to 2: the L2 distance between the uniform policy's advantages, each made of unit length.

    The rewards are expectations, [state, action].
    """

    def direction(reward: np.ndarray) -> np.ndarray | None:
        value = np.linalg.solve(np.eye(len(reward)) - gamma * continuing.mean(1), reward.mean(1))
        advantage = reward + gamma * continuing @ value - value[:, None]
        length = np.linalg.norm(advantage)
        return advantage / length if length > _rounding(reward) else None

    one, other = direction(first), direction(second)
    return None if one is None or other is None else float(np.linalg.norm(one - other))


def pearson_distance(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float | None:
    """From 0 to 1. None where either is constant: every policy is then as good as any other."""
    covariance = np.cov(first, second, aweights=weights, bias=True)
    spreads = np.sqrt(covariance.diagonal())
    if spreads[0] <= _rounding(first) or spreads[1] <= _rounding(second):
        return None
    return float(np.sqrt(np.clip((1 - covariance[0, 1] / spreads.prod()) / 2, 0, 1)))


def _rounding(values: np.ndarray) -> float:
    return 1e-6 * float(np.abs(values).max())

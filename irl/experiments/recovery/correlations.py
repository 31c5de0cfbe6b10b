"""Learned against true reward on held-out behaviour: by step, and by episode."""

from typing import Any, NamedTuple

import numpy as np

from irl.envs.knowledge import RewardFormula
from irl.evaluation.correlation import pearson, spearman
from irl.experiments.recovery.behaviour import Behaviour
from irl.rewards.saved import RewardFunction


class Paid(NamedTuple):
    """Each is [2, N]: what the learned reward paid, then the true one."""

    steps: np.ndarray
    episodes: np.ndarray


def paid(source: Behaviour, learned: RewardFunction, true: RewardFormula | None, time_limit: int) -> Paid:
    """Without a function, the truth is what was logged."""
    demos = source.demos

    def pair(rows: np.ndarray) -> np.ndarray:
        transitions = source.transitions(rows)
        truth = true(*transitions) if true else np.asarray(demos.rewards)[rows]
        return np.stack([learned(*transitions), truth])

    returns = []
    for end, length in zip(demos.episode_ends[source.episodes], demos.lengths[source.episodes], strict=True):
        # The learned reward goes on paying after a termination, as the agent was taught.
        absorbed = (
            demos.terminated[end - 1] * max(time_limit - length, 0) * float(learned.net.absorbing_reward())
        )
        returns.append(pair(np.arange(end - length, end)).sum(1) + np.array([absorbed, 0]))
    return Paid(pair(source.rows), np.reshape(returns, (-1, 2)).T)


def correlations(sources: dict[str, Paid], notes: list[str]) -> dict[str, Any]:
    share = min(source.steps.shape[1] for source in sources.values())
    steps = np.concatenate([source.steps[:, :share] for source in sources.values()], axis=1)
    episodes = np.concatenate([source.episodes for source in sources.values()], axis=1)
    if np.ptp(steps[1]) == 0:
        notes.append("The true reward is the same on every step, so no correlation is defined.")
    return {
        **_by_step(steps),
        "sources": {name: _by_step(source.steps) for name, source in sources.items()},
        "return_spearman": spearman(*episodes),
        "episodes": episodes.shape[1],
    }


def _by_step(pair: np.ndarray) -> dict[str, Any]:
    return {"pearson": pearson(*pair), "spearman": spearman(*pair), "transitions": pair.shape[1]}

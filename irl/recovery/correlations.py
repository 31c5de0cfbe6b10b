"""Learned against true reward on held-out behaviour: by step, and by episode."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu, rankdata

from irl.demos.dataset import Demos
from irl.envs.knowledge import RewardFormula
from irl.recovery.behaviour import Behaviour, transitions
from irl.rewards.saved import RewardFunction


class Rewards(NamedTuple):
    steps: np.ndarray  # [2, N]: the learned reward, then the true one
    episodes: np.ndarray  # likewise
    success: np.ndarray  # of each episode: 1, 0, or NaN where nothing says


def rewards_on(
    source: Behaviour, learned: RewardFunction, true: RewardFormula | None, time_limit: int
) -> Rewards:
    """Without a function, or the actions that it takes, the truth is what was logged."""
    true = true if source.has_actions else None
    steps = _pair(source.demos, source.rows, learned, true)
    returns = episode_returns(source.demos, source.episodes, learned, true, time_limit)
    if source.demos.success is None:
        return Rewards(steps, returns, np.full(len(source.episodes), np.nan))
    return Rewards(steps, returns, source.demos.success[source.episodes])


def episode_returns(
    demos: Demos, episodes: np.ndarray, learned: RewardFunction, true: RewardFormula | None, time_limit: int
) -> np.ndarray:
    """[2, episodes]. The learned reward goes on after a termination, as the agent was taught."""
    returns = []
    for end, length in zip(demos.episode_ends[episodes], demos.lengths[episodes], strict=True):
        absorbed = demos.terminated[end - 1] * max(time_limit - length, 0)
        lived = _pair(demos, np.arange(end - length, end), learned, true).sum(1)
        last, _ = learned.batch(*transitions(demos, np.array([end - 1])), False)
        returns.append(lived + np.array([absorbed * float(learned.net.absorbing_reward(last.obs)), 0]))
    return np.reshape(returns, (-1, 2)).T


def correlations(sources: dict[str, Rewards], notes: list[str]) -> dict[str, Any]:
    share = min(source.steps.shape[1] for source in sources.values())
    steps = np.concatenate([source.steps[:, :share] for source in sources.values()], axis=1)
    episodes = np.concatenate([source.episodes for source in sources.values()], axis=1)
    if np.ptp(steps[1]) == 0:
        notes.append("The true reward is the same on every step, so no correlation is defined.")
    success = np.concatenate([source.success for source in sources.values()])
    return {
        **_by_success(episodes[0], success, notes),
        **_by_step(steps),
        "sources": {name: _by_step(source.steps) for name, source in sources.items()},
        "return_spearman": spearman(*episodes),
        "episodes": episodes.shape[1],
    }


def pearson(learned: np.ndarray, true: np.ndarray) -> float | None:
    """None where either side is constant, which leaves it undefined."""
    if len(true) < 2 or np.ptp(learned) == 0 or np.ptp(true) == 0:
        return None
    return float(np.corrcoef(learned, true)[0, 1])


def spearman(learned: np.ndarray, true: np.ndarray) -> float | None:
    return pearson(rankdata(learned), rankdata(true))


def _by_success(returns: np.ndarray, success: np.ndarray, notes: list[str]) -> dict[str, Any]:
    """How often a success has a higher learned return than a failure. A tie counts half."""
    succeeded, failed = returns[success == 1], returns[success == 0]
    share = None
    if len(succeeded) and len(failed):
        share = float(mannwhitneyu(succeeded, failed).statistic / (len(succeeded) * len(failed)))
    elif len(succeeded) or len(failed):
        outcome = "succeeded" if len(succeeded) else "failed"
        notes.append(f"Every episode {outcome}, so none shows whether the reward tells success from failure.")
    return {"success_ranking": share, "successes": len(succeeded), "failures": len(failed)}


def _by_step(pair: np.ndarray) -> dict[str, Any]:
    return {"pearson": pearson(*pair), "spearman": spearman(*pair), "transitions": pair.shape[1]}


def _pair(demos: Demos, rows: np.ndarray, learned: RewardFunction, true: RewardFormula | None) -> np.ndarray:
    taken = transitions(demos, rows)
    return np.stack([learned(*taken), true(*taken) if true else np.asarray(demos.rewards)[rows]])

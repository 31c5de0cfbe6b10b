"""Learned and true reward over two columns of the observation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from scipy.stats import binned_statistic_2d

from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.envs.finite import FiniteMDP
from irl.envs.knowledge import RewardFormula
from irl.errors import InputError
from irl.evaluation.reward_distances import Transitions
from irl.recovery.behaviour import Behaviour, transitions
from irl.recovery.correlations import Rewards
from irl.recovery.distances import reward_table
from irl.rewards.formula import row_count

BINS, BACKGROUNDS = 32, 24


class HeatMaps(NamedTuple):
    caption: str
    values: dict[str, np.ndarray]  # by reward, [y, x]
    extent: tuple[float, float, float, float] | None = None  # None for the cells of a grid
    columns: Sequence[int] = ()


def choose_columns(asked: Sequence[int] | None, seen_by_reward: Sequence[int], size: int) -> tuple[int, int]:
    if asked is None:
        first, second, *_ = *dict.fromkeys([*seen_by_reward, *range(size)]), 0
        return first, second
    if len(asked) != 2 or not all(column in range(size) for column in asked):
        raise InputError(f"columns must be two numbers from 0 to {size - 1}, not {list(asked)}.")
    return int(asked[0]), int(asked[1])


def over_states(rewards: dict[str, RewardFormula], mdp: FiniteMDP) -> HeatMaps:
    values = {
        name: (reward_table(reward, mdp) * mdp.transitions).sum(-1).mean(-1).reshape(mdp.shape)
        for name, reward in rewards.items()
    }
    return HeatMaps("Each state's reward, averaged over the actions.", values)


def where_visited(
    sources: dict[str, Behaviour], compared: dict[str, Rewards], spaces: Spaces, columns: tuple[int, int]
) -> HeatMaps:
    obs = np.concatenate(
        [spaces.encode_obs(transitions(source.demos, source.rows).obs) for source in sources.values()]
    )
    pairs = np.concatenate([compared[name].steps for name in sources], axis=1)
    places = obs[:, columns] + spaces.offset[list(columns)]  # in the env's units
    means, xs, ys, _ = binned_statistic_2d(*places.T, list(pairs), bins=BINS)
    caption = "The mean reward of the held-out transitions in each cell. Blank cells were not visited."
    return HeatMaps(
        caption, {"learned": means[0].T, "true": means[1].T}, (*xs[[0, -1]], *ys[[0, -1]]), columns
    )


def everywhere(
    rewards: dict[str, RewardFormula], coverage: Transitions, spaces: Spaces, visited: HeatMaps
) -> HeatMaps | None:
    """None unless the observation is one vector of floats, whose columns can be set freely."""
    box = spaces.observation
    if not (isinstance(box, Box) and len(box.shape) == 1 and box.dtype.kind == "f" and visited.extent):
        return None
    left, right, bottom, top = visited.extent
    grid = np.stack(np.meshgrid(np.linspace(left, right, BINS), np.linspace(bottom, top, BINS)), axis=-1)
    rows = np.linspace(0, row_count(coverage.action) - 1, BACKGROUNDS).astype(int).repeat(BINS**2)
    obs, next_obs, columns = coverage.obs[rows], coverage.next_obs[rows], list(visited.columns)
    shift = np.zeros(obs.shape)
    shift[:, columns] = np.tile(grid.reshape(-1, 2), (BACKGROUNDS, 1)) - obs[:, columns]
    obs, next_obs = ((state + shift).clip(box.low, box.high) for state in (obs, next_obs))
    values = {
        name: reward(obs, take(coverage.action, rows), next_obs).reshape(-1, BINS, BINS).mean(0)
        for name, reward in rewards.items()
    }
    caption = (
        f"The mean reward of {BACKGROUNDS} held-out transitions, moved to each cell. It includes states that "
        "were never visited, and maybe some that cannot occur."
    )
    return visited._replace(caption=caption, values=values)

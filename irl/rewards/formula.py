"""A reward that the user knows as a function of raw NumPy values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from irl.core.batch import REWARD, Batch
from irl.core.extras import import_named
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves, named_leaves
from irl.envs.knowledge import RewardFormula
from irl.errors import InputError

MAPPING = "from batches of obs, action and next_obs to a reward for each transition"


def named_formula(given: Callable[..., Any] | str, what: str) -> RewardFormula:
    function = import_named(given, what, MAPPING) if isinstance(given, str) else given
    if not callable(function):
        raise InputError(f"The {what} must be module:callable, or a function {MAPPING}, not {given!r}.")
    return function


def row_count(batch: Tree) -> int:
    return len(next(named_leaves(batch, ""))[1])


def checked_formula(function: RewardFormula, what: str, finite: bool = True) -> RewardFormula:
    def reward(obs: Tree, action: Tree, next_obs: Tree) -> np.ndarray:
        try:
            # Copies, since a function may well change its arguments.
            values = np.asarray(function(*map_leaves(np.array, (obs, action, next_obs))), float)
        except Exception as error:  # a user's function may raise anything
            raise InputError(f"The {what} failed: {error!r}. It must be a function {MAPPING}.") from error
        count = row_count(action)
        if values.shape not in ((count,), (count, 1)):
            raise InputError(
                f"The {what} gave the shape {values.shape} for {count} transitions. "
                f"It must be a function {MAPPING}."
            )
        if finite and not np.isfinite(values).all():
            raise InputError(f"The {what} gave values that are not finite.")
        return values.ravel()

    return reward


@dataclass(frozen=True)
class FormulaReward:
    """Rewards packed rows by a function. It may give NaN for an imagined state that it does not cover."""

    function: RewardFormula
    name: str  # as files remember it
    spaces: Spaces

    def __call__(self, rows: np.ndarray) -> None:
        spaces, batch = self.spaces, Batch.unpack(torch.from_numpy(rows), self.spaces)
        obs, next_obs = (
            spaces.decode_obs(o[:, -spaces.obs_size :].numpy()) for o in (batch.obs, batch.next_obs)
        )
        reward = checked_formula(self.function, "reward function", finite=False)
        with np.errstate(invalid="ignore"):
            rows[:, REWARD] = reward(obs, spaces.decode_action(batch.action.numpy()), next_obs)

"""What a goal-conditioned env would have said of another goal."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from irl.envs.factory import EnvFactory
from irl.errors import InputError


class EnvGoalRules:
    """Asks `compute_reward`, and `compute_terminated` where reaching a goal ends an episode.

    Neither gets the step's `info`, which replay does not keep.
    """

    def __init__(self, factory: EnvFactory, rewarded: bool) -> None:
        """Unless `rewarded`, the env's reward is not asked for, and is given as zero."""
        assert factory.spaces.goals
        achieved, desired = factory.spaces.goals
        self.shape, offset = achieved.space.shape or (), factory.spaces.offset[achieved.columns]
        self._offset = offset if offset.any() else 0
        if not isinstance(achieved.space, Box | MultiBinary) or self.shape != desired.space.shape:
            raise InputError(
                "replay.hindsight needs an achieved_goal and a desired_goal that are arrays of one shape."
            )
        with factory.make() as env:  # the two are plain functions, which need no running simulator
            goal = factory.spaces.encode_obs(env.reset(seed=0)[0])[achieved.columns]
            self._reward, self._terminated = (
                env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
                for name in ("compute_reward", "compute_terminated")
            )
        if rewarded and self._reward is None:
            raise InputError(
                f"replay.hindsight needs compute_reward(achieved, desired, info) of {factory.name}."
            )
        self._reward = self._reward if rewarded else None
        goals = np.stack([goal, goal])
        try:
            _, reached = self(goals, goals)
        except Exception as error:  # an env may raise anything
            raise InputError(
                f"{factory.name} cannot judge a goal without the step's info, as hindsight needs: {error!r}"
            ) from error
        if reached is not None and not reached.any():
            self._terminated = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        goals = [(goal + self._offset).reshape(-1, *self.shape) for goal in (achieved, desired)]
        rewards = np.zeros(len(achieved)) if self._reward is None else _for_each(self._reward, *goals)
        return rewards, None if self._terminated is None else _for_each(self._terminated, *goals)


def _for_each(function: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """In one call where the env takes batches, which not all of them do."""
    with suppress(Exception):  # a real fault shows again below
        if np.shape(together := function(achieved, desired, {})) == (len(achieved),):
            return np.asarray(together, np.float32)
    return np.array([function(*pair, {}) for pair in zip(achieved, desired, strict=True)], np.float32)

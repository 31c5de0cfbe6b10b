"""Options of a discrete action that may not be chosen."""

from collections.abc import Sequence

import numpy as np

from irl.core.actions import ActionCoding
from irl.core.parts import Part

MASK_KEY = "action_mask"  # as Gymnasium, PettingZoo and RLlib name it


class ActionMask:
    """An option is forbidden where the observation's `action_mask` is 0, or a device's demos never chose it.

    The mask has an entry for each option of each choice, in order. It may come in several parts, as with
    several agents.
    """

    def __init__(self, observed: Sequence[Part], coding: ActionCoding, obs_size: int) -> None:
        named = [part for part in observed if MASK_KEY in part.path and coding.choices.any()]
        width = sum(part.columns.stop - part.columns.start for part in named)
        self.misfits = bool(named) and width != coding.choices.sum()
        self.parts = [] if self.misfits else named
        self.unused = coding.choices & (coding.high < 0)
        # From the end, where the newest of several frames is.
        self.obs_columns = [column for part in self.parts for column in range(-obs_size, 0)[part.columns]]
        self.action_columns = np.flatnonzero(coding.choices) if self.parts else np.empty(0, int)

    def forbidden(self, obs: np.ndarray) -> np.ndarray:
        return self.illegal(obs) | self.unused

    def illegal(self, obs: np.ndarray) -> np.ndarray:
        """For each column of an action, given flat observations."""
        masked = np.zeros((*obs.shape[:-1], len(self.unused)), bool)
        masked[..., self.action_columns] = obs[..., self.obs_columns] == 0
        return masked

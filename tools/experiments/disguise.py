"""An arm as another maker might show it: in millimetres, in another order, and with columns of noise."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

# Meta-World shows a frame, the frame before it, and the goal. A frame has a hand, a gripper and two poses.
POSITIONS = [
    *(frame + first + axis for frame in (0, 18) for first in (0, 4, 11) for axis in range(3)),
    36,
    37,
    38,
]
COLUMNS, NOISE_COLUMNS = 39, 5


class Disguise:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.order = self.rng.permutation(COLUMNS + NOISE_COLUMNS)
        self.units = np.where(np.isin(np.arange(COLUMNS), POSITIONS), 1000, 1)

    def shown(self, obs: np.ndarray) -> np.ndarray:
        return np.r_[obs * self.units, self.rng.normal(size=NOISE_COLUMNS)][self.order]

    def plain(self, shown: np.ndarray) -> np.ndarray:
        return shown[self.order.argsort()][:COLUMNS] / self.units

    def arm(self, **settings: Any) -> gym.Env:
        space = Box(-np.inf, np.inf, self.order.shape, np.float64)
        return gym.wrappers.TransformObservation(gym.make("irl/MetaWorld-v0", **settings), self.shown, space)

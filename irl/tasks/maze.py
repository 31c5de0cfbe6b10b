"""A maze with a reward only at its far end."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

# It starts at S. The rows run from y = -1 to y = 1.
LAYOUT = np.array(
    [
        list(row)
        for row in (
            "S........",
            ".........",
            "#######..",
            ".........",
            ".........",
            "..#######",
            ".........",
            ".........",
            "........G",
        )
    ]
)
CELL = 2 / len(LAYOUT)
STRIDE = 0.1


class SparseMaze(gym.Env):
    """Observes its position in [-1, 1]², sets its velocity, and gains 1 on each step in the goal's cell."""

    observation_space = Box(-1, 1, (2,))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = (self.np_random.uniform(0, CELL, 2) - 1).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        for axis, speed in enumerate(
            np.asarray(action).clip(-1, 1)
        ):  # in turn, so that it slides along walls
            moved = self.position.copy()
            moved[axis] = min(max(moved[axis] + STRIDE * speed, -1), 1)
            if LAYOUT[cell_of(moved)] != "#":
                self.position = moved
        arrived = bool(LAYOUT[cell_of(self.position)] == "G")
        return self.position.copy(), float(arrived), False, False, {"is_success": arrived}


def cell_of(position: np.ndarray) -> tuple[Any, Any]:
    """The row and the column in `LAYOUT`, for one position or a batch."""
    column, row = np.minimum((position.T + 1) / CELL, len(LAYOUT) - 1).astype(int)
    return row, column

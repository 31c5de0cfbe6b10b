"""A maze with a reward only at its far end."""

from typing import Any

import numpy as np

from irl.tasks.base import PointTask, Step

# It starts at S. The rows run from y = -1 to y = 1.
ROWS = (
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
LAYOUT = np.array([list(row) for row in ROWS])
CELL = 2 / len(LAYOUT)


class SparseMaze(PointTask):
    """It gains 1 on each step in the goal's cell."""

    stride = 0.1

    def _begin(self) -> None:
        self.position = (self.np_random.uniform(0, CELL, 2) - 1).astype(np.float32)

    def step(self, action: np.ndarray) -> Step:
        # One axis at a time, so that it slides along walls.
        for axis, speed in enumerate(np.asarray(action).clip(-1, 1)):
            moved = self.position.copy()
            moved[axis] = min(max(moved[axis] + self.stride * speed, -1), 1)
            if LAYOUT[cell_of(moved)] != "#":
                self.position = moved
        arrived = bool(LAYOUT[cell_of(self.position)] == "G")
        return self._observe(), float(arrived), False, False, {"is_success": arrived}


def cell_of(position: np.ndarray) -> tuple[Any, Any]:
    """The row and the column in `LAYOUT`, for one position or a batch."""
    column, row = np.minimum((position.T + 1) / CELL, len(LAYOUT) - 1).astype(int)
    return row, column

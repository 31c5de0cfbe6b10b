"""Where an observed angle is cut. Adding whole turns to it changes its number, and not its meaning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

TURNS = (2 * math.pi, 360.0)


class Seam(NamedTuple):
    """The column, less any `reference` column, is kept within half a `turn` of the `centre`."""

    column: int
    turn: float
    reference: int | None
    centre: float

    def gauge(self, size: int) -> np.ndarray:
        """That difference, as weights on an observation's columns."""
        identity = np.eye(size)
        return identity[self.column] - (0 if self.reference is None else identity[self.reference])


def as_matrices(seams: Sequence[Seam], size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauges, phases and turns, of which `round(x @ gauges - phases)` counts each angle's spare turns."""
    gauges, turns = np.zeros((size, len(seams))), np.zeros((len(seams), size))
    for index, seam in enumerate(seams):
        gauges[:, index], turns[index, seam.column] = seam.gauge(size) / seam.turn, seam.turn
    return gauges, np.array([seam.centre / seam.turn for seam in seams]), turns


def recut(observations: np.ndarray, seams: Sequence[Seam]) -> np.ndarray:
    gauges, phases, turns = as_matrices(seams, observations.shape[-1])
    return observations - (observations @ gauges - phases).round() @ turns

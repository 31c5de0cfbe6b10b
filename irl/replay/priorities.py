"""Prioritized replay (Schaul et al., 2016): rows are drawn in proportion to a power of their last error."""

import math

import numpy as np

from irl.config.agents import ReplayConfig
from irl.core.protocols import State
from irl.replay.buffer import Replay

BLOCK = 64
ERROR_FLOOR = 1e-3  # so that no row is shut out for good


class Priorities:
    """A block of slots is drawn by its sum, and then a slot in it. Both are single NumPy calls."""

    def __init__(self, replay: Replay, config: ReplayConfig) -> None:
        self.replay, self.config = replay, config
        self._blocks = np.zeros((math.ceil(replay.capacity / BLOCK), BLOCK))
        self._slots, self._sums = self._blocks.ravel(), self._blocks.sum(1)
        self._known, self._highest = 0, 1.0

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """[batches, B] positions, and their importance weights, whose mean in each batch is 1."""
        replay = self.replay
        self._set(replay.newest(replay.added - self._known), self._highest)  # a new row is soon drawn
        self._known = replay.added

        totals = self._sums.cumsum()
        blocks = totals.searchsorted(totals[-1] * (1 - rng.random(shape)))
        within = self._blocks[blocks].cumsum(-1)
        slots = BLOCK * blocks + (within < within[..., -1:] * (1 - rng.random((*shape, 1)))).sum(-1)
        weights = self._slots[slots] ** -self.config.correction
        oldest = replay.added - len(replay)
        positions = oldest + (slots - oldest) % replay.capacity
        return positions, (weights / weights.mean(-1, keepdims=True)).astype(np.float32)

    def update(self, positions: np.ndarray, errors: np.ndarray) -> None:
        # An error that is not finite ends the run, once the loop reads the loss.
        priorities = (np.nan_to_num(errors).astype(float) + ERROR_FLOOR) ** self.config.priority
        self._highest = max(self._highest, float(priorities.max()))
        self._set(positions, priorities)

    def state(self) -> State:
        return {"slots": self._slots[: len(self.replay)], "known": self._known, "highest": self._highest}

    def restore(self, state: State) -> None:
        self._set(np.arange(len(state["slots"])), state["slots"])
        self._known, self._highest = state["known"], state["highest"]

    def _set(self, positions: np.ndarray, priorities: np.ndarray | float) -> None:
        slots = positions % self.replay.capacity
        self._slots[slots] = priorities
        touched = np.unique(slots // BLOCK)
        self._sums[touched] = self._blocks[touched].sum(1)  # anew, so that no rounding builds up

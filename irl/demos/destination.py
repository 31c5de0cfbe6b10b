"""Where the demos are going: what they all leave in the same place, having taken it from all over."""

import numpy as np
from msgspec import Struct

from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos

LEAST_EPISODES = 10  # fewer may end close together by chance
MOST_COLUMNS, SAMPLED_ROWS = 128, 2048
NARROW = 0.2  # the endings' deviation, as a share of that of all steps
LEAST_DEVIATION = 0.02  # in the same unit, since endings that agree exactly would make any miss infinite


class Place(Struct, frozen=True):
    """Of a column, less any `reference`, at the demos' endings."""

    column: int
    reference: int | None
    mean: float = 0.0
    deviation: float = 1.0

    def of(self, states: np.ndarray) -> np.ndarray:
        return states[..., self.column] - (0 if self.reference is None else states[..., self.reference])


def destination(demos: Demos, spaces: Spaces) -> list[Place]:
    """In the encoded columns. It is empty where the demos end anywhere.

    A column that ends in no fixed place may yet end at another, as an object does at a goal that moves.
    """
    if demos.episodes < LEAST_EPISODES or spaces.obs_size > MOST_COLUMNS:
        return []
    rows = demos.episode_ends - 1, np.linspace(0, demos.steps - 1, SAMPLED_ROWS).astype(int)
    ends, states = (spaces.encode_obs(take(demos.observations, own)).astype(float) for own in rows)
    columns = np.flatnonzero(spaces.measured).tolist()
    fixed = [place for column in columns if (place := _place(ends, states, column, None))]
    free = sorted(set(columns) - {place.column for place in fixed})
    pairs = (_place(ends, states, column, other) for column in free for other in free if column < other)
    return [*fixed, *filter(None, pairs)]


def _place(ends: np.ndarray, states: np.ndarray, column: int, reference: int | None) -> Place | None:
    last, every = map(Place(column, reference).of, (ends, states))
    if not last.std() < NARROW * every.std():
        return None
    return Place(column, reference, float(last.mean()), float(max(last.std(), LEAST_DEVIATION * every.std())))

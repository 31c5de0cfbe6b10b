"""Where the demos are going: what they all leave in the same place, having taken it from all over."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct

from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos

LEAST_EPISODES = 10  # fewer may end close together by chance
MOST_COLUMNS, SAMPLED_ROWS = 128, 2048
NARROW = 0.2  # the endings' deviation, as a share of that of all steps
LEAST_DEVIATION = 0.02  # in the same unit, since endings that agree exactly would make any miss infinite
FAR = 0.5  # in the same unit, from where the demos set out


class Place(Struct, frozen=True):
    """Of a column, less any `reference`, at the demos' endings."""

    column: int
    reference: int | None
    mean: float = 0.0
    deviation: float = 1.0

    def named(self, names: Sequence[str]) -> str:
        return names[self.column] + ("" if self.reference is None else f" - {names[self.reference]}")

    def of(self, states: np.ndarray) -> np.ndarray:
        return states[..., self.column] - (0 if self.reference is None else states[..., self.reference])


def destination(demos: Demos, spaces: Spaces) -> list[Place]:
    """In the encoded columns. It is empty where the demos end anywhere."""
    if demos.episodes < LEAST_EPISODES or spaces.obs_size > MOST_COLUMNS:
        return []
    firsts, spread = demos.episode_ends - demos.lengths, np.linspace(0, demos.steps - 1, SAMPLED_ROWS)
    rows = firsts, firsts + demos.lengths.min() // 2, demos.episode_ends - 1, spread.astype(int)
    starts, on_the_way, ends, states = (
        spaces.encode_obs(take(demos.observations, own)).astype(float) for own in rows
    )
    places = []
    for place in _narrow(ends, states, np.flatnonzero(spaces.measured).tolist()):
        last, unit = place.of(ends), place.of(states).std()
        # A speed ends as it began, so standing still would meet it. A clock gets there whatever is done.
        is_far = np.abs(place.of(starts) - last.mean()).mean() > FAR * unit
        if is_far and place.of(on_the_way).std() > LEAST_DEVIATION * unit:
            deviation = max(last.std(), LEAST_DEVIATION * unit)
            places.append(Place(place.column, place.reference, float(last.mean()), float(deviation)))
    return places


def _narrow(ends: np.ndarray, states: np.ndarray, columns: list[int]) -> Iterator[Place]:
    """A column that ends in no fixed place may yet end at another, as an object does at a goal that moves."""

    def is_narrow(place: Place) -> bool:
        return place.of(ends).std() < NARROW * place.of(states).std()

    fixed = [column for column in columns if is_narrow(Place(column, None))]
    yield from (Place(column, None) for column in fixed)
    varying = [column for column in columns if column not in fixed and np.ptp(states[:, column])]
    yield from filter(is_narrow, (Place(*pair) for pair in combinations(varying, 2)))

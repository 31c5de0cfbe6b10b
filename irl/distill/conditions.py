"""What the demos bring about: that a difference of tied columns, or a column, lies where they leave it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from irl.demos.relations import Relations
from irl.demos.ties import Group, usual_episodes
from irl.distill import terms
from irl.distill.material import Material
from irl.rewards.additive import Term

ENDING_SHARE = 0.1  # of an episode, in which the demos show where things are left
WAY_LEFT = 0.2  # a condition has come to hold when it is missed by no more than this share of its unit
CLEAR_CHANGE = 3.0  # the way to a lone column's condition is this many times its width
STILL_NEAR = 0.05  # of the way to the goal
CLEAR_WAY = 0.5  # in units, from which a move is more than a sway


class Condition(NamedTuple):
    term: Term
    low: float
    high: float
    way: float  # how far outside the demos are at most, in the mean over episodes
    unit: float  # in which a miss is measured: that way, or the deviation in all play if that is more
    onset: float  # the share of an episode after which it holds
    begins_far: bool = False

    @property
    def changes_clearly(self) -> bool:
        return self.way > CLEAR_CHANGE * (self.high - self.low)

    def miss(self, states: np.ndarray) -> np.ndarray:
        values = self.term.of(states)
        return np.abs(values - values.clip(self.low, self.high)) / self.unit


def _travel(paths: np.ndarray) -> np.ndarray:
    """How far each column moves in all."""
    return np.abs(np.diff(paths, axis=1)).sum((0, 1))


def held_at_goal(paths: np.ndarray, relations: Relations) -> np.ndarray:
    """A demo that drifts off its goal again is held where it last was about as near as it came."""
    travel, gaps = _travel(paths), []
    for group in relations.groups:
        movers = [column for column in group.units if travel[column]]
        for goal in (column for column in group.units if movers and not travel[column]):
            load = min(movers, key=lambda column: group.units[column] * travel[column])
            gap = np.abs(group.units[load] * paths[..., load] - group.units[goal] * paths[..., goal])
            if gap.min(1).mean() < CLEAR_WAY * gap[:, 0].mean():  # or it is no place to go to
                gaps.append(gap / gap.max())
    if not gaps:
        return paths
    distances, held = np.linalg.norm(gaps, axis=0), paths.copy()
    for episode, distance in zip(held, distances, strict=True):
        if distance[-1] > distance.min() + WAY_LEFT:
            last = np.flatnonzero(distance <= distance.min() + STILL_NEAR)[-1]
            episode[last:] = episode[last]
    return held


def find_conditions(
    relations: Relations, paths: np.ndarray, seen: np.ndarray, material: Material
) -> Iterator[Condition]:
    """`paths` is the demos, as [episodes, steps, columns], and `seen` the states of all play."""
    names, travel = material.names, _travel(paths)
    lingers = material.wanted_ends is None
    ending_steps = max(round(lingers * ENDING_SHARE * paths.shape[1]), 1)
    condition = partial(_condition, paths=paths, seen=seen, ending_steps=ending_steps)
    for group in relations.groups:
        links = [
            terms.difference(names, a, b, float(group.units[b] / group.units[a])) for a, b in group.pairs
        ]
        # Without a goal among its columns, a group may yet be taken to a fixed place.
        if not group.movable or travel[list(group.units)].all():
            links += [Term(names[column], column) for column in group.units]
        moving = [term for term in links if travel[term.columns].any()]
        yield from _needed([*map(condition, _shortest_tree(moving, paths, group.units))], group, travel)
    tied = {column for group in relations.groups for column in group.units}
    for column in np.flatnonzero((travel > 0) & (relations.weights > 0)).tolist():
        if column not in tied and not material.unread[column]:
            lone = condition(Term(names[column], column))
            # One that tells episodes apart on the way may yet be taken to the same place in all.
            if lone.changes_clearly and (lone.begins_far or column not in relations.idle):
                yield lone


def _needed(found: list[Condition], group: Group, travel: np.ndarray) -> Iterator[Condition]:
    """A fixed place counts only if the demos keep to it more narrowly than to any goal."""

    def width(own: Condition) -> float:
        return group.units[own.term.column] * (own.high - own.low)

    of_goals = [width(own) for own in found if not travel[own.term.columns].all()]
    for own in found:
        is_clear = own.changes_clearly or not group.movable
        if own.term.reference is not None or (is_clear and width(own) < min(of_goals, default=np.inf)):
            yield own


def _shortest_tree(links: Sequence[Term], paths: np.ndarray, units: dict[int, float]) -> Iterator[Term]:
    """Hand to goal follows from hand to object and object to goal, and travels as far as both together."""

    def travel(term: Term) -> float:
        return units[term.column] * float(np.abs(np.diff(term.of(paths))).sum())

    linked = DisjointSet([*units, None])  # None is the origin, to which a lone column is linked
    return (term for term in sorted(links, key=travel) if linked.merge(term.column, term.reference))


def _condition(term: Term, paths: np.ndarray, seen: np.ndarray, ending_steps: int) -> Condition:
    values = term.of(paths)
    values = values[usual_episodes(values[:, -ending_steps:].mean(1))]
    ending = values[:, -ending_steps:]
    low, high = float(ending.min()), float(ending.max())
    outside = np.abs(values - values.clip(low, high)).mean(0)
    way = float(outside.max())
    unit = max(way, float(term.of(seen).std()))
    unmet = np.flatnonzero(outside > WAY_LEFT * max(unit, high - low))
    onset = (unmet[-1] + 1) / len(outside) if len(unmet) else 0.0
    return Condition(term, low, high, way, unit, onset, begins_far=outside[0] >= CLEAR_WAY * unit)

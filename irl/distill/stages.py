"""Reads a task such as "reach it, grasp it, then bring it there" off the demos, as stages.

A condition is that a difference of tied columns, or a column, lies where the demos leave it. Conditions that
come to hold at about the same time form a stage. A stage pays only as far as those before it are met.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import torch
from msgspec.structs import replace
from scipy.cluster.hierarchy import DisjointSet

from irl.config import presets
from irl.demos.relations import Relations, aligned_rows, relations_in
from irl.demos.ties import usual_episodes
from irl.distill import terms
from irl.distill.fitting import ENDING_MARGIN, FALLING, RISING
from irl.distill.material import Material
from irl.distill.ranking import joined
from irl.rewards.additive import AdditiveReward, Stages, Term

MOST_STAGES = 4
ENDING_SHARE = 0.1  # of an episode, in which the demos show where things are left
LEAST_GAP = 0.04  # between two stages, as a share of an episode
WAY_LEFT = 0.2  # a condition has come to hold when it is missed by no more than this share of its unit
CLEAR_CHANGE = 3.0  # the way to a lone column's condition is this many times its width
LEAST_SIGHT = 10  # steps
GROWTH = 2.0  # of the pay from stage to stage. With equal pay, an agent stops at the first
STEEPNESS = 2.0  # a stage pays half when its conditions are missed by 1 / STEEPNESS units in all


class Condition(NamedTuple):
    term: Term
    low: float
    high: float
    way: float  # how far outside the demos are at most, in the mean over episodes
    unit: float  # in which a miss is measured: that way, or the deviation in all play if that is more
    onset: float  # the share of an episode after which it holds

    def miss(self, states: np.ndarray) -> np.ndarray:
        values = _values(self.term, states)
        return np.abs(values - values.clip(self.low, self.high)) / self.unit


def fit_stages(material: Material) -> AdditiveReward | None:
    """None unless the demos have relations, and meet their conditions one after another."""
    if material.config.relations == "none":
        return None
    demos, spaces = material.ranking.kinds["demos"], material.env.spaces
    rows = aligned_rows(np.array([len(episode.obs) for episode in demos]))
    steps = joined(demos)
    paths, following = (obs.double().numpy()[rows] for obs in (steps.obs, steps.next_obs))
    actions = steps.action.numpy()[rows] if steps.action.any() else None
    relations = relations_in(paths, following, actions, spaces, material.unread[: spaces.obs_size])
    if relations is None:
        return None
    if material.wanted_ends is not None:  # only the observation after the last step shows the goal
        paths = following
    seen = torch.cat([episode.obs for episodes in material.ranking.kinds.values() for episode in episodes])
    stages = in_stages(list(_conditions(relations, paths, seen.numpy(), material)))
    return _reward(_as_kept(stages, paths), paths, seen, material) if len(stages) > 1 else None


def in_stages(conditions: list[Condition]) -> list[list[Condition]]:
    """Cut at the longest waits. What holds from the start belongs to the first stage."""
    ordered = sorted(conditions, key=lambda condition: condition.onset)
    onsets = np.array([condition.onset for condition in ordered])
    waits = np.diff(onsets) * (onsets[:-1] > 0)
    cuts = sorted(
        int(index) + 1 for index in np.argsort(-waits)[: MOST_STAGES - 1] if waits[index] >= LEAST_GAP
    )
    return [ordered[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


def _as_kept(stages: list[list[Condition]], paths: np.ndarray) -> list[list[Condition]]:
    """Each range also takes in where its term is kept while later stages are done.

    A hand may back off once it has pushed a thing home, and its last place would then forbid the push.
    """

    def kept(own: Condition, later: list[Condition]) -> Condition:
        first = min(round(own.onset * paths.shape[1]), paths.shape[1] - 2)
        misses = sum(other.miss(paths[:, first:]) for other in later)
        progress = -np.diff(misses).clip(max=0).ravel()
        if not progress.any():
            return own
        values = _values(own.term, paths[:, first + 1 :]).ravel()
        order = values.argsort()
        low, high = np.interp([0.25, 0.75], progress[order].cumsum() / progress.sum(), values[order])
        return own._replace(low=min(own.low, float(low)), high=max(own.high, float(high)))

    following = ([*chain(*stages[number:])] for number in range(1, len(stages)))
    earlier = [[kept(own, later) for own in stage] for stage, later in zip(stages, following, strict=False)]
    return [*earlier, stages[-1]]


def _conditions(
    relations: Relations, paths: np.ndarray, seen: np.ndarray, material: Material
) -> Iterator[Condition]:
    names, travel = material.names, np.abs(np.diff(paths, axis=1)).sum((0, 1))
    lingers = material.wanted_ends is None
    condition = partial(
        _condition,
        paths=paths,
        seen=seen,
        ending_steps=max(round(lingers * ENDING_SHARE * paths.shape[1]), 1),
    )
    tied = {column for group in relations.groups for column in group.units}
    for group in relations.groups:
        links = [
            terms.difference(names, a, b, float(group.units[b] / group.units[a])) for a, b in group.pairs
        ]
        if not group.movable:
            links += [Term(names[column], column) for column in group.units]
        moving = [term for term in links if travel[term.columns].any()]
        for term in _shortest_tree(moving, paths, group.units):
            yield condition(term)
    for column in np.flatnonzero((travel > 0) & (relations.weights > 0)).tolist():
        if column not in tied and column not in relations.idle and not material.unread[column]:
            lone = condition(Term(names[column], column))
            if lone.way > CLEAR_CHANGE * (lone.high - lone.low):
                yield lone


def _shortest_tree(links: Sequence[Term], paths: np.ndarray, units: dict[int, float]) -> Iterator[Term]:
    """Hand to goal follows from hand to object and object to goal, and travels as far as both together."""

    def travel(term: Term) -> float:
        return units[term.column] * float(np.abs(np.diff(_values(term, paths))).sum())

    linked = DisjointSet([*units, None])  # None is the origin, to which a lone column is linked
    return (term for term in sorted(links, key=travel) if linked.merge(term.column, term.reference))


def _condition(term: Term, paths: np.ndarray, seen: np.ndarray, ending_steps: int) -> Condition:
    values = _values(term, paths)
    values = values[usual_episodes(values[:, -ending_steps:].mean(1))]
    ending = values[:, -ending_steps:]
    low, high = float(ending.min()), float(ending.max())
    outside = np.abs(values - values.clip(low, high)).mean(0)
    way = float(outside.max())
    unit = max(way, float(_values(term, seen).std()))
    unmet = np.flatnonzero(outside > WAY_LEFT * max(unit, high - low))
    onset = (unmet[-1] + 1) / len(outside) if len(unmet) else 0.0
    return Condition(term, low, high, way, unit, onset)


def _values(term: Term, states: np.ndarray) -> np.ndarray:
    if term.reference is None:
        return states[..., term.column]
    return states[..., term.column] - term.ratio * states[..., term.reference]


def _discount(stages: list[list[Condition]], material: Material) -> float:
    """It looks as far ahead as a stage takes. With a longer sight, a fresh agent learns more slowly."""
    rows = np.median([len(episode.obs) for episode in material.ranking.kinds["demos"]])
    steps = max(stages[-1][-1].onset * rows * material.config.subsample / len(stages), LEAST_SIGHT)
    return min(round(float(1 - 1 / steps), 3), presets.EXPERT["gamma"])


def _reward(
    stages: list[list[Condition]], paths: np.ndarray, seen: torch.Tensor, material: Material
) -> AdditiveReward:
    """From 0 to 1, so any termination costs. Where one is wanted, it is from -1 to 0, less a margin."""
    conditions = [condition for stage in stages for condition in stage]
    staged = [replace(own.term, stage=number) for number, stage in enumerate(stages, 1) for own in stage]
    spaces = material.env.spaces
    reward = AdditiveReward(
        spaces, "state", _discount(stages, material), staged, hinges=2, recut=material.recut
    )
    reward.normalizer.observe(seen)
    curves, pay = cast(Stages, reward.curves), GROWTH ** torch.arange(len(stages))
    curves.pay.copy_(pay[:, None] / pay.sum())
    curves.projection.copy_(terms.projection(reward))
    curves.sides.copy_(torch.tensor([RISING, FALLING]))
    for index, own in enumerate(conditions):
        origin, unit = reward.units(own.term)
        offset = float(_values(own.term, spaces.offset))
        curves.knots[index] = (torch.tensor([own.low, own.high]) + offset - origin) / unit
        curves.weights[index] = STEEPNESS * unit / own.unit
    variation = curves.by_term(reward.state(seen) @ curves.projection).std(0)
    for index, share in enumerate((variation / variation.sum()).tolist()):
        shown = _values(staged[index], paths + spaces.offset)
        reward.terms[index] = replace(
            staged[index], share=share, span=(float(shown.min()), float(shown.max()))
        )
    if (ends := material.wanted_ends) is not None:
        reward.terminations.enclose(reward.state(ends), share=1)
        curves.bias.fill_(-1 - ENDING_MARGIN)
    reward.terminations.worst_logit.fill_(float(curves.bias))
    return reward

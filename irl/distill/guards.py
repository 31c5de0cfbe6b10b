"""Small charges in the columns that the fit leaves out, which steer a fresh agent to the demos' way.

Speed alone ranks a cheetah on its back rightly, but does not tell a fresh one to stay on its feet. Nor does
it tell an ant which way to face, and one that sets off facing wrongly keeps a slow gait for good.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor

from irl.distill.bags import BAG_SIZE, Bags
from irl.distill.material import Material
from irl.rewards.additive import Term

# What all limits cost together where worse behaviour goes furthest, and all postures where it often stays.
COST = 0.2  # the task's terms span 1
DEAREST_POSTURE = 0.07  # a dearer one would keep a fresh agent from setting off
STEEPEST = 6  # at the furthest, a posture costs at most this many times as much
FAR = 1.0  # times the demos' range, by which some worse behaviour stays beyond a limit
SETTLED = 0.8  # the middle share of the demos' late states, which makes a posture
USUAL, APART = 0.25, 0.5  # this share of all behaviour stays so many deviations to one side of a posture


class Guard(NamedTuple):
    term: Term
    low: float
    high: float
    slope: float  # beyond them, for each of the column's units


def find_guards(spare: Sequence[Term], material: Material, bags: Bags, with_postures: bool) -> list[Guard]:
    """For some of the `spare` terms that are single columns."""
    terms = [replace(term, guard=True) for term in spare if term.reference is None]
    if material.wanted_ends is not None:
        return _limits(terms, material, bags, far=0)  # a wanted ending must be met in every column
    postures = _postures(terms, material, bags) if with_postures else []
    others = [term for term in terms if all(term != guard.term for guard in postures)]
    return postures + _limits(others, material, bags, FAR)


def _postures(terms: Sequence[Term], material: Material, bags: Bags) -> list[Guard]:
    """Where the demos settle, in columns in which worse behaviour often stays somewhere else."""
    low, high = material.destination.obs.quantile(torch.tensor([1 - SETTLED, 1 + SETTLED]) / 2, dim=0)
    below, above = _stays(bags).quantile(torch.tensor([USUAL, 1 - USUAL]), dim=0)
    gap = torch.maximum(low - below, above - high)
    apart = gap > APART * bags.obs.std(0)
    held = [term for term in terms if apart[term.column]]
    beyond = torch.maximum(gap, _furthest(bags.obs, low, high) / STEEPEST)
    return _sharing(min(COST, DEAREST_POSTURE * len(held)), held, low, high, beyond)


def _limits(terms: Sequence[Term], material: Material, bags: Bags, far: float) -> list[Guard]:
    """The demos' whole range, in columns in which some worse behaviour stays far beyond it."""
    kinds = material.ranking.kinds
    low, high = torch.cat([episode.obs for episode in kinds["demos"] + kinds["start"]]).aminmax(dim=0)
    exceeded = (high > low) & (_furthest(_stays(bags), low, high) > far * (high - low))
    limited = [term for term in terms if exceeded[term.column]]
    # A joint's speed swings far beyond its median, so a slope set by that would make a fresh agent timid.
    return _sharing(COST, limited, low, high, _furthest(bags.obs, low, high))


def _furthest(states: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.maximum(low - states, states - high).amax(0)


def _stays(bags: Bags) -> Tensor:
    """The median of each bag, which tells where an episode dwells from where it merely swings."""
    return bags.obs.unflatten(0, (-1, BAG_SIZE)).median(1).values


def _sharing(cost: float, terms: Sequence[Term], low: Tensor, high: Tensor, beyond: Tensor) -> list[Guard]:
    """Guards that together cost so much, where each column is so far `beyond` its range."""
    slope = cost / (len(terms) * beyond)
    return [Guard(term, *(float(own[term.column]) for own in (low, high, slope))) for term in terms]

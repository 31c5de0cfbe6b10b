import numpy as np
import pytest

from irl.envs.finite import FiniteMDP
from irl.evaluation import reward_distances as distances
from irl.tasks.gridworld import Gridworld

GAMMA = 0.99
MDP = FiniteMDP.of(Gridworld(np.zeros((3, 3))))


def on_source(*rows):
    return np.array(rows, float).reshape(9, 1, 1)


# The grids of the EPIC paper.
SPARSE = on_source([0, 0, 0], [0, 0, 0], [0, 0, 1])
POTENTIAL = -3 * on_source([4, 3, 2], [3, 2, 1], [2, 1, 0])
GRIDS = {
    "sparse": SPARSE,
    "center": on_source([0, 0, 0], [0, 1, 0], [0, 0, 0]),
    "penalty": -SPARSE,
    "dense": 4 * SPARSE - 1 + GAMMA * POTENTIAL.ravel() - POTENTIAL,
    "path": on_source([0, -1, -1], [0, 0, 0], [-1, -1, 4]),
    "cliff": on_source([0, -1, -1], [0, 0, 0], [-4, -4, 4]),
}
KNOWN = [
    ("sparse", "dense", 0, 0),
    ("sparse", "center", 0.75, 1.5390),
    ("sparse", "penalty", 1, 2),
    ("sparse", "path", 0.1602, 0.2585),
    ("sparse", "cliff", 0.3676, 0.8406),
    ("path", "cliff", 0.2672, 0.7058),
]


def expected(table):
    return (table * MDP.transitions).sum(-1)


def lookup(table):
    return lambda *transition: np.broadcast_to(table, MDP.transitions.shape)[transition]


@pytest.mark.parametrize(("first", "second", "epic", "starc"), KNOWN)
def test_exact_distances_are_the_known_ones(first, second, epic, starc):
    one, other = GRIDS[first], GRIDS[second]
    assert distances.exact_epic(one, other, MDP.transitions, GAMMA) == pytest.approx(epic, abs=1e-3)
    assert distances.starc(expected(one), expected(other), MDP.continuing, GAMMA) == pytest.approx(
        starc, abs=1e-3
    )


@pytest.mark.parametrize(("first", "second", "epic", "starc"), KNOWN)
def test_sampled_epic_comes_near_the_exact_one(first, second, epic, starc):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(9, size=2000), rng.integers(5, size=2000)
    sample = distances.Transitions(states, actions, MDP.transitions[states, actions].argmax(-1))
    terms = [
        distances.epic_terms(lookup(GRIDS[name]), sample, actions[:50], states[50:100], GAMMA)
        for name in (first, second)
    ]
    value, low, high = distances.sampled_distance(*terms, rng)
    assert value == pytest.approx(epic, abs=0.02) and low - 5e-3 <= epic <= high + 5e-3 and high - low < 0.05


def test_dard_is_its_definition_and_ignores_shaping():
    moved, moves = MDP.transitions.argmax(-1), np.arange(5)
    states, actions = np.indices((9, 5)).reshape(2, -1)
    sample = distances.Transitions(states, actions, moved[states, actions])
    branches = distances.Branches(moves, moved[states], moved[sample.next_obs])
    table = np.random.default_rng(0).normal(size=(9, 5, 9))
    by_definition = [
        table[s, a, t]
        + np.mean([GAMMA * table[t, b, moved[t, b]] - table[s, b, moved[s, b]] for b in moves])
        - GAMMA * np.mean([table[moved[s, b], c, moved[t, c]] for b in moves for c in moves])
        for s, a, t in zip(*sample, strict=True)
    ]
    for reward in (table, table + GAMMA * POTENTIAL.ravel() - POTENTIAL):
        np.testing.assert_allclose(
            distances.dard_terms(lookup(reward), sample, branches, GAMMA).mean(1), by_definition
        )


def test_a_reward_that_is_only_shaping_has_no_distance():
    shaping = 2 + GAMMA * POTENTIAL.ravel() - POTENTIAL
    assert distances.exact_epic(SPARSE, shaping, MDP.transitions, GAMMA) is None
    assert distances.starc(expected(SPARSE), expected(shaping), MDP.continuing, GAMMA) is None

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irl.distill.bradley_terry import fit_weights, most_informative


def fit_to_gaps(gaps, wins, counts, penalty):
    """Each pair's second item is the same one."""
    common = np.arange(gaps.shape[1])
    pairs = np.column_stack([np.arange(len(gaps)), np.full(len(gaps), len(gaps))])
    return fit_weights(np.vstack([gaps + common, common]), pairs, wins, counts, penalty)


@pytest.mark.parametrize(("wins", "expected"), [(1 / (1 + math.exp(-1)) + 0.15, 0.5), (0.55, 0), (0.1, 0)])
def test_one_weight_has_its_closed_form(wins, expected):
    """The slope of the loss is 10 * 2 * (sigmoid(2 w) - wins) + 2 * (1 + w), which is zero at the best w."""
    found = fit_to_gaps(np.array([[2.0]]), np.array([wins]), np.array([10.0]), penalty=2)
    assert found == pytest.approx([expected], abs=1e-4)


@given(st.integers(0, 1000))
def test_no_nearby_weights_are_more_likely(seed):
    rng = np.random.default_rng(seed)
    gaps, wins, counts = rng.normal(0.3, 1, (30, 4)), rng.choice([0, 0.5, 1, 1], 30), rng.uniform(1, 3, 30)

    def cost(weights):
        chance = 1 / (1 + np.exp(-gaps @ weights))
        likelihood = counts @ (wins * np.log(chance) + (1 - wins) * np.log(1 - chance))
        return 1.5 * weights.sum() + 0.75 * (weights**2).sum() - likelihood

    found = fit_to_gaps(gaps, wins, counts, penalty=1.5)
    assert found.min() >= 0
    assert cost(found) <= min(map(cost, (found + rng.normal(0, 0.02, (50, 4))).clip(0))) + 1e-6


@given(st.integers(0, 1000))
def test_each_question_adds_most_to_the_determinant_of_the_information(seed):
    rng = np.random.default_rng(seed)
    gaps, logits = rng.normal(size=(12, 3)), rng.normal(size=12)
    answers = [np.outer(gap, gap) / (2 + 2 * np.cosh(logit)) for gap, logit in zip(gaps, logits, strict=True)]
    known, left = np.eye(3), set(range(12))
    for chosen in most_informative(gaps, logits, np.arange(24).reshape(12, 2), count=5):
        assert chosen == max(left, key=lambda row: np.linalg.det(known + answers[row]))
        known += answers[chosen]
        left.remove(chosen)


def test_a_clip_that_has_been_shown_gives_way_to_new_ones():
    pairs = np.array([[0, 1], [0, 2], [3, 4]])
    assert most_informative(np.diag([3.0, 2.0, 1.5]), np.zeros(3), pairs, count=9) == [0, 2, 1]

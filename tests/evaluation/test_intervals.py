import numpy as np
import pytest
from scipy import stats

from irl.evaluation.intervals import Sample, wilson
from irl.evaluation.statistics import interquartile_mean, probability_of_improvement


def coverage(draw, truth, trials=400):
    rng = np.random.default_rng(0)
    return np.mean([low <= truth <= high for _, low, high in (draw(rng) for _ in range(trials))])


@pytest.mark.parametrize(("wins", "count"), [(0, 10), (7, 10), (10, 10), (51, 100)])
def test_wilsons_interval_is_scipys(wins, count):
    expected = stats.binomtest(wins, count).proportion_ci(method="wilson")
    assert wilson(wins / count, count)[1:] == pytest.approx(expected)


def test_symmetric_values_get_students_interval_and_one_value_gets_none():
    values = [1, 2, 4, 6, 7]
    assert Sample.of(values).estimate()[1:] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert Sample.of([3]).estimate() == (3, None, None)


def test_lopsided_returns_are_still_covered():
    assert coverage(lambda rng: Sample.of(-rng.exponential(1, 30)).estimate(), -1) > 0.93


@pytest.mark.parametrize("paired", [True, False])
def test_a_difference_of_success_rates_is_covered(paired):
    def draw(rng):
        ease = rng.random(30)
        first, second = (Sample.of(ease + rng.normal(0, 0.05, 30) < rate, binary=True) for rate in (0.7, 0.5))
        return first.minus(second if paired else Sample(second.mean, None, 30, binary=True))

    assert coverage(draw, 0.2) > 0.92


def test_pairing_takes_out_what_the_start_decides():
    starts = np.random.default_rng(0).normal(0, 100, 30)
    assert Sample.of(starts + 1).minus(Sample.of(starts[:20])) == pytest.approx((1, 1, 1))


def test_a_few_runs_claim_little():
    one, three = np.array([9.0]), np.array([1.0, 2, 3])
    assert probability_of_improvement([one], [three]) == (1, None, None)
    assert interquartile_mean([one, three]).low is None
    assert probability_of_improvement([three + 5], [three]).low < 0.5
    assert coverage(lambda rng: interquartile_mean([rng.normal(size=3)]), 0, trials=100) > 0.88

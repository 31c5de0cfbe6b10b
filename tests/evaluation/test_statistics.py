import numpy as np
import pytest
from scipy import stats

from irl.evaluation.statistics import interquartile_mean, probability_of_improvement
from irl.recovery.correlations import pearson, spearman

RNG = np.random.default_rng(0)
FIRST = [RNG.normal(0.8, 0.2, 10), RNG.normal(0.4, 0.3, 7), RNG.normal(1.0, 0.1, 12)]
SECOND = [RNG.normal(0.7, 0.2, 8), RNG.normal(0.5, 0.3, 9), RNG.normal(0.9, 0.1, 10)]


def scipy_interval(samples, statistic):
    """SciPy resamples each unpaired sample on its own, which is stratification."""
    result = stats.bootstrap(samples, statistic, method="percentile", n_resamples=20_000, random_state=1)
    return pytest.approx(tuple(result.confidence_interval), abs=0.01)


def test_iqm_by_hand():
    assert interquartile_mean([np.array([-50, 1, 2, 3.0]), np.array([0, 4, 5, 90.0])]).value == 2.5


def test_iqm_interval_matches_scipy():
    def iqm(*tasks, axis):
        runs = np.sort(np.concatenate(tasks, axis), axis)
        return runs[..., 7:-7].mean(axis)

    assert interquartile_mean(FIRST)[1:] == scipy_interval(FIRST, iqm)


def test_probability_of_improvement_and_its_interval_match_scipy():
    def mann_whitney(*samples, axis):
        wins = [
            stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic
            / (x.shape[axis] * y.shape[axis])
            for x, y in zip(samples[:3], samples[3:], strict=True)
        ]
        return np.mean(wins, axis=0)

    estimate = probability_of_improvement(FIRST, SECOND)
    assert estimate.value == pytest.approx(mann_whitney(*FIRST, *SECOND, axis=-1))
    assert estimate[1:] == scipy_interval(FIRST + SECOND, mann_whitney)
    assert probability_of_improvement([np.ones(3)], [np.ones(2)]).value == 0.5


def test_single_runs_have_no_interval():
    assert interquartile_mean([np.array([1.0]), np.array([3.0])]) == (2, None, None)


def test_correlations_match_scipy_and_are_null_for_a_constant():
    x, y = FIRST[0].round(1), SECOND[2]
    assert pearson(x, y) == pytest.approx(stats.pearsonr(x, y).statistic)
    assert spearman(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)
    assert pearson(x, np.ones(10)) is None and spearman(x, np.ones(10)) is None

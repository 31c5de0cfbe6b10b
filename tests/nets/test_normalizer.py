import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from irl.core.spaces import Spaces
from irl.nets.normalizer import Normalizer


@given(st.lists(st.integers(2, 30), min_size=1, max_size=6))
def test_statistics_do_not_depend_on_how_rows_arrive(sizes):
    rows = np.random.default_rng(0).normal([5, -100], [0.1, 30], (sum(sizes), 2))
    normalizer = Normalizer(2)
    for chunk in torch.tensor(rows, dtype=torch.float32).split(sizes):
        normalizer.observe(chunk)
    np.testing.assert_allclose(normalizer.mean, rows.mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.scale, rows.std(0), rtol=1e-3)


def test_a_constant_column_is_centred_and_not_blown_up():
    normalizer = Normalizer(1)
    normalizer.observe(torch.full((10, 1), 7.0))
    assert normalizer(torch.tensor([7.5])).item() == 0.5


def test_a_sparse_column_stays_small_and_the_others_are_standardised():
    rng = np.random.default_rng(0)
    spaces = Spaces(Tuple([Box(-np.inf, np.inf, (3,)), Discrete(9)]), Box(-1, 1, (1,)))
    contact = (np.arange(400) % 50 == 0) * rng.uniform(100, 200, 400)
    measured = np.stack([rng.normal(5, 2, 400), contact, np.full(400, 7)], axis=1)
    rows = torch.from_numpy(spaces.encode_obs((measured, rng.integers(9, size=400))))
    normalizer = Normalizer(12)
    normalizer.fit([rows], spaces)
    scaled = normalizer(rows)
    np.testing.assert_allclose(scaled.std(0, correction=0)[[0, *range(3, 12)]], 1, rtol=1e-4)
    np.testing.assert_allclose(scaled[:, 1].max(), 1 / 3, rtol=1e-4)
    assert normalizer.scale[2] == 1
    normalizer.observe(rows[:4])
    assert normalizer(rows)[:, 1].max() < 0.35


def test_a_column_that_settles_at_a_set_point_is_standardised():
    level = torch.linspace(0, 3, 100).clamp(max=0.6)[:, None]
    normalizer = Normalizer(1)
    normalizer.fit([level], Spaces(Box(0, 1, (1,)), Box(-1, 1, (1,))))
    np.testing.assert_allclose(normalizer(level).std(correction=0), 1, rtol=1e-4)

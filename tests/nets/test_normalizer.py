import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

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

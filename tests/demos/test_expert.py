import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irl import Demos
from irl.demos.check.shapes import fit_to_env
from irl.demos.expert import expert_data, subsampled_rows
from tests.support.runs import box_spaces


def numbered(lengths, flag="terminated"):
    rows = np.arange(sum(lengths), dtype=float)[:, None]
    ends = np.isin(rows + 1, np.cumsum(lengths))
    return Demos.from_arrays(rows, actions=0 * rows, rewards=rows, next_observations=rows + 1, **{flag: ends})


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 8), st.integers(0, 99), st.data())
def test_the_first_episodes_keep_every_kth_row_from_an_offset(lengths, every, seed, data):
    count = data.draw(st.integers(1, len(lengths)))
    rows = subsampled_rows(numbered(lengths).first(count), every, seed)
    assert (rows < sum(lengths[:count])).all()
    for end, length in zip(np.cumsum(lengths[:count]), lengths, strict=False):
        steps = [row - (end - length) for row in rows if end - length <= row < end]
        assert any(steps == list(range(offset, length, every)) for offset in range(every))


def test_offsets_follow_the_seed():
    draws = [subsampled_rows(numbered([100] * 4), 20, seed).tolist() for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize("every", [1, 4, 20])
def test_absorbing_rows_survive_subsampling_with_their_share(every):
    assert expert_data(numbered([40, 60]), box_spaces(1, 1), every, seed=0).end_rate == pytest.approx(2 / 100)


def test_time_outs_never_absorb_even_when_marked_terminal():
    assert expert_data(numbered([40, 40], "truncated"), box_spaces(1, 1), 1, seed=0).end_rate == 0
    demos, warnings = fit_to_env(numbered([40, 12, 40]), box_spaces(1, 1), 40, "the env")
    assert np.flatnonzero(demos.terminated).tolist() == [51] and demos.truncated.sum() == 2
    assert len(warnings) == 1 and "2 episodes are marked terminal at the time limit" in warnings[0]


def test_the_ends_cover_every_step_from_which_a_held_action_can_terminate():
    data = expert_data(numbered([2, 6]), box_spaces(1, 1), 5, seed=0, action_repeat=3)
    assert data.ends.squeeze(-1).tolist() == [[1, 0, 0], [7, 6, 5]] and data.end_share == 1

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from irl.core.batch import Batch, pixel_columns
from irl.core.table import Table
from irl.replay.buffer import Replay
from tests.support import oracle
from tests.support.runs import box_spaces, empty_replay


@given(st.integers(1, 20), st.lists(st.integers(1, 25), min_size=1, max_size=8), st.integers(1, 30))
def test_replay_is_a_list_that_forgets_its_oldest_rows(capacity, chunks, asked):
    replay, added = empty_replay(capacity, 1), []
    for size in chunks:
        rows = list(range(len(added), len(added) + size))
        replay.add(np.array(rows, np.float32)[:, None])
        added += rows
        # A restored replay carries on as the saved one would.
        state, replay = replay.state(), empty_replay(capacity, 1)
        replay.restore(state)
    kept = added[-capacity:]
    assert len(replay) == len(kept)
    assert replay.latest(asked).flatten().tolist() == kept[-asked:]
    assert set(replay.sample(1000, np.random.default_rng(0)).flatten().tolist()) == set(kept)
    assert set(replay.sample(1000, np.random.default_rng(0), asked).flatten().tolist()) == set(kept[-asked:])


@given(
    st.integers(1, 3), st.integers(4, 30), st.integers(1, 15), st.integers(1, 5), st.sampled_from([1, 2.5])
)
def test_a_window_follows_one_env_and_is_cut_at_its_newest_row(n_envs, capacity, rounds, steps, recency):
    replay, added = empty_replay(capacity, 2, n_envs), n_envs * rounds
    for row in range(added):
        replay.add(np.array([[row, 0]]))
    windows = torch.tensor(replay.windows(replay.draw((2, 300), np.random.default_rng(0), recency), steps))
    assert set(windows[:, 0, :, 0].flatten().tolist()) == set(range(added)[-capacity:])
    for window in windows.transpose(1, 2).flatten(0, 1).tolist():
        expected = [[row, row + n_envs >= added] for row in range(int(window[0][0]), added, n_envs)][:steps]
        assert window[: len(expected)] == expected
    assert not replay.latest(capacity)[:, 1].any(), "the stored rows are left as they were"


def test_recency_draws_half_of_the_rows_from_the_newest_quarter_at_two():
    replay = Replay.holding(Table.holding(np.zeros((1000, 2))))
    assert 0.49 < (replay.draw(20_000, np.random.default_rng(0), recency=2) >= 750).mean() < 0.51


@given(st.lists(st.booleans(), max_size=9), st.integers(1, 9))
def test_a_table_keeps_pixels_as_bytes_and_gives_back_what_it_took(marks, length):
    rng, pixels = np.random.default_rng(0), np.array([*marks, False])
    shape = length, len(pixels)
    rows = np.where(pixels, rng.integers(256, size=shape), rng.normal(size=shape)).astype(np.float32)
    state, table, index = (
        Table.holding(rows, pixels).state(),
        Table(length, pixels),
        rng.integers(length, size=(2, 3)),
    )
    table.restore(state)
    assert np.array_equal(table[index], rows[index])
    assert sum(array.nbytes for array in state.values()) == Table.size_in_bytes(length, pixels)


@given(st.integers(1, 6), st.integers(1, 6), st.lists(st.integers(1, 4), min_size=1, max_size=2))
def test_packing_loses_nothing(obs_size, action_size, shape):
    batch = oracle.random_batch(np.random.default_rng(0), tuple(shape), obs_size, action_size)
    rows = batch.pack()
    spaces = box_spaces(obs_size, action_size)
    assert rows.shape[-1] == len(pixel_columns(spaces, frames=1))
    assert all(map(torch.equal, Batch.unpack(rows, spaces), batch))

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from irl.core.batch import Batch
from irl.replay.buffer import Replay
from tests.support import oracle


@given(st.integers(1, 20), st.lists(st.integers(1, 25), min_size=1, max_size=8), st.integers(1, 30))
def test_replay_is_a_list_that_forgets_its_oldest_rows(capacity, chunks, asked):
    replay, added = Replay(capacity, 1), []
    for size in chunks:
        rows = list(range(len(added), len(added) + size))
        replay.add(np.array(rows, np.float32)[:, None])
        added += rows
        # A restored replay carries on as the saved one would.
        state, replay = replay.state(), Replay(capacity, 1)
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
    replay, added = Replay(capacity, 2), n_envs * rounds
    for row in range(added):
        replay.add(np.array([[row, 0]]))
    windows = replay.sample_windows((2, 300), np.random.default_rng(0), recency, steps, n_envs)
    assert set(windows[:, 0, :, 0].flatten().tolist()) == set(range(added)[-capacity:])
    for window in windows.transpose(1, 2).flatten(0, 1).tolist():
        expected = [[row, row + n_envs >= added] for row in range(int(window[0][0]), added, n_envs)][:steps]
        assert window[: len(expected)] == expected
    assert not replay.latest(capacity)[:, 1].any(), "the stored rows are left as they were"


def test_recency_draws_half_of_the_rows_from_the_newest_quarter_at_two():
    replay = Replay.holding(torch.arange(1000.0)[:, None].repeat(1, 2))
    drawn = replay.sample_windows((1, 20_000), np.random.default_rng(0), recency=2, steps=1, n_envs=1)[..., 0]
    assert 0.49 < (drawn >= 750).float().mean() < 0.51


@given(st.integers(1, 6), st.integers(1, 6), st.lists(st.integers(1, 4), min_size=1, max_size=2))
def test_packing_loses_nothing(obs_size, action_size, shape):
    batch = oracle.random_batch(np.random.default_rng(0), tuple(shape), obs_size, action_size)
    rows = batch.pack()
    assert rows.shape[-1] == Batch.row_size(obs_size, action_size)
    assert all(map(torch.equal, Batch.unpack(rows, obs_size), batch))

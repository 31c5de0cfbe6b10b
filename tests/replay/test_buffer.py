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


@given(st.integers(1, 6), st.integers(1, 6), st.lists(st.integers(1, 4), min_size=1, max_size=2))
def test_packing_loses_nothing(obs_size, action_size, shape):
    batch = oracle.random_batch(np.random.default_rng(0), tuple(shape), obs_size, action_size)
    rows = batch.pack()
    assert rows.shape[-1] == Batch.row_size(obs_size, action_size)
    assert all(map(torch.equal, Batch.unpack(rows, obs_size), batch))

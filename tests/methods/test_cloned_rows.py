"""Cloning learns from every row that has an action, and all else from real transitions only."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import irl
from irl.demos.inferring import inferred_spaces
from irl.demos.transitions import NO_OUTCOME, Layout, Transitions
from irl.runs.setup import set_up_imitation
from irl.runs.target import Target
from tests.support.runs import tiny


def countdowns(episodes=4, steps=6):
    """The last step of each has the only other action."""
    left = np.tile(np.arange(steps)[::-1], episodes).astype(float)
    return irl.Demos.from_arrays(
        left[:, None], actions=np.int64(left > 0), rewards=np.ones(len(left)), truncated=left == 0
    )


@pytest.mark.parametrize("method", ["bc", "marwil", "iql"])
def test_the_action_that_ends_each_episode_is_learned(method, tmp_path):
    run = irl.train(countdowns(), method=method, steps=250, compile="never", out=tmp_path)
    assert irl.load_policy(run).predict(np.float32([[0], [1], [2]]), deterministic=True)[0].tolist() == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("method", ["marwil", "iql"])
def test_a_step_with_no_outcome_teaches_the_values_nothing(method):
    trainer = set_up_imitation(countdowns(), None, tiny(method=method)).build()
    algorithm, rows = trainer.modules[method], trainer.context.cloned.latest(24)
    lone = trainer.context.unpack(rows[rows[:, 0] == 0])
    assert lone.terminated.tolist() == [NO_OUTCOME] * 4 and algorithm.value_loss(lone)[0] == 0
    assert method != "iql" or algorithm.critic_loss(lone) == 0


@pytest.mark.parametrize("most_packed_bytes", [0, 2**20])
def test_online_only_cloning_draws_the_last_steps_also_after_a_resume(most_packed_bytes, monkeypatch):
    monkeypatch.setattr("irl.demos.expert.MOST_PACKED_BYTES", most_packed_bytes)
    whole = irl.record("Pendulum-v1", episodes=2)
    demos = irl.Demos.from_arrays(whole.observations, actions=whole.actions, truncated=whole.truncated)
    setup = set_up_imitation(demos, "Pendulum-v1", tiny())
    setup = setup._replace(target=Target.restored(setup.target.state(), setup.env.spaces, frames=1))
    trainer = setup.build()
    regularizer = next(learner for learner in trainer.learners if learner.name == "anchor")

    def drawn(rows):
        return {row.tobytes() for row in rows[:, :3].numpy()}

    cloned = drawn(torch.cat(list(regularizer.samples(10_000 // regularizer.batch_size))))
    assert cloned - drawn(trainer.context.sample_demos(10_000)) == drawn(
        torch.tensor(whole.observations[199::200])
    )


def test_pairs_with_no_next_observations_serve_cloning_alone():
    pairs = replace(countdowns(), has_successor=np.zeros(24, bool))
    assert len(set_up_imitation(pairs, None, tiny(method="bc")).build().context.cloned) == 24
    with pytest.raises(irl.InputError, match="--method bc needs none"):
        set_up_imitation(pairs, None, tiny(method="iql"))


def test_no_frame_chunk_or_return_reaches_across_a_gap():
    steps = np.arange(8.0)[:, None]
    demos = irl.Demos.from_arrays(steps, actions=steps + 0.5, rewards=np.ones(8), next_observations=steps + 1)
    demos = replace(demos, has_successor=np.arange(8) != 3)
    spaces = inferred_spaces(demos, "continuous")
    rows = Transitions(demos, spaces, Layout(frames=2, chunk=3, gamma=1.0, n_steps=5), np.array([2, 4]))[
        np.arange(2)
    ]
    assert rows[:, :2].tolist() == [[1, 2], [4, 4]]
    assert spaces.decode_action(rows[0, 2:5, None]).ravel() == pytest.approx([2.5, 3.5, 3.5])
    assert rows[:, -3].tolist() == [1, 4]


@pytest.mark.parametrize("episodes", [1, 3, 20])
def test_with_few_episodes_only_inner_stretches_of_each_are_held_out(episodes):
    trainer = set_up_imitation(countdowns(episodes, 100), None, tiny(method="bc")).build()
    held = trainer.context.expert_data.cloned.held_out(10_000)
    drawn = trainer.context.cloned.draw(40_000, np.random.default_rng(0))
    assert np.array_equal(np.setdiff1d(np.arange(100 * episodes), drawn), held)
    assert 8 * episodes <= len(held) <= 10 * episodes and np.bincount(held // 100).max() < 25
    assert not np.isin(held % 100, [0, 99]).any()

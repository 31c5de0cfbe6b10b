import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.config.agents import ReplayConfig
from irl.config.default import SACConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.envs.factory import EnvFactory
from irl.envs.goals import EnvGoalRules
from irl.methods.sqil import demo_reward
from irl.replay.buffer import Replay
from irl.replay.hindsight import Hindsight
from irl.replay.priorities import ERROR_FLOOR, Priorities
from irl.replay.sampler import Sampler
from irl.replay.shifts import shifted
from irl.tasks.reach import GoalReach
from tests.support.runs import box_spaces, empty_replay

LINE = Box(-np.inf, np.inf, (1,))
GOALS = Spaces(Dict(achieved_goal=LINE, desired_goal=LINE), Box(-1, 1, (1,)))


@given(st.integers(1, 150), st.integers(1, 300), st.floats(0.1, 1), st.floats(0, 1))
def test_rows_are_drawn_by_priority_and_weighted_against_it(capacity, added, power, correction):
    rng, replay = np.random.default_rng(0), empty_replay(capacity, 1)
    priorities = Priorities(replay, ReplayConfig(priority=power, correction=correction))
    for row in range(added):
        replay.add(np.array([[row]]))
    kept = replay.newest(capacity)
    assert set(priorities.draw((1, 4000), rng)[0].ravel()) == set(kept)
    errors = rng.exponential(size=len(kept))
    priorities.update(kept, errors)
    state, priorities = priorities.state(), Priorities(replay, priorities.config)
    priorities.restore(state)

    drawn, weights = priorities.draw((1, 10_000), rng)
    chances = (errors + ERROR_FLOOR) ** power / ((errors + ERROR_FLOOR) ** power).sum()
    assert (
        np.abs(
            np.bincount(drawn[0] - kept[0], minlength=len(kept)).cumsum() / 10_000 - chances.cumsum()
        ).max()
        < 0.025
    )
    expected = chances[drawn - kept[0]] ** -correction
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=1e-4)


def test_a_new_row_has_the_highest_priority_so_far():
    rng, replay = np.random.default_rng(0), empty_replay(8, 1)
    priorities = Priorities(replay, ReplayConfig(priority=1))
    replay.add(np.zeros((2, 1)))
    priorities.draw((1, 1), rng)
    priorities.update(np.arange(2), np.array([0, 9.0]))
    replay.add(np.zeros((1, 1)))
    np.testing.assert_allclose(
        np.bincount(priorities.draw((1, 4000), rng)[0][0]) / 4000, [0, 0.5, 0.5], atol=0.03
    )


@given(
    st.integers(1, 3), st.integers(6, 40), st.lists(st.booleans(), min_size=3, max_size=45), st.integers(1, 2)
)
def test_a_hindsight_goal_was_reached_later_in_the_same_episode(n_envs, capacity, ends, frames):
    """Each row reaches its own position, so a goal tells which row it came from."""
    rng, replay, ends = (
        np.random.default_rng(0),
        empty_replay(capacity, 4 * frames + 4, n_envs),
        ends[: len(ends) // n_envs * n_envs],
    )
    hindsight = Hindsight(
        replay, GOALS, 1, lambda got, goal: (-np.abs(got - goal)[:, 0], (got == goal)[:, 0])
    )
    for position, ended in enumerate(ends):
        replay.add(np.array([[*[0, -1] * frames, 0, *[position, -1] * frames, 7, ended, 0]]))
        if position % (2 * n_envs) == n_envs - 1:  # it keeps up as rows arrive
            hindsight.relabel(replay.windows(np.array([position]), 1), np.array([position]), rng)

    starts = np.tile(replay.newest(capacity), (200, 1))
    windows = replay.windows(starts, 2)
    hindsight.relabel(windows, starts, rng)
    batch = Batch.unpack(torch.from_numpy(windows), GOALS)
    goals = torch.cat([batch.obs, batch.next_obs], -1)[..., 1::2]
    assert (goals == goals[:, :1, :, :1]).all()
    for start, drawn in zip(starts[0], goals[:, 0, :, 0].T, strict=True):
        later = range(start, len(ends), n_envs)
        last = next((position for position in later if ends[position]), later[-1])
        allowed = set(range(start, last + 1, n_envs))
        assert set(drawn.tolist()) <= allowed and len(drawn.unique()) >= min(len(allowed), 8)
    assert torch.equal(batch.reward, -(batch.next_obs[..., -2] - goals[..., 0]).abs())
    assert torch.equal(batch.terminated, (batch.reward == 0).float())
    assert (batch.truncated[:, 0].numpy() >= np.array(ends)[starts]).all()
    assert (replay.latest(capacity)[:, 1] == -1).all(), "the stored rows are left as they were"


class Stopping(GoalReach):
    """Judges one goal at a time, and ends there."""

    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < 0.1)

    def compute_terminated(self, achieved, desired, info):
        return bool(self.compute_reward(achieved, desired, info))


class NeedingInfo(GoalReach):
    def compute_reward(self, achieved, desired, info):
        return info["distance"]


def test_goals_are_judged_by_the_env_whether_or_not_it_takes_batches():
    achieved, desired = np.zeros((2, 4)), np.array([[0.0] * 4, [1.0] * 4])
    rewards, ends = EnvGoalRules(EnvFactory("irl/GoalReach-v0"), rewarded=True)(achieved, desired)
    assert rewards.tolist() == [0, -1] and ends is None
    rewards, ends = EnvGoalRules(EnvFactory(lambda: gym.Wrapper(Stopping())), rewarded=True)(
        achieved, desired
    )
    assert rewards.tolist() == ends.tolist() == [1, 0]
    assert not EnvGoalRules(EnvFactory(NeedingInfo), rewarded=False)(achieved, desired)[0].any()
    with pytest.raises(irl.InputError, match="without the step's info"):
        EnvGoalRules(EnvFactory(NeedingInfo), rewarded=True)


def test_sqil_fills_half_of_each_batch_with_single_demo_steps_that_earn_for_ever():
    replay, demos = empty_replay(9, 6), Replay.holding(Table.holding(np.array([[5.0, 0, 5, 0, 1, 0]])))
    replay.add(np.tile([1, 0, 1, 99, 0, 0], (9, 1)))
    priorities = Priorities(replay, ReplayConfig(priority=1))
    sampler = Sampler(
        replay, SACConfig(batch_size=4), np.random.default_rng(0), lambda rows: rows, priorities, demos=demos
    )
    (sample,) = sampler.draw(1)
    first = Batch.unpack(sample.windows[0], box_spaces(1, 1))
    assert (
        first.obs.ravel().tolist() == [1, 1, 5, 5] and first.truncated[2:].all() and len(sample.weights) == 4
    )
    assert demo_reward(first, gamma=0.75).tolist() == [0, 0, 4, 4]


@pytest.mark.parametrize("shape", [(5, 6, 3), (2, 5, 6), (2, 5, 6, 1)])
def test_a_shift_moves_all_frames_of_a_row_alike_and_repeats_the_edge(shape):
    rng, spaces = (
        np.random.default_rng(0),
        Spaces(Dict(a=LINE, b=Box(0, 255, shape, np.uint8)), Box(-1, 1, (1,))),
    )
    picture, down = rng.integers(256, size=shape), shape.index(5)

    def row(picture):
        frame = spaces.encode_obs({"a": [0.5], "b": picture})
        return (*frame, *frame, 0.25, *frame, *frame, 1, 0, 1)

    def moved(rows, columns):
        rolled = picture.take((np.arange(5) + rows).clip(0, 4), down)
        return rolled.take((np.arange(6) + columns).clip(0, 5), down + 1)

    found = shifted(torch.tensor([row(picture)] * 200), spaces, 1, rng)
    assert set(map(tuple, found.tolist())) == {row(moved(y, x)) for y in (-1, 0, 1) for x in (-1, 0, 1)}

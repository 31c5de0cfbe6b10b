"""Pauses are skipped, and stillness that has a visible reason is not."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.core.spaces import Spaces
from irl.demos.inferring import inferred_spaces
from irl.demos.pauses import pauses
from irl.runs.setup import set_up_imitation
from tests.support.runs import tiny

QUICK = 1 - 0.7 ** np.arange(25)
SMOOTH = np.r_[(1 - np.cos(np.linspace(0, np.pi, 40))) / 2, np.ones(5)]


def reaches(path, cue=None, jitter=0.0, targets=False):
    """A point covers these shares of the way to a goal, in steps or by naming each next position."""
    rng, episodes = np.random.default_rng(0), []
    for start, goal in rng.uniform([[-1], [0.5]], [[-0.5], [1]], (12, 2, 2)):
        position = start + np.outer(path, goal - start)
        following = np.r_[position[1:], position[-1:]]
        observed = np.c_[position, np.tile(goal, (len(path), 1)), np.zeros(len(path)) if cue is None else cue]
        episodes.append((observed, following if targets else following - position))
    observed, actions = (np.concatenate(each) for each in zip(*episodes, strict=True))
    observed[:, : 4 if cue is None else 5] += rng.normal(0, jitter, (len(observed), 4 if cue is None else 5))
    actions += rng.normal(0, jitter, actions.shape)
    return irl.Demos.from_arrays(observed, actions=actions, episode_ends=len(path) * np.arange(1, 13))


def skipped(demos, memory=0):
    """[episodes, steps]"""
    spaces = inferred_spaces(demos, None)
    return pauses(demos, spaces, np.zeros(spaces.obs_size, bool), memory).reshape(demos.episodes, -1)


@pytest.mark.parametrize("targets", [False, True])
@pytest.mark.parametrize("jitter", [0, 1e-4, 3e-3])
@pytest.mark.parametrize("idle", [5, 30, 400])
def test_an_idle_start_is_skipped_up_to_the_step_that_sets_off(idle, jitter, targets):
    marked = skipped(reaches(np.r_[np.zeros(idle), QUICK], jitter=jitter, targets=targets))
    assert marked[:, :idle].all() and not marked[:, idle:].any()


@pytest.mark.parametrize("targets", [False, True])
def test_so_is_one_from_which_the_motion_begins_gently(targets):
    marked = skipped(reaches(np.r_[np.zeros(30), SMOOTH], targets=targets))
    assert marked[:, :30].all() and not marked[:, 33:].any()


def test_and_one_at_the_place_to_which_the_motion_returns():
    assert skipped(reaches(np.r_[np.zeros(30), QUICK[:8], QUICK[8::-1]]))[:, :30].all()


def test_a_pause_on_the_way_is_skipped_except_for_what_stacked_frames_can_time():
    demos = reaches(np.r_[QUICK[:3], np.full(20, QUICK[3]), QUICK[3:]])
    assert np.flatnonzero(skipped(demos).any(0)).tolist() == list(range(3, 23))
    assert np.flatnonzero(skipped(demos, memory=4).any(0)).tolist() == list(range(7, 23))
    assert not skipped(demos, memory=20).any()


@pytest.mark.parametrize("jitter", [0, 3e-3])
@pytest.mark.parametrize(
    ("path", "cue"),
    [
        (np.r_[QUICK, np.ones(100)], None),
        (np.r_[QUICK, np.ones(40), 1.3 - 0.3 * QUICK], None),
        (np.r_[np.zeros(30), QUICK], np.arange(55) >= 30),
        (np.r_[np.zeros(200), QUICK], np.r_[np.linspace(0, 1, 200), np.zeros(25) + 1]),
    ],
    ids=["a set point", "a nudge from it", "a light", "a level that creeps up"],
)
def test_holding_still_for_a_reason_is_kept(path, cue, jitter):
    assert not skipped(reaches(path, cue, jitter)).any()


def test_an_episode_that_is_still_throughout_is_kept():
    assert not skipped(reaches(np.zeros(30))).any()


def test_only_the_time_to_react_is_skipped_of_a_wait_for_a_cue():
    marked = skipped(reaches(np.r_[np.zeros(30), QUICK], cue=np.arange(55) >= 24))
    assert marked[:, 24:30].all() and marked.sum() == 12 * 6


def stops(at, switch, observed=False):
    """A cart stops for 15 steps from step `at`. Its second action is `switch` of whether it has stopped."""
    stopped = np.isin(np.arange(35), np.arange(at, at + 15))
    speed = np.tile(0.1 * ~stopped, 6)
    actions = np.c_[speed, np.tile(switch(stopped), 6)]
    columns = np.c_[np.cumsum(speed) - speed, np.roll(actions[:, 1], 1) * observed]
    return irl.Demos.from_arrays(columns, actions=actions, episode_ends=35 * np.arange(1, 7))


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("at", [0, 10])
def test_a_stop_with_a_valve_open_is_part_of_the_task(at, observed):
    assert not skipped(stops(at, lambda stopped: stopped, observed)).any()


def test_one_through_which_a_gripper_stays_shut_is_a_pause():
    marked = skipped(stops(10, lambda _: np.arange(35) > 3))
    assert marked[:, 10:25].all() and marked.sum() == 6 * 15


def test_a_discrete_state_that_repeats_is_no_pause():
    cells, moves = np.r_[[0] * 12, 0:6], np.r_[[0] * 12, [1] * 6]
    demos = irl.Demos.from_arrays(cells, actions=moves, episode_ends=[18])
    assert not pauses(demos, Spaces(Discrete(6), Discrete(2)), np.zeros(6, bool)).any()


@pytest.mark.parametrize("memory", [1, 0.97, 0.5, 0])
@pytest.mark.parametrize("smoothing", [1, 4, 16])
def test_nothing_is_skipped_from_a_log_that_never_stands_still(memory, smoothing):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        episodes, steps, width = rng.integers([2, 20, 1], [30, 200, 3])
        state = rng.normal(0, 0.1, (episodes, steps + smoothing, width))
        state = sum(state[:, lag : lag + steps] for lag in range(smoothing))
        for step in range(1, steps):
            state[:, step] += memory * state[:, step - 1]
        state, ends = state.reshape(-1, width), steps * np.arange(1, episodes + 1)
        for actions in (np.tanh(state), -0.5 * state, (state[:, 0] > 0).astype(int)):
            assert not skipped(irl.Demos.from_arrays(state, actions=actions, episode_ends=ends)).any()


stretches = st.tuples(st.sampled_from([0, 0.5, 2]), st.sampled_from([0, 0.5]), st.integers(1, 12))


@given(st.lists(st.lists(stretches, min_size=1, max_size=4), min_size=1, max_size=3))
def test_any_small_log_keeps_the_last_row_of_each_episode(episodes):
    rows = [np.repeat(np.array(each)[:, :2], [steps for *_, steps in each], axis=0) for each in episodes]
    table, ends = np.concatenate(rows), np.cumsum([len(each) for each in rows])
    demos = irl.Demos.from_arrays(table[:, :1], actions=table[:, 1:], episode_ends=ends)
    spaces = Spaces(Box(0, 2), Box(0, 1))
    assert not pauses(demos, spaces, np.zeros(1, bool))[ends - 1].any()


def test_no_learner_sees_a_pause_unless_it_is_kept():
    corridor = {"observations": np.r_[[0] * 10, 0.0:6][:, None], "actions": np.r_[[0] * 10, [1] * 6]}
    for keep_pauses in (False, True):
        context = (
            set_up_imitation([corridor] * 3, None, tiny(method="bc", keep_pauses=keep_pauses)).build().context
        )
        for sample in (context.sample_demos, context.sample_cloned):
            assert context.unpack(sample(200)).action[:, 0].any() == keep_pauses

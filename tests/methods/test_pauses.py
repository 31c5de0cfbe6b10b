"""Pauses are skipped, and stillness that has a visible reason is not."""

import numpy as np
import pytest

import irl
from irl.demos.inferring import inferred_spaces
from irl.methods.pauses import pauses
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


def test_no_learner_sees_a_pause_unless_it_is_kept():
    corridor = {"observations": np.r_[0, 0, 0.0:6][:, None], "actions": np.r_[0, 0, np.ones(6, int)]}
    for keep_pauses in (False, True):
        context = (
            set_up_imitation([corridor] * 3, None, tiny(method="bc", keep_pauses=keep_pauses)).build().context
        )
        for sample in (context.sample_demos, context.sample_cloned):
            assert context.unpack(sample(200)).action[:, 0].any() == keep_pauses

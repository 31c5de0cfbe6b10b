"""Envs report success in several ways."""

import numpy as np
import pytest

from irl.evaluation.rollouts import Transition, as_recording, succeeded


def episode(marks, falls=False):
    steps = [Transition(np.zeros(1), np.zeros(1), 0.0, np.zeros(1), False, False, mark) for mark in marks]
    return [*steps[:-1], steps[-1]._replace(terminated=falls, truncated=not falls)]


@pytest.mark.parametrize(
    ("marks", "outcome"), [([None, True, None], True), ([False, True, False], False), ([None, None], None)]
)
def test_the_envs_last_word_decides(marks, outcome):
    assert succeeded(episode(marks)) is outcome


def test_a_recording_calls_no_episode_a_failure_whose_success_may_have_been_an_event():
    passing, never, lasting = episode([True, False]), episode([False, False]), episode([False, True])
    crashing = episode([True, False], falls=True)
    np.testing.assert_equal(as_recording([passing, never, crashing]).success, [np.nan, 0, 0])
    np.testing.assert_equal(as_recording([passing, lasting]).success, [0, 1])

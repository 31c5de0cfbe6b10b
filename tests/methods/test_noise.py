"""A column of mere noise is ignored, and no column that bears on the actions is."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import irl
from irl.demos.inferring import inferred_spaces
from irl.demos.noise import noise_columns
from irl.demos.transitions import Layout
from irl.runs.setup import set_up_imitation
from tests.support.runs import tiny

STEPS = 1200
SWING = np.sin(np.arange(STEPS) / 9)
WHITE = np.random.default_rng(0).normal(size=(4, STEPS))
GOAL = WHITE[3, :12].repeat(100)


def log(columns, action):
    return irl.Demos.from_arrays(
        np.stack(columns, axis=1), actions=action[:, None], episode_ends=np.arange(100, STEPS + 1, 100)
    )


def found(demos, **layout):
    return np.flatnonzero(
        noise_columns(demos, inferred_spaces(demos, "continuous"), Layout(**layout))
    ).tolist()


def test_noise_is_found_whatever_its_unit_or_colour():
    filtered = np.convolve(WHITE[1], np.ones(3), "same")
    angle, speed = 0.7 + 1e-4 * WHITE[0], np.diff(WHITE[0], prepend=0)
    counts = 2048 + np.round(WHITE[2])
    assert found(log([SWING, GOAL, angle, speed, 500 * filtered, counts], SWING + GOAL)) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "action",
    [SWING + 0.2 * WHITE[0] + 0.2 * WHITE[1], np.sign(WHITE[0] * WHITE[1]), WHITE[0] ** 2 + SWING * WHITE[1]],
    ids=["weakly", "only together", "with no correlation"],
)
def test_a_white_column_that_drives_the_action_is_kept_however_small(action):
    assert found(log([1e-4 * WHITE[0], WHITE[1], SWING, 1e-6 * WHITE[2]], action)) == [3]


def test_so_is_every_context_of_a_bandit_though_some_count_for_too_little_to_show():
    assert found(log([*WHITE[:3], 1e-3 * WHITE[3]], WHITE[0] + 0.01 * WHITE[1])) == [3]


def test_so_is_one_that_drives_it_through_an_earlier_frame():
    assert found(log([SWING, WHITE[0]], np.roll(WHITE[0], 2)), frames=3) == []


@pytest.mark.parametrize("side", [1, -1])
def test_so_is_an_alarm_that_decides_only_a_few_actions(side):
    alarmed = WHITE[0] >= np.sort(WHITE[0])[-3]
    assert found(log([SWING, side * WHITE[0], 1e-3 * WHITE[1]], SWING - 0.5 * alarmed)) == [2]


def test_so_is_one_that_the_rewards_depend_on_though_the_actions_do_not():
    demos = log([SWING, WHITE[0], 1e-3 * WHITE[1]], SWING)
    assert found(replace(demos, rewards=-((SWING - WHITE[0]) ** 2))) == [2]


def test_goals_and_events_are_never_noise():
    assert found(log([SWING, 1e-4 * GOAL, WHITE[0] > 2], SWING)) == []


@pytest.mark.parametrize("keep_noise", [False, True])
def test_an_offset_in_a_column_of_noise_reaches_neither_policy_nor_reward(keep_noise):
    obs = np.stack([SWING, np.cos(np.arange(STEPS) / 9), 1e-4 * WHITE[0]], axis=1)
    demos = log(list(obs.T), SWING)
    trainer = set_up_imitation(demos, "Pendulum-v1", tiny(keep_noise=keep_noise, trust_demos=True)).build()
    for net in (trainer.actor, trainer.signal.saved):
        shift = net.normalizer(torch.tensor([0, 0, 0.01]))[2]
        assert shift == pytest.approx(10 if keep_noise else 0, abs=1e-6)

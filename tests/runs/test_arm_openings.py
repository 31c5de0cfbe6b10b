"""Faults in an arm's actions show in how its episodes begin, though contacts spoil any fit to its state."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import irl

LENGTH = 40


class Arm(gym.Env):
    """A sluggish hand, which starts at one place and is slowed by a block that it drags once it is near."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (2,))

    def __init__(self, power=1.0, inertia=0.6):
        self.power, self.inertia = power, inertia

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.speed = np.zeros(2), np.zeros(2)
        self.block = self.np_random.uniform([0.3, -0.6], [0.9, -0.2])
        return np.float32([*self.hand, *self.block]), {}

    def step(self, action):
        self.speed = self.inertia * self.speed + (1 - self.inertia) * 0.05 * self.power * action
        if np.linalg.norm(self.block - self.hand) < 0.1:
            self.speed *= 0.5
            self.block += self.speed
        self.hand += self.speed
        self.block += self.np_random.normal(0, 1e-6, 2)
        return np.float32([*self.hand, *self.block]), 0.0, False, False, {}


def arm(**kwargs):
    return lambda: TimeLimit(Arm(**kwargs), LENGTH)


def said(demos, **kwargs):
    return " ".join(irl.inspect_demos(demos, arm(**kwargs))["warnings"])


def without_first(count, demos):
    kept = np.arange(demos.steps) % LENGTH >= count
    names = "observations", "actions", "next_observations", "rewards", "truncated"
    return irl.Demos.from_arrays(**{name: getattr(demos, name)[kept] for name in names})


@pytest.fixture(scope="module")
def demos():
    return irl.record(lambda obs: np.tanh(4 * (obs[2:] - obs[:2])), arm(), episodes=5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda actions: np.roll(actions, 1, axis=0), "with the next row's action"),
        (lambda actions: np.roll(actions, -1, axis=0), "with the previous row's action"),
        (lambda actions: actions / 3, "the actions are multiplied by 3"),
        (lambda actions: actions * [1, -1], "action 1 is inverted"),
        (np.fliplr, "actions 0 and 1 are swapped"),
    ],
)
def test_a_fault_in_the_actions_is_named(demos, change, cause):
    text = said(replace(demos, actions=change(demos.actions)))
    assert cause in text and "Training refuses" in text


def test_a_recorder_that_writes_each_row_after_its_step_is_named(demos):
    late = replace(demos, actions=np.roll(demos.actions, 1, axis=0))
    assert "with the next row's action" in said(without_first(1, late))


@pytest.mark.parametrize(("episodes", "cut"), [(1, 0), (1, 1), (1, 3), (5, 0), (5, 1), (5, 15), (5, 20)])
def test_sound_episodes_pass_though_they_begin_late(demos, episodes, cut):
    assert "refuses" not in said(without_first(cut, demos.first(episodes)))


@pytest.mark.parametrize("change", [{"power": 0.65}, {"power": 1.5}, {"inertia": 0.5}, {"inertia": 0.7}])
def test_a_modest_change_of_the_arm_is_no_fault(demos, change):
    assert "refuses" not in said(demos, **change)

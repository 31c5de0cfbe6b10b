"""Sound demos pass the checks, however little a few replays show of their env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import irl
from tools.experiments.demos import arm_env, scripted_arm


class Slider(gym.Env):
    """Observes its place and its goal. Each reset may draw a hidden gain, and a size for the scene."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def __init__(self, gains=(1,), sizes=(1,)):
        self.gains, self.sizes = gains, sizes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2) * self.np_random.choice(self.sizes)
        self.gain = self.np_random.choice(self.gains)
        return np.float32(self.state), {}

    def step(self, action):
        self.state[0] += 0.1 * self.gain * action[0]
        return np.float32(self.state), 0.0, False, False, {}


class Latch(gym.Env):
    """Lifts freely for longer than a replay lasts, and then rests against a stop."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = np.zeros(1)
        return np.float32(self.height), {}

    def step(self, action):
        self.height += action * (1 if self.height < 31 else 0.01)
        return np.float32(self.height), 0.0, False, False, {}


def said(operator, recorded, used, episodes):
    return irl.inspect_demos(irl.record(operator, recorded, episodes=episodes), used)["warnings"]


def slider(**kwargs):
    return lambda: TimeLimit(Slider(**kwargs), 40)


def wander(seed, low=-1):
    rng = np.random.default_rng(seed)
    return lambda obs: rng.uniform(low, 1, 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gain", [0.1, -1])
def test_episodes_with_a_gain_that_the_env_sometimes_draws(gain, seed):
    assert not said(wander(seed), slider(gains=[gain]), slider(gains=[1, 1, 1, 1, 1, gain]), episodes=2)


def test_starts_without_the_envs_rare_outliers():
    assert not said(wander(0), slider(), slider(sizes=[1, 1, 1, 1, 500]), episodes=5)


@pytest.mark.parametrize("seed", range(3))
def test_a_contact_that_no_replay_reaches(seed):
    def latch():
        return TimeLimit(Latch(), 200)

    assert not said(wander(seed, low=0.5), latch, latch, episodes=1)


def test_a_driver_who_only_pushes_against_a_wall_is_not_refused():
    taxi = next(name for name in gym.registry if name.startswith("Taxi-"))
    demos = irl.record(lambda obs: 0, taxi, episodes=1)
    stuck = irl.Demos.from_arrays(
        demos.observations[10:], actions=demos.actions[10:], next_observations=demos.next_observations[10:]
    )
    assert "refuses" not in " ".join(irl.inspect_demos(stuck, taxi)["warnings"])


def test_a_valve_that_is_often_wide_open_is_not_taken_as_scaled():
    rng = np.random.default_rng(0)

    def operator(obs):
        return rng.uniform(0.998, 1.002, 1).clip(0, 1)

    assert not said(operator, "irl/Tank-v0", "irl/Tank-v0", episodes=2)


def test_a_gripper_that_is_held_open_by_what_it_grasps():
    pytest.importorskip("metaworld")
    demos = scripted_arm("box-close", seed=2, actions=True)
    assert not any(
        "physics" in text for text in irl.inspect_demos(demos, **arm_env("box-close", False))["warnings"]
    )

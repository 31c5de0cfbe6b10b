"""Demos are held against a few steps of the env: in scale, and in whether they move."""

import random
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import NormalizeObservation, TimeLimit, TransformObservation

import irl
from tests.support.runs import tiny

OPEN = Box(-np.inf, np.inf, (3,), np.float64)


class Cart(gym.Env):
    """Observes its place, its speed and its goal, and cannot be set to a state."""

    observation_space, action_space = OPEN, Box(-4, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 3) * [1, 0, 1]
        return self.state.copy(), {}

    def step(self, action):
        self.state[:2] += 0.1 * self.state[1], 0.1 * action[0]
        return self.state.copy(), 0.0, False, False, {}


def park(obs, limit=4):
    return np.clip([9 * (obs[2] - obs[0]) - 5 * obs[1]], -limit, limit)


def cart(change=np.asarray, space=OPEN):
    return lambda: TransformObservation(TimeLimit(Cart(), 40), change, space)


def seen_through(change, demos):
    return replace(
        demos, observations=change(demos.observations), next_observations=change(demos.next_observations)
    )


def said(demos, env):
    return " ".join(irl.inspect_demos(demos, env)["warnings"])


@pytest.fixture(scope="module")
def demos():
    return irl.record(park, cart(), episodes=10)


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        (lambda obs: obs * 10, "columns 0, 1, 2"),
        (lambda obs: obs * [1, 57.3, 1], "column 1"),
        (lambda obs: obs * [1, 1, 1000], "column 2"),
        (lambda obs: obs + np.array([273, 0, 273]), "columns 0, 2"),
    ],
)
@pytest.mark.parametrize("unit", [np.asarray, lambda obs: obs * 1e-6, lambda obs: obs + 1e9])
def test_another_unit_or_offset_is_named_on_either_side(demos, change, columns, unit):
    def both(obs):
        return unit(change(obs))

    for ours, theirs in [(both, unit), (unit, both)]:
        text = said(seen_through(ours, demos), cart(theirs))
        assert "another scale" in text and f"in {columns}." in text


def test_normalising_one_side_is_named(demos):
    def standard(obs):
        return (obs - demos.observations.mean(0)) / demos.observations.std(0)

    assert "running statistics" in said(demos, lambda: NormalizeObservation(cart()()))
    assert "another scale" in said(demos, cart(standard))
    assert "another scale" in said(seen_through(standard, demos), cart())


def test_frozen_statistics_need_demos_that_were_recorded_through_them():
    short = {"max_episode_steps": 30}

    def frozen():
        env = NormalizeObservation(gym.make("Hopper-v5", **short))
        env.obs_rms.mean, env.obs_rms.var = raw.observations.mean(0), raw.observations.var(0)
        env.update_running_mean = False
        return env

    raw = irl.record(lambda obs: np.ones(3) / 4, "Hopper-v5", env_kwargs=short, episodes=3)
    assert "another scale" in said(raw, frozen)
    assert "scale" not in said(irl.record(lambda obs: np.ones(3) / 4, frozen, episodes=3), frozen)


@pytest.mark.parametrize("method", ["bc", "gail"])
def test_training_names_the_parts_of_a_dict(demos, method, tmp_path, caplog):
    env = cart(lambda obs: {"cart": obs * [100, 1, 1]}, Dict(cart=OPEN))
    demos = seen_through(lambda obs: {"cart": obs}, demos)
    with pytest.raises(irl.InputError, match=r"another scale.*column cart\[0\].*--trust-demos"):
        irl.train(demos, env, out=tmp_path, **tiny(method=method))
    irl.train(demos, env, out=tmp_path, trust_demos=True, **tiny(method=method))
    assert "another scale" in caplog.text and "column cart[0]" in caplog.text


@pytest.mark.parametrize("thinning", range(5))
@pytest.mark.parametrize("scaling", range(3))
def test_sound_demos_raise_no_alarm_when_late_or_thinned(demos, thinning, scaling):
    """Every pair of the three choices occurs."""
    rows = [np.s_[:], np.s_[4:], np.s_[25:], np.s_[::3], np.s_[5::4]][thinning]
    unit = [np.asarray, lambda obs: obs * 1e-6, lambda obs: obs + 1e9][scaling]
    lacking = [None, "actions", "next_observations"][(thinning + scaling) % 3]
    shown, names = seen_through(unit, demos), {"observations", "next_observations", "actions"} - {lacking}
    arrays = {name: np.split(getattr(shown, name), demos.episodes) for name in names}
    for count in (1, 10):
        episodes = [{name: arrays[name][number][rows] for name in names} for number in range(count)]
        text = said(episodes, cart(unit))
        assert "scale" not in text and "equals" not in text


def test_small_actions_are_named_only_if_the_steps_need_larger_ones(demos):
    assert "multiplied by 2," in said(replace(demos, actions=demos.actions / 2), cart())
    assert "mapped from [-1, 1]" in said(replace(demos, actions=demos.actions / 4), cart())
    assert said(irl.record(lambda obs: park(obs, limit=2), cart(), episodes=4), cart()) == ""


def test_actions_that_stop_at_half_the_range_are_named_where_steps_tell_nothing():
    demos = irl.record(lambda obs: np.clip(4 * obs, -2, 2), "Anything-v0", episodes=3)
    assert said(demos, "Anything-v0") == ""
    assert "would sit on its bounds" in said(replace(demos, actions=demos.actions / 2), "Anything-v0")


def test_observations_that_do_not_move_are_named_unless_the_envs_do_not(demos):
    for stuck in (replace(demos, observations=demos.next_observations), seen_through(np.ones_like, demos)):
        assert "equals its successor" in said(stuck, cart()) and "equals its successor" in said(stuck, None)
    assert said(seen_through(np.ones_like, demos), cart(np.ones_like)) == ""
    speed_late = np.where([0, 1, 0], demos.next_observations, demos.observations)
    assert "In column 1, each" in said(replace(demos, observations=speed_late), cart())


def test_probing_leaves_the_global_streams_alone(demos):
    def noisy(obs):
        return obs + 1e-9 * (np.random.random() + random.random() + torch.rand(()).item())

    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()

    before = states()
    assert said(demos, cart(noisy)) == ""
    np.testing.assert_equal(states(), before)


def test_an_env_that_fails_is_named(demos):
    assert "could not be compared" in said(demos, cart(lambda obs: 1 // 0))

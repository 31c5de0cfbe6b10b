"""Demos that the env contradicts are refused with their cause, and the check itself does the env no harm."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

import irl
from irl.core.spaces import Spaces
from irl.envs.absent import NoEnv
from irl.runs.demo_checks import checked_aloud
from irl.tasks.reach import go_to_green
from tests.support.experts import homing_pilot
from tests.support.runs import tiny

REFUSED = "Training refuses this"


class Rover(gym.Env):
    """Drives along its heading, and has a claw. It notes all that is done to it."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (3,))

    def __init__(self, dt=0.1, power=1.0, noise=0.0, lag=False, calls=None):
        self.dt, self.power, self.noise, self.lag = dt, power, noise, lag
        self.calls = [] if calls is None else calls

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls.append(None)
        self.state, self.held = np.r_[self.np_random.uniform(-1, 1, 3), 0], np.zeros(3)
        return np.float32(self.state), {}

    def step(self, action):
        self.calls.append(action.copy())
        (speed, turn, claw), self.held = self.held if self.lag else action, action
        heading = self.state[2]
        self.state[:3] += (
            self.dt * self.power * np.array([speed * np.cos(heading), speed * np.sin(heading), turn])
        )
        self.state[:3] += self.noise * self.np_random.normal(size=3)
        self.state[3] = claw > 0
        return np.float32(self.state), 0.0, False, False, {}


gym.register("Rover-v0", Rover, max_episode_steps=30)


def rover(**kwargs):
    return lambda: TimeLimit(Rover(**kwargs), 30)


def drive(seed=0, **kwargs):
    rng = np.random.default_rng(seed)

    def operator(obs):
        wanted = np.array([-obs[0], -obs[1] - obs[2], 0]) + rng.normal(0, 0.15, 3)
        return np.r_[wanted[:2].clip(-0.45, 0.45), 0.4 if obs[0] > 0 else -0.4]

    return irl.record(operator, rover(**kwargs), episodes=8, seed=seed)


def said(demos, env, **options):
    return " ".join(irl.inspect_demos(demos, env, **options)["warnings"])


def acting(demos, change):
    return replace(demos, actions=change(demos.actions))


def seeing(demos, change):
    return replace(
        demos, observations=change(demos.observations), next_observations=change(demos.next_observations)
    )


def late(actions):
    return np.roll(actions, 1, axis=0)


@pytest.fixture(scope="module")
def demos():
    return drive()


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (late, "with the next row's action"),
        (lambda actions: np.roll(actions, -2, axis=0), "shifted by 2 steps"),
        (lambda actions: actions * [1, 1, -1], "action 2 is inverted"),
        (lambda actions: actions[:, [1, 0, 2]], "actions 0 and 1 are swapped"),
        (lambda actions: actions * [1, 1 / 3, 1], "action 1 is multiplied by 3"),
    ],
)
def test_a_fault_in_the_actions_is_named(change, cause, noise):
    text = said(acting(drive(noise=noise), change), rover(noise=noise))
    assert cause in text and REFUSED in text


def test_swapped_observations_and_another_rate_are_named(demos):
    assert "columns 0 and 1 are swapped" in said(seeing(demos, lambda obs: obs[:, [1, 0, 2, 3]]), rover())
    assert "each lasts 3 times as long" in said(drive(dt=0.3), rover())


def test_actions_that_mean_something_else_are_refused_though_no_mend_fits(demos):
    targets = replace(demos, actions=demos.next_observations[:, [0, 2, 3]].clip(-1, 1))
    assert REFUSED in said(targets, rover())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("recorded", "used"),
    [({}, {}), ({"noise": 0.05},) * 2, ({"noise": 0.05}, {}), ({"lag": True},) * 2, ({}, {"power": 0.7})],
)
def test_noise_lag_and_a_modest_change_are_no_fault(recorded, used, seed):
    demos = drive(seed, **recorded)
    assert REFUSED not in said(demos, rover(**used)) + said(demos.first(1), rover(**used))


def test_a_change_of_degree_is_only_a_warning_where_the_file_names_another_env(demos):
    named, weak = replace(demos, env_id="Rover-v0"), {"env_kwargs": {"power": 0.25}}
    assert REFUSED in said(demos, "Rover-v0", **weak)
    assert "4 times" in said(named, "Rover-v0", **weak) and REFUSED not in said(named, "Rover-v0", **weak)
    assert REFUSED in said(acting(named, late), "Rover-v0", env_kwargs={"power": 0.9})


def test_a_robot_with_disabled_legs_is_no_fault_of_the_demos():
    demos = irl.record("Ant-v5", env_kwargs={"max_episode_steps": 100}, episodes=2)
    assert REFUSED not in said(replace(demos, env_id=None), "irl/DisabledAnt-v0")


def test_training_refuses_before_any_work_and_evaluation_only_warns(demos, tmp_path, caplog):
    shifted, out = acting(demos, late), tmp_path / "run"
    with pytest.raises(irl.InputError, match=r"shifted by one step.*add --trust-demos"):
        irl.train(shifted, rover(), out=out, **tiny(method="bc"))
    assert not out.exists()
    run = irl.train(shifted, rover(), out=out, trust_demos=True, **tiny(method="bc"))
    caplog.clear()
    assert irl.evaluate(run, rover(), demos=shifted, episodes=1)["episodes"] == 1
    assert "shifted by one step" in caplog.text


def test_one_faulty_file_of_a_pool_is_named(demos, tmp_path):
    files = [tmp_path / name for name in ("monday.h5", "tuesday.h5", "friday.h5")]
    for file, part in zip(files, [demos, drive(1), acting(drive(2), late)], strict=True):
        irl.convert_demos(part, out=file)
    text = said(files, rover())
    assert "friday.h5: The actions look shifted" in text and "monday" not in text


@pytest.mark.parametrize(
    ("env", "change", "cause"),
    [
        ("CartPole-v1", late, "shifted by one step"),
        ("CartPole-v1", lambda actions: 1 - actions, "choices 0 and 1 are swapped"),
        (
            "irl/Gridworld-v0",
            lambda actions: np.array([0, 1, 3, 2, 4])[actions],
            "choices 2 and 3 are swapped",
        ),
    ],
)
def test_choices_are_checked_too(env, change, cause):
    demos = irl.record(env, env_kwargs={"max_episode_steps": 30}, episodes=10)
    assert said(demos, env) == "" and cause in said(acting(demos, change), env)


def test_a_slippery_table_is_no_fault():
    rng = np.random.default_rng(0)
    demos = irl.record(lambda cell: rng.integers(4), "FrozenLake-v1", episodes=5)
    assert said(demos, "FrozenLake-v1") == ""


def with_scenery(picture):
    picture = picture.copy()
    picture[:3], picture[:, :2] = (40, 90, 200), (120, 60, 0)
    return picture


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.copy, ""),
        (lambda frames: frames[..., ::-1], "look BGR:"),
        (lambda frames: frames[:, ::-1], "look upside down"),
        (lambda frames: frames[:, :, ::-1, ::-1], "look BGR and mirrored"),
    ],
)
def test_images_are_held_against_the_envs(change, cause):
    def env():
        return gym.wrappers.TransformObservation(gym.make("irl/PixelReach-v0"), with_scenery, None)

    text = said(seeing(irl.record(lambda picture: np.ones(2) / 4, env, episodes=4), change), env)
    assert cause in text and (REFUSED in text) == bool(cause)


def test_a_flip_that_only_the_steps_show_is_found():
    demos = irl.record(go_to_green, "irl/PixelReach-v0", episodes=10)
    assert said(demos, "irl/PixelReach-v0") == ""
    assert "not flipped" in said(seeing(demos, lambda frames: frames[:, ::-1]), "irl/PixelReach-v0")


def test_a_stated_rate_is_held_against_the_envs_unless_the_steps_agree(demos):
    slow = replace(demos, fps=6.0)
    assert said(replace(demos, fps=10.4), rover(), single_env=True) == ""
    assert "state 6 steps a second, and Rover takes 10" in said(slow, rover(), single_env=True)
    assert "state 6 steps a second" in said(replace(drive(dt=1 / 6), fps=6.0), rover())
    assert said(slow, rover()) == ""


def test_episodes_that_run_on_across_resets_are_refused(demos):
    whole = irl.Demos.from_arrays(demos.observations, actions=demos.actions)
    assert f"Give --read.horizon 30. {REFUSED}" in said(whole, rover())
    longer = irl.record(
        lambda obs: np.ones(3) / 4, "Rover-v0", env_kwargs={"max_episode_steps": 150}, episodes=2
    )
    assert REFUSED not in said(longer, rover())


def test_the_env_gets_nothing_beyond_the_demos_range(demos):
    calls = []
    said(demos, rover(calls=calls))
    sent = np.array([call for call in calls if call is not None])
    assert (demos.actions.min(0) - 1e-6 <= sent).all() and (sent <= demos.actions.max(0) + 1e-6).all()
    assert np.abs(sent[:, None] - demos.actions).max(2).min(1).max() < 0.03


def test_demos_without_actions_only_reset_the_env(demos):
    calls = []
    assert REFUSED in said(seeing(replace(demos, actions=None), lambda obs: obs + 273), rover(calls=calls))
    assert calls and all(call is None for call in calls)


def test_a_device_is_not_moved_and_no_env_gets_actions_in_another_unit(demos, tmp_path):
    calls = []
    assert said(demos, rover(calls=calls), single_env=True) == ""
    assert REFUSED in said(acting(demos, lambda actions: 12 * actions), rover(calls=calls), single_env=True)
    with pytest.raises(irl.InputError, match="degrees, or percent"):
        irl.train(acting(demos, np.degrees), rover(calls=calls), out=tmp_path, **tiny(method="bc"))
    assert not calls


def test_columns_far_outside_a_devices_bounds_are_refused(pendulum_file):
    demos = irl.load_demos(pendulum_file)
    assert said(demos, "Pendulum-v1", single_env=True) == ""
    assert REFUSED in said(seeing(demos, np.fliplr), "Pendulum-v1", single_env=True)


def test_an_env_that_fails_in_the_check_is_refused(demos):
    assert REFUSED in said(demos, lambda: gym.wrappers.TransformReward(rover()(), lambda reward: 1 // 0))


def test_a_part_that_the_env_does_not_give_is_left_out_only_by_the_user(demos, tmp_path):
    def env():
        space = gym.spaces.Dict(pose=Rover.observation_space)
        return gym.wrappers.TransformObservation(rover()(), lambda obs: {"pose": obs}, space)

    more = seeing(demos, lambda obs: {"pose": obs, "aim": obs[:, :2]})
    assert f"--read.without aim. {REFUSED}" in said(more, env)
    irl.convert_demos(more, out=tmp_path / "more.h5")
    assert said(tmp_path / "more.h5", env, read={"without": ["aim"]}) == ""


def test_named_columns_go_to_their_parts_of_an_action():
    settings = {"env_kwargs": {"actions": "dict"}}
    demos = irl.record(homing_pilot("dict"), "irl/Homing-v0", episodes=3, **settings)
    table = np.column_stack([demos.actions["thruster"], demos.actions["power"]])
    named = replace(demos, actions=table, columns={"actions": ["Thruster", "power (%)"]})
    assert said(named, "irl/Homing-v0", **settings) == ""


def test_learning_from_returns_needs_to_know_how_episodes_ended(demos):
    marked = replace(demos, terminated=demos.truncated, truncated=demos.terminated, format="npz")
    env = NoEnv(Spaces(Rover.observation_space, Rover.action_space))
    assert checked_aloud(marked, env, refuse=True).terminated.sum() == 8
    settled = checked_aloud(marked, env, refuse=True, returns=True)
    assert settled.truncated.sum() == 8 and not settled.terminated.any()

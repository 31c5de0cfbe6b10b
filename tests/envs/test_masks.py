"""A mask is obeyed wherever an agent explores, and refused wherever no policy can see it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import irl
from irl.core.spaces import Spaces
from irl.envs.gate import Gate
from irl.errors import InputError
from tests.envs.test_gate import Cards, cards
from tests.support.runs import tiny, tiny_expert

MASK = {"action_mask": np.int8([1, 1, 0])}


class Doors(gym.Env):
    """Its mask is in the infos that it is given. It adds each action to `log`."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def __init__(self, log, at_reset=MASK, at_step=MASK):
        self.log, self.at_reset, self.at_step = log, at_reset, at_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(1, np.float32), self.at_reset

    def step(self, action):
        self.log.append(action)
        self.time += 1
        return self.np_random.random(1, np.float32), 0.0, False, self.time == 6, self.at_step


class DoorsWithMethod(Doors):
    def action_masks(self):
        return MASK["action_mask"]


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda log: gym.vector.SyncVectorEnv([lambda: Doors(log)] * 2), 0),
        (lambda log: gym.vector.SyncVectorEnv([lambda: DoorsWithMethod(log, {}, {})] * 2), 0),
        (lambda log: DoorsWithMethod(log, {}, {}), 0),
        (lambda log: Doors(log, at_reset={"player": MASK}), 0),
        (lambda log: Doors(log, at_reset={}), 1),
    ],
    ids=["vector info", "vector method", "method", "an agent's info", "only in steps"],
)
def test_a_hidden_mask_is_refused_as_soon_as_it_shows(tmp_path, make, steps):
    log = []
    with pytest.raises(InputError, match=r"outside its observation.*--random-actions"):
        irl.train_expert(lambda: make(log), out=tmp_path / "run", **tiny_expert(agent="ppo"))
    assert len(log) == steps


def test_a_mask_in_a_report_ends_the_job_before_the_next_action(tmp_path):
    demos = irl.record(lambda obs: int(obs[0] > 0.5), lambda: Doors([]), episodes=2)
    with irl.ExternalEnv(Doors.observation_space, Doors.action_space, 6) as outside:
        outside.train(demos, out=tmp_path / "run", **tiny(agent="dqn"))
        outside.act(obs := np.float32([0]))
        outside.report(obs, info=MASK)
        with pytest.raises(InputError, match="outside its observation"):
            outside.act(obs)


def test_the_user_may_overlook_a_mask_but_a_device_is_spared(tmp_path):
    settings = tiny_expert(agent="ppo", steps=24, random_actions=True)
    run = irl.train_expert(lambda: Doors([]), out=tmp_path, **settings)
    irl.evaluate(run, lambda: Doors([]), episodes=1)
    with pytest.raises(InputError, match="outside its observation"):
        irl.evaluate(run, Doors(log := []), single_env=True)
    assert not log


class AlwaysFirst:
    carry_size = 0

    def act(self, obs, carry, rng):
        return np.tile(np.float32([1, 0, 0, 0]), (len(obs), 1)), carry


def test_a_forbidden_choice_becomes_any_legal_one_without_the_actors_help():
    spaces = Spaces(Cards([], Discrete(4)).observation_space, Discrete(4))
    masks = np.repeat([[0, 1, 0, 1], [1, 1, 0, 0]], 50, axis=0)
    obs = spaces.encode_obs({"worth": np.zeros((100, 1)), "action_mask": masks})
    explorer = Gate().around(AlwaysFirst(), None, spaces)
    chosen = explorer.act(obs, np.zeros((100, 0)), np.random.default_rng(0))[0].argmax(1)
    assert set(chosen[:50]) == {1, 3} and set(chosen[50:]) == {0}


def test_pearl_plays_only_legal_options(tmp_path):
    make = cards(log := [], Discrete(4))
    irl.train_expert([make, make], method="pearl", out=tmp_path, **tiny_expert(steps=48))
    assert len(log) > 48 and all(log)

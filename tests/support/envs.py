"""Small envs with known answers. `--env tests.support.envs:Name-v0` reaches them from another process."""

import itertools
import os
import signal
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Counting(gym.Env):
    """Observes [seed of the episode, step]. Terminates at `ends_at`, if that is set."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, ends_at=None):
        self.ends_at = ends_at
        self.obs = np.zeros(2, np.float32)  # one array, reused, as careless envs do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = seed % 10_000, 0
        return self.obs, {}

    def step(self, action):
        self.obs[1] += 1
        return self.obs, 1.0, bool(self.obs[1] == self.ends_at), False, {}


class Line(gym.Env):
    """A point on a line, which ends the episode by leaving [-1, 1]. Each step pays `wage`."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, wage=1.0, drift=0.0):
        self.wage, self.drift = wage, drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.3, 0.3)
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += 0.15 * float(action[0]) + self.drift * self.x
        return np.array([self.x], np.float32), self.wage, abs(self.x) > 1, False, {}


class Homing(Line):
    """Pays for being near `home`, and never terminates."""

    def __init__(self, home=0.8):
        super().__init__()
        self.home = home

    def step(self, action):
        self.x = float(np.clip(self.x + 0.15 * action[0], -1.5, 1.5))
        return np.array([self.x], np.float32), -abs(self.x - self.home), False, False, {}


class Fetch(gym.Env):
    """A hand, a crate and a goal in a plane. Once the hand is near, the crate sticks to it."""

    observation_space = Box(-np.inf, np.inf, (6,))
    action_space = Box(-1, 1, (2,))

    def __init__(self, origin=0.0):
        self.origin = origin

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = self.np_random.uniform([[0, 0], [-1, 0.8], [-1, -0.6]], [[0, 0], [1, 1.4], [1, 0]])
        return np.float32(self.origin + self.places.ravel()), {}

    def step(self, action):
        hand, crate, goal = self.places
        holds = np.linalg.norm(hand - crate) < 0.2
        hand[:] = np.clip(hand + 0.2 * action, -2, 2)
        if holds:
            crate[:] = hand
        error = float(np.linalg.norm(crate - goal))
        return (
            np.float32(self.origin + self.places.ravel()),
            -error,
            False,
            False,
            {"is_success": error < 0.3},
        )


class Lamp(gym.Env):
    """Shows a picture that is lit on a random side, and pays for an action that points to that side."""

    observation_space = Box(0, 255, (8, 8, 1), np.uint8)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._light(), {}

    def step(self, action):
        reward = -abs(float(action[0] - point_at_lamp(self.picture)[0]))
        return self._light(), reward, False, False, {}

    def _light(self):
        self.picture = np.zeros((8, 8, 1), np.uint8)
        self.picture[:, slice(4) if self.np_random.integers(2) else slice(4, 8)] = 255
        return self.picture


class Nested(gym.Env):
    """Pays for an action that copies a number hidden in a nested observation."""

    def __init__(self, discrete=False, reverse_keys=False):
        parts = [
            ("goal/x", Box(-1, 1, (1,), np.float64)),
            (
                "clutter",
                Tuple([Discrete(3, start=-1), Box(0, 1, (2, 2)), MultiDiscrete([2, 3]), MultiBinary(2)]),
            ),
        ]
        self.observation_space = Dict(parts[::-1] if reverse_keys else parts)
        self.action_space = Discrete(2, start=5) if discrete else Box(-2, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -float(np.abs(self.ideal(self.obs) - action).sum())
        self.obs = self.observation_space.sample()
        return self.obs, reward, False, False, {}

    def ideal(self, obs):
        if isinstance(self.action_space, Discrete):
            return 5 + int(obs["goal/x"][0] > 0)
        return (1 + 2 * obs["goal/x"]).astype(np.float32)


class Anything(gym.Env):
    """Random observations of a given kind. Some episodes terminate."""

    def __init__(self, observed="vector", discrete=False):
        vector, picture = Box(-1, 1, (2,)), Box(0, 255, (5, 6, 3), np.uint8)
        self.observation_space = {
            "vector": vector,
            "image": picture,
            "nested": Dict(
                [("z", Tuple([Discrete(3), picture])), ("a", vector), ("m", Box(0, 255, (1, 5, 5), np.uint8))]
            ),
            "goal": Dict(observation=vector, achieved_goal=vector, desired_goal=vector),
        }[observed]
        self.action_space = Discrete(3) if discrete else Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        ends = self.np_random.random() < 0.1
        return self.observation_space.sample(), float(np.sum(action)), ends, False, {}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)

    def idle(self, obs):
        assert self.observation_space.contains(obs)
        return 1 if isinstance(self.action_space, Discrete) else [0.5, -1]


class Faulty(Line):
    """Goes wrong at its `after`-th step, in the given way."""

    def __init__(self, fault, after=30):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.left -= 1
        if self.fault == "chatter":
            print("chatter")
        if self.fault == "unseeded":
            obs += np.float32(np.random.default_rng().normal(0, 1e-3))
        if self.left <= 0:
            match self.fault:
                case "exception":
                    raise RuntimeError("the gearbox is stuck")
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "hang":
                    print("hanging", file=sys.stderr, flush=True)
                    time.sleep(60)
                case "native-hang":  # it holds the interpreter lock, and no signal handler runs
                    print("hanging", file=sys.stderr, flush=True)
                    sum(itertools.repeat(0, 10**11))
                case "nan-obs":
                    obs[0] = np.nan
                case "huge-reward":
                    reward = 1e30
        return obs, reward, *rest


def balance(obs):
    return np.clip(-4 * obs, -1, 1)


def go_home(obs, home=0.8):
    return np.clip(3 * (home - obs), -1, 1)


def stop_short(obs):
    return go_home(obs, home=0.68)


def fetch(obs):
    hand, crate, goal = obs.reshape(3, 2)
    way = ((goal if np.linalg.norm(hand - crate) < 0.2 else crate) - hand) / 0.2
    return way / max(1, np.abs(way).max())


def point_at_lamp(picture):
    return np.float32([-0.7 if picture[0, 0, 0] else 0.7])


def run_right(obs):
    return np.ones(1, np.float32)


gym.register("Counting-v0", Counting, max_episode_steps=5)
gym.register("StayAlive-v0", Line, max_episode_steps=40, kwargs={"wage": 1.0, "drift": 0.1})
gym.register("FinishFast-v0", Line, max_episode_steps=40, kwargs={"wage": -1.0, "drift": -0.05})
gym.register("Homing-v0", Homing, max_episode_steps=25)
gym.register("Fetch-v0", Fetch, max_episode_steps=40)
gym.register("Lamp-v0", Lamp, max_episode_steps=10)
gym.register("Nested-v0", Nested, max_episode_steps=10)
gym.register("Faulty-v0", Faulty, max_episode_steps=40)
gym.register("Anything-v0", Anything, max_episode_steps=7)

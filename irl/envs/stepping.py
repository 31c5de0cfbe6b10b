"""One env behind the space boundary. It never resets by itself, so no transition crosses a reset."""

from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from irl.config.schema import WorkersConfig
from irl.envs.factory import EnvFactory
from irl.envs.worker import WorkerEnv


class Outcome(NamedTuple):
    next_obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


def open_env(factory: EnvFactory, workers: WorkersConfig) -> gym.Env:
    return WorkerEnv(factory, workers.timeout) if workers.enabled else factory.make()


class FlatEnv:
    """A step has two halves, so that envs in other processes can work at the same time."""

    def __init__(self, factory: EnvFactory, workers: WorkersConfig) -> None:
        self.env, self.spaces = open_env(factory, workers), factory.spaces

    def reset(self, seed: int) -> np.ndarray:
        return self.spaces.encode_obs(self.env.reset(seed=seed)[0])

    def begin_step(self, action: np.ndarray) -> None:
        env, raw = self.env, self.spaces.decode_action(action)
        self._finish = env.begin_step(raw) if isinstance(env, WorkerEnv) else partial(env.step, raw)

    def end_step(self) -> Outcome:
        raw, reward, terminated, truncated, _ = self._finish()
        return Outcome(self.spaces.encode_obs(raw), float(reward), bool(terminated), bool(truncated))

    def close(self) -> None:
        self.env.close()

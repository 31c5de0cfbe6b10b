"""Steps several envs with a policy and turns what happens into transitions."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.protocols import Policy
from irl.core.seeding import draw_seed, stream
from irl.core.spaces import Spaces
from irl.envs.factory import EnvFactory
from irl.errors import TrainingError


class Outcome(NamedTuple):
    next_obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


class FlatEnv:
    """One env behind the space boundary. It never resets by itself, so no transition crosses a reset."""

    def __init__(self, env: gym.Env, spaces: Spaces) -> None:
        self.env, self.spaces = env, spaces

    def reset(self, seed: int) -> np.ndarray:
        return self.spaces.encode_obs(self.env.reset(seed=seed)[0])

    def step(self, action: np.ndarray) -> Outcome:
        raw, reward, terminated, truncated, _ = self.env.step(self.spaces.decode_action(action))
        return Outcome(self.spaces.encode_obs(raw), float(reward), bool(terminated), bool(truncated))


class Collector:
    def __init__(self, factory: EnvFactory, n_envs: int, policy: Policy, seed: int) -> None:
        self.policy = policy
        self.envs = [FlatEnv(factory.make(), factory.spaces) for _ in range(n_envs)]
        self.episode_seeds, self.exploration = stream(seed, "episodes"), stream(seed, "exploration")
        self.obs = np.zeros((n_envs, factory.spaces.obs_size), np.float32)
        self.carry = np.zeros((n_envs, policy.carry_size), np.float32)
        self.returns = np.zeros(n_envs)
        self.finished_returns: list[float] = []
        for index in range(n_envs):
            self._start_episode(index)

    def step(self) -> np.ndarray:
        """One step of every env, as rows in the order of `Batch.pack`."""
        actions, self.carry = self.policy.act(self.obs, self.carry, self.exploration)
        if not np.isfinite(actions).all():
            raise TrainingError("The policy gave a non-finite action.")
        rows = []
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            outcome = env.step(action)
            rows.append(np.concatenate([self.obs[index], action, outcome.next_obs, outcome[1:]]))
            self.obs[index] = outcome.next_obs
            self.returns[index] += outcome.reward
            if outcome.terminated or outcome.truncated:
                self.finished_returns.append(float(self.returns[index]))
                self._start_episode(index)
        return np.array(rows, np.float32)

    def close(self) -> None:
        for env in self.envs:
            env.env.close()

    def _start_episode(self, index: int) -> None:
        self.obs[index] = self.envs[index].reset(draw_seed(self.episode_seeds))
        self.carry[index] = self.returns[index] = 0

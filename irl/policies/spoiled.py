"""Copies of a policy that are made worse, to show a reward what it should rank lower."""

from typing import Any

import gymnasium as gym
import numpy as np

from irl.core.protocols import Controller
from irl.core.seeding import stream
from irl.envs.factory import EnvFactory

NOISE_STEPS = 10  # for which a draw of a device's noise lasts, where it does not last the episode


class Disturbed:
    """A policy with a share of its actions replaced by random ones."""

    def __init__(self, policy: Controller, random: Controller, share: float) -> None:
        self.policy, self.random, self.share = policy, random, share

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        action, state = self.policy.predict(observation, state, episode_start, deterministic)
        return (self.random.predict(observation)[0] if self._rng.random() < self.share else action), state

    def seed(self, seed: int) -> None:
        self._rng = stream(seed, "disturbance")
        self.policy.seed(seed)
        self.random.seed(seed)


class Held:
    """Leans a policy towards one action for a whole episode: rest, or else a random one.

    Noise averages out, but this is wrong in the same way at each step, as a badly trained policy is.
    """

    def __init__(self, policy: Controller, env: EnvFactory, share: float, at_rest: bool = False) -> None:
        self.policy, self.spaces, self.share, self.at_rest = policy, env.spaces, share, at_rest
        self.random = env.gate.random_policy(env.spaces)
        self._held: Any = None

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        action, state = self.policy.predict(observation, state, episode_start, deterministic)
        if self._held is None or self._is_forbidden(observation):
            self._held = self._choose(observation)
        if isinstance(self.spaces.action, gym.spaces.Box):
            return action + self.share * (self._held - action), state
        return (self._held if self._rng.random() < self.share else action), state

    def seed(self, seed: int) -> None:
        self.policy.seed(seed)
        self.random.seed(seed)
        self._rng, self._held = stream(seed, "disturbance"), None

    def _choose(self, observation: Any) -> Any:
        space = self.spaces.action
        if self.at_rest and type(space) is gym.spaces.Box:  # the shares of a simplex cannot all be zero
            return np.clip(0, space.low, space.high)
        return self.random.predict(observation)[0]

    def _is_forbidden(self, observation: Any) -> bool:
        spaces = self.spaces
        if not spaces.mask.parts:
            return False
        forbidden = spaces.mask.forbidden(spaces.encode_obs(observation))
        return bool((spaces.encode_action(self._held) * forbidden).any())


def slightly_disturbed(policy: Controller, env: EnvFactory) -> dict[str, Controller]:
    """For a device, which small noise moves only if it lasts."""
    holds = {"noisy": NOISE_STEPS, "biased": env.time_limit}
    return {name: env.gate.disturbance(policy, env.spaces, hold) for name, hold in holds.items()}

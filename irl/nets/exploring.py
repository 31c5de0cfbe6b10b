"""Noise for a policy that has none of its own."""

import math
from collections.abc import Callable

import numpy as np

from irl.config.agents import ExplorationConfig
from irl.core.protocols import Policy
from irl.core.spaces import Spaces


class Exploring:
    """Adds noise to continuous actions, and makes a share of all actions uniformly random.

    The carry is the last noise, which Ornstein-Uhlenbeck noise goes on from.
    """

    def __init__(
        self, policy: Policy, spaces: Spaces, config: ExplorationConfig, step: Callable[[], int], sample: bool
    ) -> None:
        """`step` gives the steps so far. With `sample`, the policy's own randomness is used too."""
        self.policy, self.spaces, self.config, self.step, self.sample = policy, spaces, config, step, sample
        self.carry_size = spaces.action_size

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, _ = self.policy.act(obs, carry[:, :0], rng if self.sample else None)
        if rng is None:
            return actions, carry
        if self.spaces.discrete:
            uniform = np.eye(self.carry_size)[rng.integers(self.carry_size, size=len(obs))]
        else:
            kept = 1 - self.config.pull if self.config.noise == "ou" else 0
            # Scaled so that both kinds settle at the same deviation.
            carry = kept * carry + rng.normal(0, self.config.std * math.sqrt(1 - kept**2), carry.shape)
            actions, uniform = (actions + carry).clip(-1, 1), rng.uniform(-1, 1, carry.shape)
        at_random = rng.random((len(obs), 1)) < self.random_share()
        return np.where(at_random, uniform, actions).astype(np.float32), carry.astype(np.float32)

    def random_share(self) -> float:
        if self.step() < self.config.uniform_steps:
            return 1.0
        steps = self.config.random_steps
        return max(self.config.random_share, 1 - self.step() / steps if steps else 0)

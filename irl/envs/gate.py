"""What may be sent to an env beyond a policy's own actions.

A simulator's gate is open, and takes anything within the action space. A device's is closed. It takes a
policy's actions with a little noise, and the run's `Spaces` keep those within the demos' range.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from irl.config.schema import Config, GateConfig
from irl.core.actions import LEAST_RANGE, NO_BOUND
from irl.core.parts import map_parts
from irl.core.protocols import Controller, Policy
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.errors import InputError

ALLOW = "If random actions are safe in this env, add --random-actions."


class Gate(NamedTuple):
    open: bool = True
    noise: float = GateConfig().noise  # as a share of each action's range, while it is closed
    minds_masks: bool = False  # whether an env is refused whose action mask no policy can see

    @classmethod
    def of(cls, config: Config) -> "Gate":
        return cls(not config.gated, config.gate.noise, minds_masks=not config.random_actions)

    def require_open(self, work: str) -> None:
        if not self.open:
            raise InputError(f"{work} takes random actions, which a device is not sent. {ALLOW}")

    def random_policy(self, spaces: Spaces) -> Controller:
        self.require_open("Random play")
        return _RandomPolicy(spaces)

    def admitted(self, policy: Controller, spaces: Spaces) -> Controller:
        """A policy with these spaces, which behind a closed gate keeps its numbers to its demos' range."""
        reach = spaces.demonstrated
        if self.open or reach is None or reach.margin is not None:
            return policy
        return _ConfinedPolicy(policy, spaces.with_reach(reach._replace(margin=LEAST_RANGE)))

    def disturbance(self, policy: Controller, spaces: Spaces, hold: int = 1) -> Controller:
        """The furthest from `policy` that may be played. Behind a closed gate, noise lasts `hold` steps."""
        if self.open:
            return _RandomPolicy(spaces)
        if spaces.coding.any_unbounded:
            self.require_open("With unbounded actions, and no demos to give their range, noise")
        return _NoisyPolicy(policy, spaces, self.noise, hold)

    def around(self, explorer: Policy, own: Policy, spaces: Spaces) -> Policy:
        """An agent's exploration, kept to legal actions, and behind a closed gate near those of `own`."""
        if self.open and not spaces.mask.parts:
            return explorer
        return _GatedExplorer(explorer, own, spaces, self)


def legal(actions: np.ndarray, obs: np.ndarray, spaces: Spaces, rng: np.random.Generator) -> np.ndarray:
    """Coded actions, in which each forbidden option has given way to a random legal one."""
    # The largest of each choice wins. An option that the demos never chose is better than an illegal one.
    lots = rng.random(actions.shape) + 2 * actions - 4 * spaces.mask.unused - 8 * spaces.mask.illegal(obs)
    return np.where(spaces.coding.choices, spaces.encode_action(spaces.decode_action(lots)), actions)


def within_noise(
    wanted: np.ndarray,
    own: np.ndarray,
    obs: np.ndarray,
    spaces: Spaces,
    noise: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The rows of coded actions that are nearest to `wanted`, of those that may stand in for `own`.

    A number moves by at most `noise` of its range. Choices change in that share of the rows, if legal.
    """
    numbers = wanted.clip(own - 2 * noise, own + 2 * noise).clip(-1, 1)
    if spaces.continuous:
        return numbers
    is_legal = (wanted * spaces.mask.forbidden(obs) == 0).all(-1, keepdims=True)
    may_differ = rng.random(is_legal.shape) < noise
    return np.where(spaces.coding.choices, np.where(is_legal & may_differ, wanted, own), numbers)


class _GatedExplorer:
    def __init__(self, explorer: Policy, own: Policy, spaces: Spaces, gate: Gate) -> None:
        self.explorer, self.own, self.spaces, self.gate = explorer, own, spaces, gate
        self.carry_size = explorer.carry_size

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert rng is not None
        if self.gate.open:
            wanted, carry = self.explorer.act(obs, carry, rng)
            return legal(wanted, obs, self.spaces, rng), carry
        own, _ = self.own.act(obs, carry[:, : self.own.carry_size], None)
        own = own.copy()  # a compiled step reuses its output
        wanted, carry = self.explorer.act(obs, carry, rng)
        return within_noise(wanted, own, obs, self.spaces, self.gate.noise, rng), carry


class _RandomPolicy:
    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._space = spaces, map_parts(_for_sampling, copy.deepcopy(spaces.action))
        self._rng = np.random.default_rng()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        spaces, action = self._spaces, self._space.sample()
        if spaces.mask.parts:
            obs = spaces.encode_obs(observation)
            action = spaces.decode_action(legal(spaces.encode_action(action), obs, spaces, self._rng))
        return action, None

    def seed(self, seed: int) -> None:
        self._space.seed(seed)
        self._rng = stream(seed, "legal choices")


class _ConfinedPolicy(NamedTuple):
    policy: Controller
    spaces: Spaces  # whose coding clips

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        action, state = self.policy.predict(observation, state, episode_start, deterministic)
        return self.spaces.decode_action(self.spaces.encode_action(action)), state

    def seed(self, seed: int) -> None:
        self.policy.seed(seed)


class _NoisyPolicy:
    def __init__(self, policy: Controller, spaces: Spaces, noise: float, hold: int) -> None:
        self._policy, self._spaces, self._noise, self._hold = policy, spaces, noise, hold
        self._rng, self._calls = np.random.default_rng(), 0

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        spaces = self._spaces
        if self._calls % self._hold == 0:
            self._draw = self._rng.uniform(-1, 1, spaces.action_size)
        self._calls += 1
        action, state = self._policy.predict(observation, state, episode_start, deterministic)
        own = spaces.encode_action(action)
        chosen = spaces.encode_action(spaces.decode_action(self._draw))
        wanted = np.where(spaces.coding.choices, chosen, own + 2 * self._noise * self._draw)
        obs = spaces.encode_obs(observation)
        return spaces.decode_action(within_noise(wanted, own, obs, spaces, self._noise, self._rng)), state

    def seed(self, seed: int) -> None:
        self._policy.seed(seed)
        self._rng, self._calls = stream(seed, "noise"), 0


def _for_sampling(space: Space) -> Space:
    """Gymnasium would draw uniformly up to the largest float, where an env means that there is no bound."""
    if type(space) is not Box:
        return space
    low = np.where(space.low <= -NO_BOUND, -np.inf, space.low)
    high = np.where(space.high >= NO_BOUND, np.inf, space.high)
    return Box(low, high, dtype=space.low.dtype.type)

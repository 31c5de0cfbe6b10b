"""Finite MDPs, read from the table `P` that Gymnasium's toy-text envs publish."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from irl.envs.guard import Guard

if TYPE_CHECKING:
    from irl.core.batch import Batch

# Dense tables of states x actions x states have to fit in memory.
MOST_STATES = 1000


@dataclass(frozen=True)
class FiniteMDP:
    """Tables over [state, action, next state]."""

    transitions: np.ndarray  # probabilities
    continuing: np.ndarray  # the part of each probability in which the episode goes on
    rewards: np.ndarray  # what cannot happen is given the mean of what can
    shape: tuple[int, ...]  # of the grid that the states lie on, for pictures

    @classmethod
    def of(cls, env: gym.Env) -> Self | None:
        """None for any other env, or one whose wrappers may have changed what the table describes."""
        core: Any = env.unwrapped
        spaces = core.observation_space, core.action_space
        if not hasattr(core, "P") or not is_unchanged(env):
            return None
        if not all(isinstance(s, Discrete) and s.start == 0 and s.n <= MOST_STATES for s in spaces):
            return None
        states, actions = (int(space.n) for space in spaces)
        transitions, continuing, expected = np.zeros((3, states, actions, states))
        try:
            for state, action in np.ndindex(states, actions):
                for chance, successor, reward, terminated in core.P[state][action]:
                    transitions[state, action, successor] += chance
                    continuing[state, action, successor] += chance * (not terminated)
                    expected[state, action, successor] += chance * reward
        except (TypeError, ValueError, LookupError):  # the name P is used for something else
            return None
        if not np.allclose(transitions.sum(-1), 1, atol=1e-4):
            return None
        means = expected.sum(-1, keepdims=True).repeat(states, -1)
        rewards = np.divide(expected, transitions, out=means, where=transitions > 0)
        shape = getattr(core, "shape", (getattr(core, "nrow", 1), getattr(core, "ncol", 1)))
        fits = np.shape(shape) == (2,) and np.prod(shape) == states
        return cls(transitions, continuing, rewards, tuple(shape) if fits else (1, states))

    @property
    def terminates(self) -> bool:
        return bool((self.continuing < self.transitions).any())

    def batch(self, states: np.ndarray, actions: np.ndarray, successors: np.ndarray) -> "Batch":
        """Transitions, given by number, as networks take them."""
        import torch  # here, since env workers load this module

        from irl.core.batch import Batch

        state_codes, action_codes = (torch.eye(size) for size in self.transitions.shape[:2])
        zeros = torch.zeros(len(states))
        return Batch(state_codes[states], action_codes[actions], state_codes[successors], zeros, zeros, zeros)


_HARMLESS = (
    Guard,
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
)


def is_unchanged(env: gym.Env) -> bool:
    """Whether no wrapper can have altered the observations, actions or rewards."""
    return not isinstance(env, gym.Wrapper) or (isinstance(env, _HARMLESS) and is_unchanged(env.env))

"""An env that someone else's program steps. Training asks it from a thread, and waits for the answers."""

from queue import SimpleQueue
from typing import Any

import gymnasium as gym

HUNG_UP = object()  # from either side, that no more will come


class HungUp(Exception):
    """The program has stopped reporting."""


class DrivenEnv(gym.Env):
    """It cannot be reset: within an episode, `reset` goes on from where that episode is."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, time_limit: int | None) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.time_limit = time_limit
        self.reports: SimpleQueue[Any] = SimpleQueue()  # an episode's first observation, then its steps
        self.actions: SimpleQueue[Any] = SimpleQueue()
        self.elapsed, self._obs, self._ended = 0, None, True
        self.episodic = time_limit is not None  # or else, once an episode has been seen to end

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._ended:
            self._obs, self._ended = self._report(), False
        return self._obs, {}

    def step(self, action: Any) -> Any:
        self.actions.put(action)
        self._obs, reward, terminated, truncated, info = self._report()
        self._ended = terminated or truncated
        self.episodic |= bool(self._ended)
        self.elapsed = 0 if self._ended else self.elapsed + 1
        return self._obs, reward, terminated, truncated, info

    def _report(self) -> Any:
        if (report := self.reports.get()) is HUNG_UP:
            raise HungUp
        return report

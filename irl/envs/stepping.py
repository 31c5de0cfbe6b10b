"""One env behind the space boundary. It never resets by itself, so no transition crosses a reset."""

from typing import NamedTuple, Protocol

import numpy as np

from irl.envs.factory import EnvFactory


class Outcome(NamedTuple):
    next_obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


class FlatEnv(Protocol):
    """A step has two halves, so that envs in other processes can work at the same time."""

    def reset(self, seed: int) -> np.ndarray: ...

    def begin_step(self, action: np.ndarray) -> None: ...

    def end_step(self) -> Outcome: ...

    def close(self) -> None: ...


class LocalEnv:
    def __init__(self, factory: EnvFactory) -> None:
        self.env, self.spaces = factory.make(), factory.spaces

    def reset(self, seed: int) -> np.ndarray:
        return self.spaces.encode_obs(self.env.reset(seed=seed)[0])

    def begin_step(self, action: np.ndarray) -> None:
        self._action = self.spaces.decode_action(action)

    def end_step(self) -> Outcome:
        raw, reward, terminated, truncated, _ = self.env.step(self._action)
        return Outcome(self.spaces.encode_obs(raw), float(reward), bool(terminated), bool(truncated))

    def close(self) -> None:
        self.env.close()

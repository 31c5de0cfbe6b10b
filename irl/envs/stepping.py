"""One env behind the space boundary. It never resets by itself, so no transition crosses a reset."""

from typing import NamedTuple

import numpy as np

from irl.config.schema import WorkersConfig
from irl.core.proposing import proposal
from irl.core.protocols import Controller
from irl.core.trees import Tree
from irl.envs.factory import EnvFactory
from irl.envs.guard import info_entry, require_finite
from irl.envs.opening import begin_step, open_env

NO_ENTRY = np.empty(0, np.float32)


class Outcome(NamedTuple):
    next_obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    entry: np.ndarray = NO_ENTRY  # of the info, flattened, where the run reads one

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


class FlatEnv:
    """A step has two halves, so that envs in other processes can work at the same time.

    It holds each action for `action_repeat` steps of the env, and observes the last `frames` results.
    Ahead of those it puts the action of any `base`.
    """

    def __init__(
        self,
        factory: EnvFactory,
        workers: WorkersConfig,
        frames: int = 1,
        action_repeat: int = 1,
        base: Controller | None = None,
    ) -> None:
        self.env, self.spaces = open_env(factory, workers), factory.spaces
        self.frames, self.action_repeat, self.info_key = frames, action_repeat, factory.info_key
        self.base = base

    def reset(self, seed: int) -> np.ndarray:
        raw, self._base_state = self.env.reset(seed=seed)[0], None
        self._obs = np.tile(self.spaces.encode_obs(raw), self.frames)
        return self._observed(raw, starts=True)

    def begin_step(self, action: np.ndarray) -> None:
        self._action, self._finish = action, begin_step(self.env, self.spaces.decode_action(action))

    def end_step(self) -> Outcome:
        raw, reward, terminated, truncated, info = self._finish()
        for _ in range(self.action_repeat - 1):
            if terminated or truncated:
                break
            raw, more, terminated, truncated, info = self.env.step(self.spaces.decode_action(self._action))
            reward += more
        frame = self.spaces.encode_obs(raw)
        self._obs = frame if self.frames == 1 else np.concatenate([self._obs[len(frame) :], frame])
        entry = info_entry(info, self.info_key) if self.info_key else NO_ENTRY
        return Outcome(
            self._observed(raw, starts=False), float(reward), bool(terminated), bool(truncated), entry
        )

    def _observed(self, raw: Tree, starts: bool) -> np.ndarray:
        if not self.base:
            return self._obs
        require_finite(self._obs)  # or the base would be blamed for it
        action, self._base_state = proposal(self.base, self.spaces, raw, self._base_state, starts)
        return np.concatenate([action, self._obs])

    def close(self) -> None:
        self.env.close()

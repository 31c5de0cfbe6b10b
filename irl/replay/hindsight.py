"""Hindsight replay (Andrychowicz et al., 2017): what an episode reached later is taken as its goal."""

from collections.abc import Callable

import numpy as np
import torch

from irl.core.batch import REWARD, TERMINATED, TRUNCATED, Batch
from irl.core.spaces import Spaces
from irl.replay.buffer import Replay

# From [N, size] achieved and desired goals: the rewards, and whether each ends the episode, if any can.
GoalRules = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Hindsight:
    """It saves nothing, since the ends of episodes are read from the replay."""

    def __init__(self, replay: Replay, spaces: Spaces, share: float, rules: GoalRules) -> None:
        assert spaces.goals
        self.replay, self.spaces, self.share, self.rules = replay, spaces, share, rules
        self._achieved, self._desired = (part.columns for part in spaces.goals)
        self._ends = [np.empty(0, np.int64)] * replay.n_envs
        self._scanned = 0

    def relabel(self, windows: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> None:
        """Change [..., n, B, row] windows in place. All the steps of one get the same goal."""
        chosen = rng.random(starts.shape) < self.share
        if not chosen.any():
            return
        by_start = np.moveaxis(windows, -3, -2)
        rows = by_start[chosen]
        batch = self._view(rows)
        goals = self._frames(self._view(self.replay[self._later(starts[chosen], rng)]).next_obs)
        goals = goals[:, None, -1:, self._achieved]
        obs, next_obs = self._frames(batch.obs), self._frames(batch.next_obs)
        obs[..., self._desired] = next_obs[..., self._desired] = goals

        newest = next_obs[:, :, -1].reshape(-1, self.spaces.obs_size)
        rewards, reached = self.rules(newest[:, self._achieved], newest[:, self._desired])
        rows[..., REWARD] = rewards.reshape(rows.shape[:-1])
        if reached is not None:
            # The episode still stops where it stopped, but that is a true end only if the new goal says so.
            rows[..., TRUNCATED] = rows[..., TERMINATED:].max(-1)
            rows[..., TERMINATED] = reached.reshape(rows.shape[:-1])
        by_start[chosen] = rows

    def _view(self, rows: np.ndarray) -> Batch:
        return Batch.unpack(torch.from_numpy(rows), self.spaces)

    def _frames(self, obs: torch.Tensor) -> np.ndarray:
        return obs.unflatten(-1, (-1, self.spaces.obs_size)).numpy()

    def _later(self, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each position, an even choice of itself and the later steps of its episode."""
        replay, last = self.replay, np.empty_like(starts)
        new = replay.newest(replay.added - self._scanned)
        new, self._scanned = new[replay.ends_episode(new)], replay.added
        for env, known in enumerate(self._ends):
            kept = known[known.searchsorted(replay.added - len(replay)) :]
            self._ends[env] = ends = np.append(kept, new[new % replay.n_envs == env])
            own = starts % replay.n_envs == env
            last[own] = np.append(ends, replay.added - replay.n_envs + env)[ends.searchsorted(starts[own])]
        return starts + replay.n_envs * rng.integers((last - starts) // replay.n_envs + 1)

"""A replay that keeps a frame of motion beside each transition."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import REWARD, SCALARS, TERMINATED
from irl.core.motion import Motion
from irl.core.protocols import State
from irl.core.table import Table
from irl.replay.buffer import Replay


class MotionReplay(Replay):
    """Windows are put together as they are read, so a longer one takes no more memory.

    A `Batch` has no place for them. So rows are relabelled as they are gathered, by `reward` as it is then.
    """

    def __init__(self, table: Table, new_table: Callable[..., Table], n_envs: int, motion: Motion) -> None:
        super().__init__(table, n_envs)
        self.motion = motion
        # A frame, and whether it is its episode's last. The oldest row's window reaches further back.
        self.frames = new_table(len(table) + motion.frames * n_envs, np.zeros(motion.size + 1, bool))
        self.reward: Callable[[Tensor, Tensor, Tensor], Tensor]  # of windows, env rewards and terminations

    def add(self, rows: np.ndarray | Tensor) -> None:
        """Where frames come from an entry of info, it precedes each row."""
        rows, size = torch.as_tensor(rows), self.motion.source_size
        source = rows[:, :size] if self.motion.info else rows[:, -SCALARS - size : -SCALARS]
        ends = rows[:, TERMINATED:].amax(1, keepdim=True)
        slots = np.arange(self.added, self.added + len(rows)) % len(self.frames)
        self.frames[slots] = torch.cat([self.motion.frame(source), ends], 1)
        super().add(rows[:, size:] if self.motion.info else rows)

    def cut_episodes(self, envs: np.ndarray) -> None:
        super().cut_episodes(envs)
        if self.added:
            frames = self.frames[slots := self.newest(self.n_envs)[envs] % len(self.frames)]
            frames[:, -1] = 1
            self.frames[slots] = frames

    def motion_windows(self, positions: np.ndarray) -> Tensor:
        """[..., frames * size], oldest first. An episode's first frame stands in for those before it."""
        window, began = [self._frames_at(positions)[..., :-1]], torch.tensor(False)
        for age in range(1, self.motion.frames):
            before = positions - age * self.n_envs
            earlier = self._frames_at(before)
            precedes_run = torch.from_numpy(before < 0)[..., None].to(earlier.device)
            began = began | (earlier[..., -1:] > 0) | precedes_run
            window.append(torch.where(began, window[-1], earlier[..., :-1]))
        return torch.cat(window[::-1], -1)

    def terminated(self, positions: np.ndarray) -> Tensor:
        return torch.as_tensor(super().gather(positions))[:, TERMINATED].contiguous()

    def gather(self, positions: np.ndarray) -> Any:
        rows = super().gather(positions)
        view = torch.as_tensor(rows)
        windows = self.motion_windows(positions)
        view[..., REWARD] = self.reward(windows, view[..., REWARD], view[..., TERMINATED])
        return rows

    def state(self) -> State:
        return super().state() | {"motion": self.frames.state(min(self.added, len(self.frames)))}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.frames.restore(state["motion"])

    def _frames_at(self, positions: np.ndarray) -> Tensor:
        return torch.as_tensor(self.frames.gather(positions.clip(0) % len(self.frames)))

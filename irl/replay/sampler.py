"""What an off-policy agent is fed: which rows are drawn, and how they change before they are rewarded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.compile.burst import Burst
from irl.config.default import OffPolicyConfig
from irl.core.batch import REWARD, TRUNCATED
from irl.core.protocols import Metrics
from irl.replay.buffer import Replay
from irl.replay.hindsight import Hindsight
from irl.replay.priorities import Priorities

# Batches are gathered together, which costs little more than one, up to this many numbers.
GATHERED_NUMBERS = 2**22


class Sample(NamedTuple):
    windows: Tensor  # [n, B, row]
    starts: np.ndarray  # the positions of the replay's rows, which come first
    weights: Tensor | None  # [B], where rows are drawn by priority


@dataclass(frozen=True)
class Sampler:
    replay: Replay
    config: OffPolicyConfig
    rng: np.random.Generator
    augment: Callable[[Tensor], Tensor]
    priorities: Priorities | None = None
    hindsight: Hindsight | None = None
    demos: Replay | None = None  # the reward column marks their rows with 1
    demo_share: float = 0.5  # of each batch

    @property
    def demo_rows(self) -> int:
        return int(self.demo_share * self.config.batch_size) if self.demos else 0

    def draw(self, batches: int) -> Iterator[Sample]:
        """The rows are chosen now, and gathered as they are needed."""
        size = self.config.batch_size
        shape = batches, size - self.demo_rows
        if self.priorities is None:
            return self._gathered(self.replay.draw(shape, self.rng, self.config.recency), [None] * batches)
        starts, weights = self.priorities.draw(shape, self.rng)
        weights = np.pad(weights, [(0, 0), (0, size - shape[1])], constant_values=1)
        return self._gathered(starts, list(torch.from_numpy(weights)))

    def feed(self, burst: Burst, step: Callable[..., Metrics], sample: Sample, *inputs: Tensor) -> Metrics:
        """Call a step on a sample. Given weights, it reports each row's `errors`, which set priorities."""
        if self.priorities is None:
            return burst.call(step, sample.windows, *inputs)
        burst.catch_up()
        metrics = dict(step(sample.windows, *inputs, sample.weights))
        self.priorities.update(sample.starts, metrics.pop("errors")[: len(sample.starts)].cpu().numpy())
        return metrics

    def _gathered(self, starts: np.ndarray, weights: list[Tensor | None]) -> Iterator[Sample]:
        numbers = self.config.n_steps * self.config.batch_size * len(self.replay.table.pixels)
        together = max(GATHERED_NUMBERS // numbers, 1)
        for first in range(0, len(starts), together):
            some = starts[first : first + together]
            windows = self.replay.windows(some, self.config.n_steps)
            if self.hindsight or self.demos:  # which work in NumPy
                windows = torch.as_tensor(windows).numpy(force=True)
            if self.hindsight:
                self.hindsight.relabel(windows, some, self.rng)
            if self.demos:
                windows = self._with_demos(windows, self.demos)
            yield from map(Sample, self.augment(torch.as_tensor(windows)), some, weights[first:])

    def _with_demos(self, windows: np.ndarray, demos: Replay) -> np.ndarray:
        starts = demos.draw((len(windows), self.demo_rows), self.rng)
        expert = demos.windows(starts, self.config.n_steps)
        windows[..., REWARD], expert[..., REWARD] = 0, 1
        expert[..., TRUNCATED] = 1  # single steps, since the demos' rows need not follow each other
        return np.concatenate([windows, expert], axis=-2)

"""What a run gives its method, its agent and their learners."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import call
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from irl.compile.backend import Backend, Step
from irl.config.fields import Schedule
from irl.config.schema import Config
from irl.core.batch import REWARD, Batch
from irl.core.optim import scheduled
from irl.core.plugins import Plugins
from irl.core.protocols import Controller
from irl.core.spaces import Spaces
from irl.demos.expert import ExpertData
from irl.envs.factory import EnvFactory
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from irl.replay.priorities import Priorities
from irl.replay.sampler import GATHERED_NUMBERS
from irl.replay.shifts import shifted
from irl.replay.weighted import WeightedReplay

if TYPE_CHECKING:
    from irl.cloning.prior import Cloning

SPREAD_ROWS = 16_384

C_co = TypeVar("C_co", bound=Config, covariant=True)


class HasRate(Protocol):
    @property
    def lr(self) -> float: ...
    @property
    def lr_schedule(self) -> Schedule: ...


@dataclass
class Context(Generic[C_co]):
    """A step here is one row of the replay, however many env steps its action was held for.

    Transitions are sampled as packed rows, so that a compiled function takes few tensors.
    """

    config: C_co
    env: EnvFactory
    actor: Actor  # the policy network, which acts and is saved
    replay: Replay
    rng: np.random.Generator  # a checkpoint holds its state
    backend: Backend
    budget: int  # steps in the whole run
    warmup: int  # steps before the first update
    priorities: Priorities | None = None
    expert_data: ExpertData | None = None
    expert: Controller | None = None  # for a method that asks one
    base: Controller | None = None  # the frozen policy that the actor corrects
    plugins: Plugins = field(default_factory=dict)
    cloning: "Cloning | None" = None  # where the actor starts as a clone of the demos
    run_burst: Callable[[Callable[[], None]], None] = call  # the agent's, during which the env may step
    clock: Callable[[], int] | None = None  # the steps so far, where the replay lags behind them
    stored_counts: list[int] = field(default_factory=list)  # rewards given to each `store_rewards`

    @property
    def spaces(self) -> Spaces:
        return self.actor.spaces

    @cached_property
    def demos(self) -> Replay:
        assert self.expert_data, "This run has no demos."
        return self._replay_of(self.expert_data)

    @cached_property
    def cloned(self) -> Replay:
        """The demos' rows that have an action, whether or not they have a next observation."""
        if self.expert_data and self.expert_data.with_lone_rows:
            return self._replay_of(self.expert_data.with_lone_rows)
        return self.demos

    def _replay_of(self, data: ExpertData) -> Replay:
        weighted = data.weighted_groups()
        if weighted:
            return WeightedReplay(data.table, *weighted, self.spaces.tasks)
        return Replay.holding(data.table, self.spaces.tasks)

    def sample_replay(self, count: int, last: int | None = None) -> Tensor:
        """Rows of the policy's own experience, from all of it or from its `last` steps."""
        return self.augment(self.replay.sample(count, self.rng, last))

    def sample_demos(self, count: int) -> Tensor:
        """Rows of the demos, whose rewards are zero unless the method needs "rewards"."""
        return self.augment(self.demos.sample(count, self.rng)) if count else torch.empty(0)

    def sample_cloned(self, count: int) -> Tensor:
        """Rows of the demos to clone, of which only the observation and the action are sure to be real."""
        return self.augment(self.cloned.sample(count, self.rng)) if count else torch.empty(0)

    def batches(self, sample: Callable[[int], Tensor], count: int, size: int) -> Iterator[Tensor]:
        """`count` results of `sample(size)`. Drawing several at once takes little longer than drawing one."""
        together = 1
        if size and not self.spaces.images:
            together += GATHERED_NUMBERS // (size * self.spaces.obs_size)
        for first in range(0, count, together):
            some = min(together, count - first)
            yield from sample(some * size).chunk(some)

    def augment(self, rows: Tensor) -> Tensor:
        return shifted(rows, self.spaces, self.config.encoder.shift, self.rng, self.config.policy.chunk)

    def unpack(self, rows: Tensor) -> Batch:
        return Batch.unpack(rows, self.spaces, self.config.policy.chunk)

    def latest(self, count: int) -> Batch:
        """The newest transitions, oldest first, on the run's device."""
        return self.unpack(self.replay.latest(count).to(self.backend.device))

    def all_demos(self) -> Batch:
        """Every transition of the demos, on the run's device."""
        return self.unpack(self.demos.latest(len(self.demos)).to(self.backend.device))

    def spread_demos(self) -> Batch:
        """Rows to clone from all over the demos, enough for their statistics, where the actor now is."""
        rows = np.unique(np.linspace(0, len(self.cloned) - 1, SPREAD_ROWS).astype(int))
        return self.unpack(torch.from_numpy(self.cloned[rows]).to(self.actor.device))

    def store_rewards(self, rewards: Tensor | np.ndarray) -> None:
        """Write the rewards of the newest transitions, where `stored_reward` reads them."""
        newest = self.replay.newest(len(rewards))
        rows = self.replay[newest]
        rows[:, REWARD] = torch.as_tensor(rewards).numpy(force=True)
        self.replay[newest] = rows
        self.stored_counts.append(len(rewards))

    def updates_due(self, steps: range, per_step: float) -> range:
        """The numbers of the updates that these steps have earned, at `per_step` after the warm-up."""
        before, after = (int(per_step * max(0, step - self.warmup)) for step in (steps.start, steps.stop))
        return range(before, after)

    def learning_rate(self, settings: HasRate, steps: range) -> Tensor:
        """A tensor, since a Python number would be compiled in."""
        return torch.tensor(scheduled(settings.lr, settings.lr_schedule, steps.start, self.budget))

    def compile(self, function: Step, name: str = "update", calls: float | None = None) -> Step:
        """A faster `function`, whose inputs are moved to the run's device.

        It takes tensors, changes only the learners' modules, in place, and returns a dict of tensors. It
        stays eager if it will have too few `calls`, by default one for each step, or cannot be compiled.
        """
        return self.backend.compile(function, name, self.budget if calls is None else calls)


def passes_multiple(steps: range, period: int | None) -> bool:
    """Whether the steps reached a new multiple of the period; never, for None."""
    return period is not None and steps.stop // period > steps.start // period

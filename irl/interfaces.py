"""The parts of a run. A method says what to maximize, an agent maximizes it, and both do so by learners."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from torch import Tensor, nn

from irl.config.fields import Settings
from irl.config.rows import Need, Offer
from irl.config.schema import Config
from irl.context import Context
from irl.core.batch import Batch
from irl.core.protocols import Metrics, Policy, Reward, RowReward
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.nets.acting import Acting
from irl.rewards.network import RewardNet


class Learner:
    """Something that is updated as the run goes on. It samples, and calls its compiled functions.

    All of its state is in the tensors of its `modules`, so that a resumed run equals an unbroken one.
    """

    name: str = "learner"  # its metrics are logged as name/metric
    policy_kind: str | None = None  # if the run's policy needs it beside the actor: see policies/kinds.py

    @cached_property
    def modules(self) -> Mapping[str, nn.Module]:
        """What is checkpointed and moved to the device. By default, the attributes that are modules."""
        own = {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}
        return {self.name: nn.ModuleDict(own)} if own else {}

    def warm_start(self) -> Metrics:
        """Called once, before the first env step."""
        return {}

    def update(self, steps: range) -> Metrics:
        """Called with the steps that have been collected since the last call."""
        return {}

    def after_round(self) -> None:
        """Called after each round of collecting, of which there may be several for one `update`."""

    def actor_replaced(self) -> None:
        """Called when the actor has taken the weights of a better clone, so that copies of it can follow."""

    def demos_added(self) -> None:
        """Called when a resumed run has more demos than its checkpoint had, to renew what came from them."""


class Signal(NamedTuple):
    """What a method gives an agent."""

    reward: Reward | None = None  # computed whenever a batch is drawn, so it is never stale
    learners: Sequence[Learner] = ()  # updated in order, before the agent's
    saved: RewardNet | None = None  # the run's reward file
    replays_demos: bool = False  # demos fill half of each batch, with 1 in the reward column
    row_reward: RowReward | None = None  # fills the reward column of imagined transitions too
    guess_action: Callable[[Batch], Tensor] | None = None  # of a demo's transition, where they have none


def stored_reward(batch: Batch) -> Tensor:
    """The replay's reward column. It holds the env's reward, unless a learner has written another."""
    return batch.reward


class Collection(NamedTuple):
    """The collection schedule, in steps of each env."""

    round_steps: int = 1  # between chances to evaluate and log
    burst_steps: int | None = 20  # between updates; None updates after every round
    warmup: int = 1000  # steps of all envs together before `Context.updates_due` gives any
    replay_size: int = 1_000_000
    sized_by: str = "steps"  # the setting that decides the replay's size


class Part(Struct, forbid_unknown_fields=True):
    """Annotated fields are its settings, which are checked, stored with the run and can be swept."""

    preset: ClassVar[Settings] = {}  # its departures from the run's default settings
    needs: ClassVar[Sequence[Need]] = ()
    offers: ClassVar[Sequence[Offer]] = ()


class Method(Part):
    """A way to learn from demos."""

    warm_starts: ClassVar[bool] = True  # the actor is first standardised by the demos, and clones them

    def build(self, context: Context[Any]) -> Signal:
        """Make the learners and the reward. Networks that are made here draw from the run's seed."""
        raise InputError(f"{type(self).__name__} must define build(context), which returns a Signal.")


class Agent(Part):
    """A policy optimizer. It trains `context.actor`, and does not know where its reward comes from."""

    offers: ClassVar[Sequence[Offer]] = ("continuous", "log_prob")
    keeps_statistics: ClassVar[bool] = False  # without demos, it updates the actor's normalizer itself

    def actor_spaces(self, config: Config, env: Spaces) -> Spaces:
        """What the actor is shown. An agent that adds to the observation does so in its own batches."""
        return env

    def collection(self, config: Config) -> Collection:
        return Collection()

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        """Make the learners that maximize `signal.reward`, in the order of their updates."""
        raise InputError(f"{type(self).__name__} must define learners(context, signal).")

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        """The policy that collects. By default it samples the actor."""
        return sampling_actor(context)


def sampling_actor(
    context: Context[Any],
    calm_share: float = 0,
    correlation: float = 0,
    noise_scale: np.ndarray | None = None,
) -> Policy:
    calls = context.budget / context.replay.n_envs
    return Acting(context.actor, context.backend, calls, calm_share, correlation, noise_scale)

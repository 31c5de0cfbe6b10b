"""What behavioural cloning adds to an agent's loss: a term on the demos, and a pull to the cloned policy."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from irl.config.methods import CloningConfig
from irl.context import Context
from irl.core.optim import copy_buffers, polyak_update
from irl.core.protocols import Metrics
from irl.interfaces import Learner
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution

NO_CLONING = CloningConfig(steps=0, weight=0)

UNIT_DOUBT = 7e-4  # at which each dimension of the action is held with `anchor_weight`
# A young critic is restrained more. It has a slope to learn for each dimension of the action, and after this
# many steps for each, the extra weight has fallen to the lasting one.
PROBATION_STEPS = 10_000


class BCRegularizer(Learner):
    """An agent adds `loss(sample(), obs, policy)` to its actor's loss, and lists this among its learners."""

    name = "anchor"  # here and in `modules`, as stored runs name the penalty

    def __init__(self, context: Context[Any], sibling: Actor | None = None) -> None:
        """A `sibling` of the run's actor was not cloned, and so gets no anchor."""
        self.context, self.actor = context, sibling or context.actor
        self.config: CloningConfig = getattr(context.config, "cloning", NO_CLONING)
        self.batch_size = self.config.batch_size if self.config.weight else 0
        kind = FadingAnchor if self.config.anchor_episodes else CalibratedAnchor
        anchored = self.config.steps and self.config.anchor_weight and not sibling
        self.anchor = kind(context, self.config) if anchored else None
        self.modules = {"guidance": nn.ModuleDict({"anchor": self.anchor})} if self.anchor else {}

    def sample(self) -> Tensor:
        return self.context.sample_cloned(self.batch_size)

    def samples(self, count: int) -> Iterator[Tensor]:
        return self.context.batches(self.context.sample_cloned, count, self.batch_size)

    def loss(self, expert_rows: Tensor, obs: Tensor, policy: Distribution) -> Tensor | float:
        """`policy` is the actor's distribution at the agent's own `obs`."""
        loss = self.anchor.loss(obs, policy) if self.anchor else 0.0
        if self.config.weight:
            loss += self.config.weight * self.actor.cloning_loss(expert_rows)
        return loss

    def warm_start(self) -> Metrics:
        if self.anchor:
            self.anchor.hold(self.actor)
        return {}

    def update(self, steps: range) -> Metrics:
        return self.anchor.update(self.context, steps) if self.anchor else {}


class Anchor(nn.Module):
    """A penalty towards the BC policy in the agent's own states, where a poor critic would undo it."""

    weight: Tensor

    def __init__(self, context: Context[Any], config: CloningConfig) -> None:
        super().__init__()
        self.config, self.cloned = config, copy.deepcopy(context.actor).requires_grad_(False)
        self.register_buffer("weight", torch.tensor(float(config.anchor_weight)))

    def hold(self, clone: Actor) -> None:
        polyak_update(self.cloned, clone, 1)
        copy_buffers(self.cloned, clone)

    def loss(self, obs: Tensor, policy: Distribution) -> Tensor:
        clone = self.cloned(obs)
        return (self.weight * self.trust(obs, clone) * policy.cloning_error(clone.mode())).mean()

    def trust(self, obs: Tensor, clone: Distribution) -> Tensor | float:
        return 1.0

    def update(self, context: Context[Any], steps: range) -> Metrics:
        raise NotImplementedError


class CalibratedAnchor(Anchor):
    """The clone as a Gaussian prior on the expert's action: its weight is one over the doubt in it.

    So the critic can move the policy only where the clone is likely to be wrong, and that never ends.
    """

    def __init__(self, context: Context[Any], config: CloningConfig) -> None:
        super().__init__(context, config)
        self.committee = context.committee
        # Cloning's error is a mean over the action's dimensions, and a prior is their sum.
        dimensions = context.spaces.coding.dimensions
        self.unit, self.probation = dimensions * UNIT_DOUBT, dimensions * PROBATION_STEPS

    def trust(self, obs: Tensor, clone: Distribution) -> Tensor:
        return self.unit / self.committee.doubt(obs, clone)

    def update(self, context: Context[Any], steps: range) -> Metrics:
        self.weight.fill_(self.config.anchor_weight * (1 + self.probation / steps.stop))
        return {"weight": self.weight * self.unit / self.committee.least_doubt}


class FadingAnchor(Anchor):
    """The same in every state. It fades with each finished episode, so a clone that falls is soon let go."""

    def hold(self, clone: Actor) -> None:
        super().hold(clone)
        self.weight.fill_(self.config.anchor_weight)

    def update(self, context: Context[Any], steps: range) -> Metrics:
        assert self.config.anchor_episodes
        replay, spaces = context.replay, context.spaces
        if finished := replay.ends_episode(replay.newest(len(steps))).sum():
            # The critic has a slope to learn for each dimension of the action, in each task.
            episodes = self.config.anchor_episodes * spaces.action_size * spaces.tasks
            self.weight.mul_((-self.weight.new_tensor(finished) / episodes).exp())
        return {"weight": self.weight}

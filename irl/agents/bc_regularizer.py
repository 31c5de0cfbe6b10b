"""What behavioural cloning adds to an agent's loss: a term on the demos, and a pull to the cloned policy."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from irl.config.methods import CloningConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import copy_buffers, polyak_update
from irl.core.protocols import Metrics
from irl.interfaces import Learner
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution

NO_CLONING = CloningConfig(steps=0, weight=0)


class BCRegularizer(Learner):
    """An agent adds `loss(sample(), obs, policy)` to its actor's loss, and lists this among its learners."""

    name = "anchor"  # here and in `modules`, as stored runs name the penalty

    def __init__(self, context: Context[Any], sibling: Actor | None = None) -> None:
        """A `sibling` of the run's actor was not cloned, and so gets no penalty towards the BC policy."""
        self.context, self.actor = context, sibling or context.actor
        self.config: CloningConfig = getattr(context.config, "cloning", NO_CLONING)
        penalized = self.config.steps and self.config.anchor_weight and not sibling
        self.penalty = BCPolicyPenalty(self.actor, self.config) if penalized else None
        self.modules = {"guidance": nn.ModuleDict({"anchor": self.penalty})} if self.penalty else {}

    def sample(self) -> Tensor:
        return self.context.sample_demos(self.config.batch_size if self.config.weight else 0)

    def loss(self, expert_rows: Tensor, obs: Tensor, policy: Distribution) -> Tensor | float:
        """`policy` is the actor's distribution at the agent's own `obs`."""
        loss = self.penalty.loss(obs, policy) if self.penalty else 0.0
        if self.config.weight:
            loss += self.config.weight * self.actor.cloning_loss(expert_rows)
        return loss

    def warm_start(self) -> Metrics:
        if self.penalty:
            polyak_update(self.penalty.cloned, self.actor, 1)
            copy_buffers(self.penalty.cloned, self.actor)
        return {}

    def update(self, steps: range) -> Metrics:
        return self.penalty.fade(self.context.latest(len(steps))) if self.penalty else {}


class BCPolicyPenalty(nn.Module):
    """A penalty towards the BC policy, which an untrained critic would undo away from the demos.

    It fades with each finished episode, so a cloned policy that soon falls is soon let go.
    """

    weight: Tensor

    def __init__(self, actor: Actor, config: CloningConfig) -> None:
        super().__init__()
        # The critic has a slope to learn for each dimension of the action, in each task.
        self.episodes = config.anchor_episodes * actor.spaces.action_size * actor.spaces.tasks
        self.cloned = copy.deepcopy(actor).requires_grad_(False)
        self.register_buffer("weight", torch.tensor(float(config.anchor_weight)))

    def fade(self, newest: Batch) -> Metrics:
        finished = torch.maximum(newest.terminated, newest.truncated).sum()
        return {"weight": self.weight.mul_((-finished / self.episodes).exp())}

    def loss(self, obs: Tensor, policy: Distribution) -> Tensor:
        return self.weight * policy.cloning_error(self.cloned(obs).mode()).mean()

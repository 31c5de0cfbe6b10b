"""Behavioural cloning: a baseline, a warm start, and a term in another agent's loss."""

import copy

import torch
from torch import Tensor, nn

from irl.config.methods import CloningConfig
from irl.core.batch import Batch
from irl.core.optim import Adam, copy_buffers, move_towards
from irl.core.protocols import Metrics
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution


class Cloning(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.optimizer = Adam(actor)

    def update(self, expert: Batch, lr: Tensor) -> Metrics:
        loss = cloning_loss(self.actor, expert)
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}


def cloning_loss(actor: Actor, expert: Batch) -> Tensor:
    return actor(expert.obs).cloning_error(expert.action).mean()


class Anchor(nn.Module):
    """Holds the actor to the cloned policy, which an untrained critic would undo away from the demos.

    The hold fades with each finished episode, so a cloned policy that soon falls is soon let go.
    """

    weight: Tensor

    def __init__(self, actor: Actor, config: CloningConfig) -> None:
        super().__init__()
        self.actor = actor
        # The critic has a slope to learn for each dimension of the action, in each task.
        self.episodes = config.anchor_episodes * actor.spaces.action_size * actor.spaces.tasks
        self.cloned = copy.deepcopy(actor).requires_grad_(False)
        self.register_buffer("weight", torch.tensor(float(config.anchor_weight)))

    def keep_cloned(self) -> Metrics:
        move_towards(self.cloned, self.actor, 1)
        copy_buffers(self.cloned, self.actor)
        return {}

    def fade(self, newest: Batch) -> Metrics:
        finished = torch.maximum(newest.terminated, newest.truncated).sum()
        return {"weight": self.weight.mul_((-finished / self.episodes).exp())}

    def loss(self, obs: Tensor, policy: Distribution) -> Tensor:
        """`policy` is the actor's distribution at `obs`."""
        return self.weight * policy.cloning_error(self.cloned(obs).mode()).mean()


class Guidance(nn.Module):
    """What cloning adds to another agent's loss."""

    def __init__(self, actor: Actor, config: CloningConfig) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        self.anchor = Anchor(actor, config) if config.steps and config.anchor_weight else None

    def forward(self, demo_rows: Tensor, obs: Tensor, policy: Distribution) -> Tensor | float:
        """`policy` is the actor's distribution at the agent's own `obs`."""
        loss = 0.0 if self.anchor is None else self.anchor.loss(obs, policy)
        if self.config.weight:
            loss += self.config.weight * cloning_loss(self.actor, Batch.unpack(demo_rows, self.actor.spaces))
        return loss

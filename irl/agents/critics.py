"""What the off-policy agents share: an ensemble of action values, and its temporal-difference loss."""

import torch
from torch import Tensor, nn

from irl.core.batch import Batch
from irl.core.protocols import Metrics
from irl.nets.actor import Actor


def new_critics(actor: Actor, members: int, hidden: tuple[int, ...]) -> nn.Sequential:
    """They take a continuous action as an input, and have an output for each discrete one."""
    size = actor.spaces.action_size
    inputs, outputs = (0, size) if actor.spaces.discrete else (size, 1)
    return actor.new_ensemble(members, [*hidden, outputs], extra=inputs)


def q_values(critics: nn.Module, actor: Actor, obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's value, [members, B]."""
    state = actor.normalizer(obs)
    if actor.spaces.discrete:
        return (critics(state) * action).sum(-1)
    return critics(torch.cat([state, action], dim=-1)).squeeze(-1)


def cautious(q: Tensor) -> Tensor:
    """The lesser of two critics, averaged over all pairs, so that a larger ensemble is no more timid."""
    members = len(q)
    if members <= 2:
        return q.amin(0)
    return (torch.minimum(q[:, None], q[None]).sum((0, 1)) - q.sum(0)) / (members * (members - 1))


def td_loss(
    q: Tensor, next_value: Tensor, batch: Batch, gamma: float, weights: Tensor | None
) -> tuple[Tensor, Metrics]:
    """`q` is [members, B]. With importance `weights`, the metrics hold each row's error too."""
    # Only a true end stops the bootstrap: life goes on past a time limit.
    errors = q - (batch.reward + gamma * (1 - batch.terminated) * next_value)
    loss = errors.square().mean() if weights is None else (weights * errors.square()).mean()
    by_row = {} if weights is None else {"errors": errors.detach().abs().mean(0)}
    return loss, {"critic_loss": loss.detach(), **by_row}

"""How far a cloned policy can be trusted in each state, from clones that each lack some of the demos."""

import torch
from torch import Tensor, nn

from irl.core.batch import Batch
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution

MEMBERS = 2
# What all members miss alike is mostly the demonstrator's own noise, which is no fault of the clone.
NOISE_SHARE = 0.1
EXACT = 1e-5  # no clone is taken to be nearer than this


class Committee(nn.Module):
    """Its members differ from a clone of all the demos by about as much as that differs from the expert.

    Errors here are squared, and a mean over the action's dimensions.
    """

    fitted: Tensor
    validation_error: Tensor  # in the units of cloning's loss
    least_doubt: Tensor

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.members = nn.ModuleList(actor.sibling() for _ in range(MEMBERS))
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("validation_error", torch.zeros(()))
        self.register_buffer("least_doubt", torch.ones(()))

    @torch.no_grad()
    def validate(self, clone: Actor, held_out: list[Batch]) -> None:
        """`held_out` has, for each member, transitions that it was not trained on."""
        losses, errors, disagreements = [], [], []
        for member, batch in zip(self.members, held_out, strict=True):
            guess = member(batch.obs)
            losses.append(guess.cloning_error(batch.action))
            errors.append(_squared_error(guess, batch.action))
            disagreements.append(_squared_error(guess, clone(batch.obs).expectation()))
        self.validation_error.copy_(torch.cat(losses).mean())
        self.least_doubt.copy_(_typical(disagreements) + NOISE_SHARE * _typical(errors) + EXACT)
        self.fitted.fill_(True)

    @torch.no_grad()
    def doubt(self, obs: Tensor, clone: Distribution) -> Tensor:
        """How far, in each state, the clone is likely to be from the expert's mean action."""
        disagreements = [_squared_error(member(obs), clone.expectation()) for member in self.members]
        return self.least_doubt + torch.stack(disagreements).mean(0)


def _squared_error(guess: Distribution, action: Tensor) -> Tensor:
    return (guess.expectation() - action).square().mean(-1)


def _typical(errors: list[Tensor]) -> Tensor:
    """Averaged as deviations, since the few large ones lie where `doubt` finds them anyway."""
    return torch.cat(errors).sqrt().mean().square()

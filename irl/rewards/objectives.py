"""Losses, gradient penalties and reward formulas: three independent choices.

h is the logit, D = sigmoid(h), and the expert's label is 1.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from irl.config.methods import Formula, Loss, Penalty

LOSSES: dict[Loss, Callable[[Tensor, Tensor], Tensor]] = {
    "logistic": lambda expert, learner: F.softplus(-expert).mean() + F.softplus(learner).mean(),
    "wasserstein": lambda expert, learner: learner.mean() - expert.mean(),
}

FORMULAS: dict[Formula, Callable[[Tensor], Tensor]] = {
    "logit": lambda h: h,  # log D - log(1 - D): reverse KL
    "softplus": F.softplus,  # -log(1 - D): always positive
    "log-d": F.logsigmoid,  # always negative
    "fairl": lambda h: -h * h.exp(),  # forward KL
    "constant": torch.ones_like,  # a control: what is learned with no word from the discriminator
}

PENALTIES: dict[Penalty, Callable[[Tensor], Tensor]] = {
    "two-sided": lambda slope: (slope - 1).square(),
    "one-sided": lambda slope: (slope - 1).relu().square(),
    "zero-centred": lambda slope: slope.square(),
}


def three_way_loss(logits: Tensor) -> Tensor:
    """Cross-entropy of [3B, 3] logits: B rows of the expert, of the learner, and of the uniform class."""
    by_class = logits.log_softmax(-1).unflatten(0, (3, -1)).mean(1)
    return -by_class.diagonal().sum()


def gradient_penalty(
    logit: Callable[[Tensor], Tensor], expert: Tensor, learner: Tensor, mix: Tensor, form: Penalty
) -> Tensor:
    """The penalty on the logit's slope at points `mix` of the way from expert rows to learner rows."""
    between = torch.lerp(expert, learner, mix.unsqueeze(-1)).requires_grad_()
    (gradient,) = torch.autograd.grad(logit(between).sum(), between, create_graph=True)
    # The square root has no derivative at zero.
    slope = (gradient.square().sum(-1) + 1e-12).sqrt()
    return PENALTIES[form](slope).mean()

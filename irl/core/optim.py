"""Optimisation written in tensors alone, so that a whole update can be traced."""

import torch
from torch import Tensor, nn

from irl.config import default
from irl.config.fields import Schedule

BETA1, BETA2 = default.ADAM_BETAS
STEP_DECAY_STEPS = 100_000  # as in DAC's paper


class Adam(nn.Module):
    """Adam over the parameters of some modules, with its moments held as flat buffers."""

    count: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, *trained: nn.Module, max_grad_norm: float | None = None) -> None:
        super().__init__()
        self.trained = trained  # a tuple, so that they do not become submodules
        self.max_grad_norm = max_grad_norm
        size = sum(weight.numel() for weight in self.weights())
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square", torch.zeros(size))

    def weights(self) -> list[nn.Parameter]:
        return [weight for module in self.trained for weight in module.parameters() if weight.requires_grad]

    def restart(self) -> None:
        for moment in self.buffers():
            moment.zero_()

    def minimize(self, loss: Tensor, lr: Tensor) -> None:
        """Take one step down the loss."""
        weights = self.weights()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat([part.flatten() for part in gradients])
            if self.max_grad_norm is not None:
                gradient = gradient * (self.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
            self.count.add_(1)
            # The corrections for bias come first, so that the rest is one loop with one division.
            rate, correction = lr / (1 - BETA1**self.count), 1 / (1 - BETA2**self.count)
            self.mean.lerp_(gradient, 1 - BETA1)
            self.square.lerp_(gradient.square(), 1 - BETA2)
            change = rate * self.mean / ((correction * self.square).sqrt() + default.ADAM_EPSILON)
            for weight, part in zip(weights, change.split([w.numel() for w in weights]), strict=True):
                weight.sub_(part.view_as(weight))


def scheduled(start: float, schedule: Schedule, step: int, budget: int) -> float:
    """The rate at an env step. It depends on nothing else, so no round or resume can restart it."""
    shares = {
        "constant": 1.0,
        "linear": 1 - step / budget,
        # It ignores the budget, so a longer run passes through every shorter one.
        "inverse": 1 / (1 + step / default.LR_HALVING_STEPS),
        "step": 0.5 ** (step // STEP_DECAY_STEPS),
    }
    return start * shares[schedule]


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move the target network's weights a share `tau` of the way to the source's."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, tau)


@torch.no_grad()
def copy_buffers(target: nn.Module, source: nn.Module) -> None:
    """Weights mean nothing without the statistics that they were learned with."""
    for copied, buffer in zip(target.buffers(), source.buffers(), strict=True):
        copied.copy_(buffer)


def copy_weights(target: nn.Module, source: nn.Module) -> None:
    polyak_update(target, source, 1)
    copy_buffers(target, source)

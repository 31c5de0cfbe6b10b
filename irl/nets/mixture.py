"""Networks for a family of tasks: a trunk that may mix experts, and one head or a head for each task."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.nets.layers import ACTIVATIONS, EnsembleLinear, ensemble_mlp

# Puts layers behind whatever encodes the observation, given a function that makes them for a size.
BehindEncoder = Callable[[Callable[[int], nn.Sequential]], nn.Sequential]

# A vector shorter than this has no direction worth keeping, and fades to zero instead of being stretched.
SHORTEST = 1e-6


def task_network(
    behind_encoder: BehindEncoder, spaces: Spaces, config: PolicyConfig, members: int | None, sizes: list[int]
) -> nn.Sequential:
    """From standardised rows to [members, ..., sizes[-1]]. Without `members`, that axis is left out."""
    *hidden, outputs = sizes
    heads = spaces.tasks if config.task_heads else 1
    return nn.Sequential(
        Trunk(behind_encoder, spaces, config, members or 1, hidden),
        Heads(members, hidden[-1], heads, outputs),
    )


class Trunk(nn.Module):
    """Shared, it is one network that sees the task. Otherwise experts see all but the task, which
    only weighs their outputs; orthogonal ones make it MOORE (Hendawy et al., 2024)."""

    not_task: Tensor  # 0 in the task's columns of an observation

    def __init__(
        self,
        behind_encoder: BehindEncoder,
        spaces: Spaces,
        config: PolicyConfig,
        members: int,
        hidden: list[int],
    ) -> None:
        super().__init__()
        assert spaces.task
        self.kind, self.task_columns, self.members = config.trunk, spaces.task.columns, members
        not_task = torch.ones(config.frames, spaces.obs_size)
        not_task[:, self.task_columns] = 0
        self.register_buffer("not_task", not_task.flatten())
        count = 1 if self.kind == "shared" else config.experts
        self.experts = behind_encoder(
            lambda size: ensemble_mlp(members * count, [size, *hidden], config.activation)
        )
        if self.kind != "shared":
            self.weights = nn.Parameter(torch.randn(members, spaces.tasks, count) / count**0.5)
        self.finish = nn.Sequential(
            nn.LayerNorm(hidden[-1], elementwise_affine=False), ACTIVATIONS[config.activation]()
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Features, [members, B, width], and the task, one-hot with the leading shape of `x`."""
        # Standardised, the column of the row's task is the only one above its mean.
        task = (x[..., self.task_columns] > 0).to(x.dtype)
        rows = x.reshape(-1, x.shape[-1])
        if self.kind == "shared":
            return self.finish(self.experts(rows)), task
        weights = task.reshape(1, -1, task.shape[-1]).expand(self.members, -1, -1).bmm(self.weights)
        parts = zip(weights.split(1, dim=-1), self.outputs(rows), strict=True)
        first, *others = (weight * output for weight, output in parts)
        return self.finish(sum(others, first)), task

    def outputs(self, rows: Tensor) -> list[Tensor]:
        """Each expert's, [members, B, width]."""
        kept = torch.cat([self.not_task, rows.new_zeros(rows.shape[-1] - len(self.not_task)) + 1])
        outputs = list(self.experts(rows * kept).split(self.members))
        return orthonormal(outputs) if self.kind == "orthogonal" else outputs


class Heads(nn.Module):
    def __init__(self, members: int | None, width: int, heads: int, outputs: int) -> None:
        super().__init__()
        self.leading, self.heads, self.size = [members] if members else [], heads, outputs
        self.linear = EnsembleLinear(members or 1, width, heads * outputs)

    def forward(self, from_trunk: tuple[Tensor, Tensor]) -> Tensor:
        features, task = from_trunk
        every_head = self.linear(features).reshape(*self.leading, *task.shape[:-1], self.heads, self.size)
        return (every_head * task[..., None]).sum(-2) if self.heads > 1 else every_head.squeeze(-2)


def orthonormal(vectors: list[Tensor]) -> list[Tensor]:
    """Gram-Schmidt along the last axis, in its modified form, which loses less to rounding."""
    basis: list[Tensor] = []
    for vector in vectors:
        for unit in basis:
            vector = vector - (vector * unit).sum(-1, keepdim=True) * unit
        # Nearly parallel vectors need a second pass. It only mends rounding, and so has no gradient.
        for unit in basis:
            vector = vector - (vector.detach() * unit.detach()).sum(-1, keepdim=True) * unit.detach()
        basis.append(vector / (vector.square().sum(-1, keepdim=True) + SHORTEST**2).sqrt())
    return basis

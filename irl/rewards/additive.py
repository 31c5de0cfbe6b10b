"""A reward that can be read: a sum of concave curves, each of one column or of a difference between two."""

from collections.abc import Sequence
from typing import Any, Self, cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from irl.config.default import Inputs, RewardConfig
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.io.saving import rebuild, weights_of
from irl.rewards.network import RewardNet

KIND = "additive"
CURVE_POINTS = 25


class Term(msgspec.Struct, frozen=True):
    """What a curve is a function of, in the env's units: `column`, less `ratio` times `reference`.

    The action's columns are numbered after the observation's.
    """

    name: str
    column: int
    reference: int | None = None
    ratio: float = 0.0
    span: tuple[float, float] = (0.0, 0.0)  # the values that the fit saw
    share: float = 0.0  # of the reward's variation there

    @property
    def columns(self) -> list[int]:
        return [self.column] if self.reference is None else [self.column, self.reference]


class Curves(nn.Module):
    """A sum of hinges, bias - sum(weight * relu(side * (x - knot))), where x is a projection of the input.

    No weight is negative, so the sum is concave, and has no second summit where the fit saw nothing.
    """

    projection: Tensor  # [inputs, terms]
    knots: Tensor  # [terms, hinges], as are the next two
    sides: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, inputs: int, terms: int, hinges: int) -> None:
        super().__init__()
        self.register_buffer("projection", torch.zeros(inputs, terms))
        for name in ("knots", "sides", "weights"):
            self.register_buffer(name, torch.zeros(terms, hinges))
        self.register_buffer("bias", torch.zeros(1))

    def hinges(self, x: Tensor) -> Tensor:
        """[B, terms] to [B, terms, hinges]."""
        return (self.sides * (x.unsqueeze(-1) - self.knots)).relu()

    def by_term(self, x: Tensor) -> Tensor:
        return -(self.weights * self.hinges(x)).sum(-1)

    def forward(self, features: Tensor) -> Tensor:
        return self.bias + self.by_term(features @ self.projection).sum(-1, keepdim=True)


class AdditiveReward(RewardNet):
    """Its logit is the reward itself. `irl distill` fits it."""

    def __init__(
        self, spaces: Spaces, inputs: Inputs, gamma: float, terms: Sequence[Term], hinges: int
    ) -> None:
        config = RewardConfig(inputs=inputs, network="linear", reward="logit", logit_clamp=1000)
        with torch.random.fork_rng(devices=[]):
            super().__init__(spaces, config, gamma)
        self.terms = list(terms)
        self.g = nn.Sequential(Curves(self.g_size, len(terms), hinges))

    @property
    def curves(self) -> Curves:
        return cast(Curves, self.g[0])

    def standardised(self, columns: Tensor) -> Tensor:
        """The curves' input, from rows of an observation's columns and then an action's."""
        state = self.state(columns[..., : self.state_size])
        return torch.cat([state, columns[..., self.state_size : self.g_size]], -1)

    def units(self, term: Term) -> tuple[float, float]:
        """The origin and the unit of a term's curve, which takes (value - origin) / unit."""
        if term.column >= self.state_size:
            return 0.0, 1.0
        means = self.normalizer.mean.numpy() + self.spaces.offset
        origin = means[term.column] - (0 if term.reference is None else term.ratio * means[term.reference])
        return float(origin), float(self.normalizer.scale[term.column])

    def reading(self) -> dict[str, Any]:
        """Each observation column's share of the variation, each term's curve, and the endings' rewards."""
        shares, terms = np.zeros(self.g_size), []
        for index, term in enumerate(self.terms):
            shares[term.columns] += term.share / len(term.columns)
            origin, unit = self.units(term)
            knots = self.curves.knots[index, self.curves.weights[index] > 0].double().numpy() * unit + origin
            values = np.union1d(np.linspace(*term.span, CURVE_POINTS), knots.clip(*term.span))
            rewards = self.curves.by_term(torch.tensor((values[:, None] - origin) / unit))[:, index].numpy()
            curve = {"values": values.tolist(), "rewards": (rewards - rewards.max()).tolist()}
            terms.append({"name": term.name, "columns": term.columns, "share": term.share} | curve)
        observed = shares[: self.state_size]
        wanted = float(self.terminations.logit) if self.terminations.ceiling > 0 else None
        return {
            "columns": (observed / (observed.sum() or 1)).tolist(),
            "terms": sorted(terms, key=lambda term: -term["share"]),
            "endings": {"wanted": wanted, "unwanted": float(self.terminations.worst_logit)},
        }

    def contents(self) -> State:
        header = {"kind": KIND, "spaces": self.spaces.state(), "gamma": self.gamma}
        return header | {"inputs": self.config.inputs, "terms": self.terms, "weights": weights_of(self)}

    @classmethod
    def restored(cls, saved: State) -> Self:
        spaces, terms = Spaces.restored(saved["spaces"]), msgspec.convert(saved["terms"], list[Term])
        hinges = saved["weights"]["g.0.knots"].shape[1]
        return rebuild(lambda: cls(spaces, saved["inputs"], saved["gamma"], terms, hinges), saved["weights"])

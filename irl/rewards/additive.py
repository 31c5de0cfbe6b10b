"""A reward that can be read: concave curves of a column or of a difference, added up or met in stages."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from irl.config.default import Inputs, RewardConfig
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.io.saving import rebuild, weights_of
from irl.nets.normalizer import Normalizer, Recut
from irl.rewards.network import RewardNet

KIND = "additive"
CURVE_POINTS = 25
RISING, FALLING = -1.0, 1.0  # the side of its knot on which a hinge costs
# Saved stages rely on these two.
PAY_FACTOR = 100.0  # under the logarithm
DETOUR_FADING = 2.0  # a detour costs at most the square of this times the next stage's cost
ALL_MET = math.log(1 + PAY_FACTOR)
TERM_GAIN, COLUMN_GAIN = 1.5, 0.3  # in an agent's inputs: on a term's cost, and on a standardised column


class Term(msgspec.Struct, frozen=True):
    """What a curve is a function of, in the env's units: `column`, less `ratio` times `reference`.

    The action's columns are numbered after the observation's.
    """

    name: str
    column: int
    reference: int | None = None
    ratio: float = 0.0
    span: tuple[float, float] = (0.0, 0.0)  # over which its curve is shown
    share: float = 0.0  # of the reward's variation over the behaviour that the fit saw
    guard: bool = False
    stage: int = 0  # from 1, in a reward that has stages
    detour: bool = False  # whether it has to hold only until the next stage does

    @property
    def columns(self) -> list[int]:
        return [self.column] if self.reference is None else [self.column, self.reference]

    def of(self, states: np.ndarray) -> np.ndarray:
        if self.reference is None:
            return states[..., self.column]
        return states[..., self.column] - self.ratio * states[..., self.reference]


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


class Stages(Curves):
    """A stage's closeness is 1 / (1 + the cost of its curves). It earns that, times those before it.

    A detour, such as a lift over a wall, is followed by the way across and then by the way back.
    """

    members: Tensor  # [terms, stages]
    pay: Tensor  # for each stage that is met

    def __init__(self, inputs: int, terms: Sequence[Term], hinges: int) -> None:
        super().__init__(inputs, len(terms), hinges)
        stages, self.has_detour = [term.stage for term in terms], any(term.detour for term in terms)
        self.register_buffer("members", nn.functional.one_hot(torch.tensor(stages) - 1).float())
        self.register_buffer("pay", torch.zeros(max(stages), 1))

    def forward(self, features: Tensor) -> Tensor:
        costs = -self.by_term(features @ self.projection) @ self.members
        if self.has_detour:
            *before, out, across, back = costs.unbind(-1)
            out = torch.minimum(out, (DETOUR_FADING * across).square())
            # What is still to be gone out has to be come back, or staying put would pass for being back.
            costs = torch.stack([*before, out, across, back + out], -1)
        paid = (1 / (1 + costs)).cumprod(-1) @ self.pay
        # Without the logarithm, the first stages would pay too little for a fresh agent to notice.
        return self.bias + (1 + PAY_FACTOR * paid).log()


class AdditiveReward(RewardNet):
    """Its logit is the reward itself. `irl distill` fits it."""

    def __init__(
        self,
        spaces: Spaces,
        inputs: Inputs,
        gamma: float,
        terms: Sequence[Term],
        hinges: int,
        recut: Recut | None = None,
    ) -> None:
        config = RewardConfig(inputs=inputs, network="linear", reward="logit", logit_clamp=1000)
        with torch.random.fork_rng(devices=[]):
            super().__init__(spaces, config, gamma)
        self.terms, self.normalizer.recut = list(terms), recut
        self.action_rms = 0.0  # of the demos, for a fresh agent, since states say nothing of force
        if any(term.stage for term in terms):
            self.g = nn.Sequential(Stages(self.g_size, terms, hinges))
        else:
            self.g = nn.Sequential(Curves(self.g_size, len(terms), hinges))

    @property
    def curves(self) -> Curves:
        return cast(Curves, self.g[0])

    @property
    def has_stages(self) -> bool:
        return isinstance(self.curves, Stages)

    def set_bands(self, bands: Sequence[tuple[float, float]], slopes: Sequence[float]) -> None:
        """Each term is free within its band of encoded values, and costs its slope for each unit outside."""
        self.curves.projection.copy_(self.projection())
        self.curves.sides.copy_(torch.tensor([RISING, FALLING]))
        for index, (term, band, slope) in enumerate(zip(self.terms, bands, slopes, strict=True)):
            origin, unit = self.units(term)
            self.curves.knots[index] = torch.tensor(np.add(band, term.of(self.spaces.offset)) - origin) / unit
            self.curves.weights[index] = slope * unit

    def show_conditions(self, agents: Normalizer) -> None:
        """Make an agent see the terms, which are lost among the plain columns, and those only faintly."""
        costs = self.curves.projection * self.curves.weights[:, 0] / self.normalizer.scale[:, None]
        agents.follow(self.normalizer, TERM_GAIN * costs.T.cpu().numpy(), COLUMN_GAIN)

    def projection(self) -> Tensor:
        """From the standardised columns to each term, in the deviations of its first column."""
        matrix, scale = torch.zeros(self.g_size, len(self.terms)), self.normalizer.scale
        for index, term in enumerate(self.terms):
            matrix[term.column, index] = 1
            if term.reference is not None:
                matrix[term.reference, index] = -term.ratio * scale[term.reference] / scale[term.column]
        return matrix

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
        """Each observed column's share of the variation, the curves, the stages, and the endings' rewards."""
        shares, terms = np.zeros(self.g_size), []
        stages: list[dict[str, Any]] = [{"conditions": []} for _ in range(max(t.stage for t in self.terms))]
        for index, term in enumerate(self.terms):
            shares[term.columns] += term.share / len(term.columns)
            origin, unit = self.units(term)
            knots = self.curves.knots[index, self.curves.weights[index] > 0].double().numpy() * unit + origin
            values = np.union1d(np.linspace(*term.span, CURVE_POINTS), knots.clip(*term.span))
            rewards = self.curves.by_term(torch.tensor((values[:, None] - origin) / unit))[:, index].numpy()
            about = {"name": term.name, "columns": term.columns}
            curve = {"values": self._shown(term, values), "rewards": (rewards - rewards.max()).tolist()}
            terms.append(about | {"share": term.share, "guard": term.guard, "stage": term.stage} | curve)
            if term.stage:
                stages[term.stage - 1]["detour"] = term.detour
                stages[term.stage - 1]["conditions"].append(
                    about | {"low": float(knots[0]), "high": float(knots[1])}
                )
        observed = shares[: self.state_size]
        wanted = float(self.terminations.logit) if self.terminations.ceiling > 0 else None
        return {
            "columns": (observed / (observed.sum() or 1)).tolist(),
            "terms": sorted(terms, key=lambda term: -term["share"]),
            "stages": stages,
            "endings": {"wanted": wanted, "unwanted": float(self.terminations.worst_logit)},
        }

    def _shown(self, term: Term, values: np.ndarray) -> list[float]:
        """An action's curve is over its coded values."""
        if (action := term.column - self.state_size) >= 0:
            values = self.spaces.coding.in_units(values[:, None])[:, action]
        return values.tolist()

    def contents(self) -> State:
        header = {"kind": KIND, "spaces": self.spaces.state(), "inputs": self.config.inputs}
        for_agents = {"gamma": self.gamma, "action_rms": self.action_rms}
        return header | for_agents | {"terms": self.terms, "weights": weights_of(self)}

    @classmethod
    def restored(cls, saved: State) -> Self:
        spaces, terms = Spaces.restored(saved["spaces"]), msgspec.convert(saved["terms"], list[Term])
        hinges = saved["weights"]["g.0.knots"].shape[1]
        recuts = "normalizer.recut.turns" in saved["weights"]
        new = partial(cls, spaces, saved["inputs"], saved["gamma"], terms, hinges)
        reward = rebuild(lambda: new(Recut(spaces.obs_size) if recuts else None), saved["weights"])
        reward.action_rms = float(saved.get("action_rms", 0))
        return reward

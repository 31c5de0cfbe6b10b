"""Fits an additive reward, so that better behaviour has the higher mean reward.

The reward is linear in the weights of its hinges, so the fit is convex. Only the states that an episode
lives through are compared. If its fall counted too, that alone would explain the order, and leave standing
still as good as walking. What the endings are worth is settled afterwards.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from irl.config import presets
from irl.config.default import Inputs
from irl.core.actions import ActionCoding
from irl.core.spaces import Spaces
from irl.distill import terms
from irl.distill.bags import BAG_SIZE, Bags, columns_of, draw_bags
from irl.distill.bradley_terry import fit_weights
from irl.distill.guards import Guard, find_guards
from irl.distill.material import Material
from irl.distill.preferences import Preferences
from irl.distill.ranking import Episodes
from irl.errors import InputError
from irl.rewards.additive import FALLING, RISING, AdditiveReward, Term

RANKING_WORTH = 30  # what the ranking counts for, in people's answers
SPARSITY = 0.27  # the penalty on the slopes, which grows as the noise of the answers does, by their root
LEAST_SHARE = 0.02  # a term that explains less is left out
# Each step after a termination is worth this much less than one of the worst kind of behaviour, or if the
# termination is wanted, this much more than the demos' best.
ENDING_MARGIN = 0.15
SIGHT_SECONDS, SIGHT_STEPS = 2.0, (50, 200)  # how far the discount looks ahead, and within what limits
STRAIGHT = 30.0  # a knot that no standardised value reaches
NUMBERS_AT_ONCE = 2**20  # hinges take many times the memory of the states, so they are found in pieces


class Fit:
    """Curves of the `chosen` terms. With no preferences, nothing can be better than what the demos show."""

    def __init__(
        self,
        material: Material,
        bags: Bags,
        chosen: Sequence[Term],
        inputs: Inputs,
        preferences: Preferences,
        maximised: int,
        guards: Sequence[Guard] = (),
    ) -> None:
        self.material, self.bags, self.preferences = material, bags, preferences
        self.free = bool(preferences.clips)  # whether curves may bend anywhere
        hinges = 14 if self.free else 4
        every, self.fitted = [*chosen, *(guard.term for guard in guards)], len(chosen)
        gamma = _discount(material.env.fps)
        self.reward = AdditiveReward(material.env.spaces, inputs, gamma, every, hinges, material.recut)
        self.reward.normalizer.observe(bags.obs)
        self.curves = self.reward.curves
        self.curves.projection.copy_(self.reward.projection())
        rows = bags.columns.flatten(0, 1)
        self.pooled = self._in_pieces(self._values, rows, torch.empty(len(rows), len(every)))
        self.values = dict(zip(bags.kinds, self.pooled.chunk(len(bags.kinds)), strict=True))
        self._place_knots(maximised)
        self._fit_slopes()
        self._set_scale()
        self._set_guards(guards)
        self._set_endings()
        self._measure_terms()

    def _values(self, columns: Tensor) -> Tensor:
        return self.reward.standardised(columns) @ self.curves.projection

    def _in_pieces(self, function: Callable[[Tensor], Tensor], rows: Tensor, out: Tensor) -> Tensor:
        """Fills `out` with the function of the rows."""
        size = max(NUMBERS_AT_ONCE // (rows[0].numel() * self.curves.knots.shape[1]), 1)
        for piece, result in zip(rows.split(size), out.split(size), strict=True):
            result.copy_(function(piece))
        return out

    def _by_term(self, values: Tensor) -> Tensor:
        return self._in_pieces(self.curves.by_term, values, torch.empty_like(values))

    def _place_knots(self, maximised: int) -> None:
        """A curve rises to where the demos are heading, or a fresh agent would settle for less.

        Only the first few, the `maximised`, may go on to the demos' extreme. The others are conditions to be
        met, and a hopper that gained from each inch of height would give up speed for it.
        """
        low, high = self.values["demos"].aminmax(dim=0)
        middle = self._values(columns_of(self.material.destination)).median(0).values
        low[maximised:] = high[maximised:] = middle[maximised:]
        knots = [middle, middle, high, low]
        if self.free:
            quantiles = [np.quantile(values, [0.05, 0.3, 0.7, 0.95]) for values in self.pooled.numpy().T]
            knots += list(torch.tensor(np.array(quantiles)).float().T.repeat_interleave(2, 0))
            knots += [torch.full_like(middle, STRAIGHT), torch.full_like(middle, -STRAIGHT)]
        self.curves.knots.copy_(torch.stack(knots, -1))
        self.curves.sides.copy_(torch.tensor([RISING, FALLING] * (len(knots) // 2)))

    def _fit_slopes(self) -> None:
        # A slope is cheap where the demos keep to a narrow range, and so is one peak at their median. A goal
        # may be missed on either side, so a difference has only that peak.
        hinges = self.curves.knots.shape[1]
        shapes = torch.cat([(torch.arange(hinges) < 2)[None], torch.eye(hinges)])  # [shapes, hinges]
        allowed = [[True] + [term.reference is None or self.free] * hinges for term in self.reward.terms]
        unit = (self.values["demos"].std(0) + self.pooled.std(0)) / 2 + 1e-6
        scale = torch.tensor(allowed) / unit[:, None]
        scale[self.fitted :] = 0

        def features(values: Tensor) -> Tensor:
            """The mean of each shape over sets of states: [..., states, terms] to [..., terms * shapes]."""
            return -(self.curves.hinges(values).mean(-3) @ shapes.T * scale).flatten(-2)

        bags, clips = self.pooled.unflatten(0, (-1, BAG_SIZE)), self.preferences.clips
        compared = torch.empty(len(bags) + len(clips), scale.numel())
        self._in_pieces(features, bags, compared[: len(bags)])
        for row, clip in enumerate(clips, start=len(bags)):
            compared[row] = features(self._values(clip))

        order, asked = self.material.ranking.order, self.preferences.pairs + len(bags)
        ranked = np.vstack([np.column_stack([self.bags.numbers(kind) for kind in pair]) for pair in order])
        wins = np.append(np.ones(len(ranked)), self.preferences.first_wins)
        counts = np.append(np.full(len(ranked), RANKING_WORTH / len(ranked)), np.ones(len(asked)))
        pairs, penalty = np.vstack([ranked, asked]), SPARSITY * counts.sum() ** 0.5
        weights = torch.from_numpy(fit_weights(compared.numpy(), pairs, wins, counts, penalty))
        self.curves.weights.copy_((weights.float().view_as(scale) * scale) @ shapes)

    def _set_guards(self, guards: Sequence[Guard]) -> None:
        for index, (term, low, high, slope) in enumerate(guards, start=self.fitted):
            mean, scale = self.reward.normalizer.mean[term.column], self.reward.normalizer.scale[term.column]
            self.curves.knots[index, :2] = (torch.tensor([low, high]) - mean) / scale
            self.curves.weights[index, :2] = slope * scale

    def _measure_terms(self) -> None:
        variation = self._by_term(self.pooled).std(0)
        shown = torch.cat([self.values["demos"], *map(self._values, self.preferences.clips)])
        spans, shares = torch.stack(shown.aminmax(dim=0), -1).double(), variation / variation.sum()
        for index, term in enumerate(self.reward.terms):
            origin, unit = self.reward.units(term)
            low, high = (spans[index] * unit + origin).tolist()
            if term.guard or low == high:  # it charges mostly outside the demos' range
                margin = (high - low) / 2 or unit
                low, high = low - margin, high + margin
            self.reward.terms[index] = replace(term, span=(low, high), share=float(shares[index]))

    def _levels(self) -> list[float]:
        """The mean reward of each kind of behaviour."""
        return [float(self._by_term(own).sum(-1).mean()) for own in self.values.values()]

    def _set_scale(self) -> None:
        """The best and the worst kind earn 1 apart, before any guards."""
        levels = self._levels()
        if not (span := max(levels) - min(levels)):
            what = "explains the answers" if self.free else "tells the demos from worse behaviour"
            raise InputError(f"No column {what}, so there is no reward to fit.")
        self.curves.weights.div_(span)

    def _set_endings(self) -> None:
        """An ending that costs nothing is right for any discount, and for code that knows of no endings.

        So zero is the wanted ending, if there is one, and otherwise the unwanted.
        """
        reward, curves = self.reward, self.curves
        zero = unwanted = min(self._levels()) - ENDING_MARGIN
        if (ends := self.material.wanted_ends) is not None:
            reward.terminations.enclose(reward.state(ends), share=1)
            zero = float(self._by_term(self.values["demos"]).sum(-1).max()) + ENDING_MARGIN
        curves.bias.fill_(-zero)
        reward.terminations.worst_logit.fill_(unwanted - zero)


def fit(material: Material, inputs: Inputs, preferences: Preferences, seed: int) -> AdditiveReward:
    """With every term, and again with those that count, until all do."""
    rng, kinds, spaces = np.random.default_rng(seed), material.ranking.kinds, material.env.spaces
    if inputs == "state-action" and not any(episode.action.any() for episode in kinds["demos"]):
        raise InputError("The run's demos hold no actions, which a state-action reward needs.")
    bags = draw_bags(kinds, spaces, rng)
    names = material.names[: None if inputs == "state-action" else spaces.obs_size]
    every = terms.candidates(material.destination, bags, names, spaces)
    every = [term for term in every if not material.unread[term.columns].any()]
    if not every:
        raise InputError(
            "No column changes within an episode, so there is no reward to fit. "
            "Clocks do not count, nor do columns that --columns or --without rule out."
        )
    fit_to = partial(Fit, material, bags, inputs=inputs, preferences=preferences)
    chosen = _counting(fit_to(every, maximised=len(every)).reward.terms)
    while len(fewer := _counting(fit_to(chosen, maximised=1).reward.terms)) < len(chosen):
        chosen = fewer
    used = {column for term in chosen for column in term.columns}
    spare = [term for term in every if term.column < spaces.obs_size and used.isdisjoint(term.columns)]
    # Another goal, or what people prefer, may call for another posture than the demos'.
    is_as_shown = not (spaces.goals or preferences.clips or any(len(term.columns) > 1 for term in chosen))
    guards = find_guards(spare, material, bags, with_postures=is_as_shown)
    reward = fit_to(chosen, maximised=1, guards=guards).reward
    if inputs == "state" and not preferences.clips:  # which may ask for more than the demos do
        reward.action_rms = _action_rms(kinds["demos"], spaces)
    return reward


def _discount(fps: float) -> float:
    """A dense reward needs no long sight, with which a fresh agent would learn more slowly."""
    if not fps:
        return presets.EXPERT["gamma"]
    steps = np.clip(SIGHT_SECONDS * fps, *SIGHT_STEPS)
    return round(float(1 - 1 / steps), 3)


def _action_rms(demos: Episodes, spaces: Spaces) -> float:
    """As a share of the env's bounds, or 0 if that is not known. Demos without actions hold zeros."""
    coding = spaces.coding
    if not spaces.continuous or coding.any_unbounded or not coding.codes_as(ActionCoding(coding.space)):
        return 0.0
    return float(torch.cat([episode.action for episode in demos]).clamp(-1, 1).square().mean().sqrt())


def _counting(found: Sequence[Term]) -> list[Term]:
    """The largest first."""
    ranked = sorted(found, key=lambda term: -term.share)
    return [term for term in ranked if term.share >= min(LEAST_SHARE, ranked[0].share / 2)]

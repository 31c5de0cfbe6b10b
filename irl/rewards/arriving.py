"""A reward for being where the demos end. It is zero there, and falls with the log of the distance."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from irl.config import default
from irl.core.spaces import Spaces
from irl.demos.destination import Place
from irl.rewards.additive import ALL_MET, AdditiveReward, Stages, Term


def arriving_reward(
    places: Sequence[Place], ends: Tensor, states: Tensor, spaces: Spaces, gamma: float
) -> AdditiveReward:
    """A single stage, whose cost is the mean miss, in deviations of the demos' `ends`."""
    terms = [_term(place, states, spaces, share=1 / len(places)) for place in places]
    reward = AdditiveReward(spaces, "state", gamma, terms, hinges=2)
    reward.normalizer.observe(states)
    slopes = [1 / place.deviation / len(places) for place in places]
    reward.set_bands([(place.mean, place.mean) for place in places], slopes)
    curves = cast(Stages, reward.curves)
    curves.pay.fill_(1)
    curves.bias.fill_(-ALL_MET)

    # Any ending would stop the costs, so one that is not at the destination has the worst for ever.
    reward.terminations.enclose(reward.state(ends), share=1)
    reward.terminations.reach[~curves.projection.any(1)] = 2 * default.INPUT_CLIP
    reward.terminations.worst_logit.fill_(-ALL_MET)
    return reward


def _term(place: Place, states: Tensor, spaces: Spaces, share: float) -> Term:
    name = place.named(spaces.column_names())
    values = place.of(states.double().numpy() + spaces.offset)
    span, ratio = (float(values.min()), float(values.max())), float(place.reference is not None)
    return Term(name, place.column, place.reference, ratio, span, share, stage=1)

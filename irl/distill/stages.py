"""Reads a task such as "reach it, grasp it, then bring it there" off the demos, as stages.

Conditions that come to hold at about the same time form a stage. A stage pays only as far as those before it
are met.
"""

from itertools import chain
from typing import cast

import numpy as np
import torch
from msgspec.structs import replace

from irl.config import presets
from irl.demos.relations import aligned_rows, relations_in
from irl.demos.ties import usual_episodes
from irl.distill.conditions import WAY_LEFT, Condition, find_conditions, held_at_goal
from irl.distill.fitting import ENDING_MARGIN
from irl.distill.material import Material
from irl.distill.ranking import joined
from irl.rewards.additive import ALL_MET, AdditiveReward, Stages

MOST_STAGES = 4
LEAST_GAP = 0.04  # between two stages, as a share of an episode
LEAST_DETOUR = 0.75  # in units, by which the demos go out of their way
APPROACH_SHARE = 0.25  # of the way to a thing, which its detour exceeds too
LEAST_SIGHT = 10  # steps
GROWTH = 2.0  # of the pay from stage to stage. With equal pay, an agent stops at the first
STEEPNESS = 2.0  # a stage pays half when its conditions are missed by 1 / STEEPNESS units in all


def fit_stages(material: Material) -> AdditiveReward | None:
    """None unless the demos have relations, and meet their conditions one after another."""
    if material.config.relations == "none":
        return None
    demos, spaces = material.ranking.kinds["demos"], material.env.spaces
    rows = aligned_rows(np.array([len(episode.obs) for episode in demos]))
    steps = joined(demos)
    paths, following = (obs.double().numpy()[rows] for obs in (steps.obs, steps.next_obs))
    actions = steps.action.numpy()[rows] if steps.action.any() else None
    relations = relations_in(paths, following, actions, spaces, material.unread[: spaces.obs_size])
    if relations is None:
        return None
    if material.wanted_ends is not None:  # only the observation after the last step shows the goal
        paths = following
    else:
        paths = held_at_goal(paths, relations)
    seen = torch.cat([episode.obs for episodes in material.ranking.kinds.values() for episode in episodes])
    conditions = list(find_conditions(relations, paths, seen.numpy(), material))
    stages = _around_detour(conditions, paths) or in_stages(conditions)
    return _reward(_as_kept(stages, paths), paths, seen, material) if len(stages) > 1 else None


def in_stages(conditions: list[Condition], most: int = MOST_STAGES) -> list[list[Condition]]:
    """Cut at the longest waits. What holds from the start belongs to the first stage."""
    ordered = sorted(conditions, key=lambda condition: condition.onset)
    onsets = np.array([condition.onset for condition in ordered])
    waits = np.diff(onsets) * (onsets[:-1] > 0)
    cuts = sorted(int(index) + 1 for index in np.argsort(-waits)[: most - 1] if waits[index] >= LEAST_GAP)
    return [ordered[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


def _around_detour(conditions: list[Condition], paths: np.ndarray) -> list[list[Condition]] | None:
    """Where the demos go out of their way, as over a wall: what comes before, out, across, and back."""
    detours = [(_detour(own, paths, side), own) for own in conditions for side in (-1, 1)]
    for out, back in sorted(detours, key=lambda pair: -pair[0].way / pair[0].unit):
        others = [own for own in conditions if own is not back]
        # Columns that no condition takes anywhere are only swayed on the way, as a load's tilt is.
        moved = {column for own in others if own.begins_far for column in own.term.columns}
        swayed = [own for own in others if moved.isdisjoint(own.term.columns)]
        before = [own for own in others if own not in swayed and own.onset < out.onset]
        across = [own for own in others if own not in swayed and own.onset >= out.onset]
        if _is_clear(out, others) and before and across and _onset(across) <= back.onset:
            out, back = (own._replace(unit=max(out.way, back.unit)) for own in (out, back))
            swayed = [own._replace(unit=max(own.unit, own.way / WAY_LEFT)) for own in swayed]
            return [*in_stages(before, most=2), [out], across, [back, *swayed]]
    return None


def _detour(back: Condition, paths: np.ndarray, side: int) -> Condition:
    """How far to one `side` the usual demos all take the term, beyond both its start and its end."""
    values = side * back.term.of(paths)
    values = values[usual_episodes(values.max(1))]
    peaks = values.max(1)
    way = float((peaks - values[:, [0, -1]].max(1)).min())
    halfway = (values[:, 0] + peaks) / 2
    onset = float((values >= halfway[:, None]).argmax(1).mean() / values.shape[1])
    low, high = sorted(side * float(own) for own in (peaks.min(), peaks.max()))
    return Condition(replace(back.term, detour=True), low, high, way, back.unit, onset)


def _is_clear(out: Condition, others: list[Condition]) -> bool:
    """It takes a thing that was fetched well out of its way, beside all play and beside the way to it."""
    column = out.term.column
    approaches = [
        own.way / (1 if own.term.column == column else own.term.ratio)
        for own in others
        if own.begins_far and column in own.term.columns
    ]
    return out.way >= max(LEAST_DETOUR * out.unit, APPROACH_SHARE * min(approaches, default=np.inf))


def _onset(stage: list[Condition]) -> float:
    return max(own.onset for own in stage)


def _as_kept(stages: list[list[Condition]], paths: np.ndarray) -> list[list[Condition]]:
    """Each range also takes in where its term is kept while later stages are done.

    A hand may back off once it has pushed a thing home, and its last place would then forbid the push.
    """

    def kept(own: Condition, later: list[Condition]) -> Condition:
        first = min(round(own.onset * paths.shape[1]), paths.shape[1] - 2)
        misses = sum(other.miss(paths[:, first:]) for other in later)
        progress = -np.diff(misses).clip(max=0).ravel()
        if own.term.detour or not progress.any():
            return own
        values = own.term.of(paths[:, first + 1 :]).ravel()
        order = values.argsort()
        low, high = np.interp([0.25, 0.75], progress[order].cumsum() / progress.sum(), values[order])
        return own._replace(low=min(own.low, float(low)), high=max(own.high, float(high)))

    following = ([*chain(*stages[number:])] for number in range(1, len(stages)))
    earlier = [[kept(own, later) for own in stage] for stage, later in zip(stages, following, strict=False)]
    return [*earlier, stages[-1]]


def _discount(stages: list[list[Condition]], material: Material) -> float:
    """It looks as far ahead as a stage takes. With a longer sight, a fresh agent learns more slowly."""
    rows = np.median([len(episode.obs) for episode in material.ranking.kinds["demos"]])
    steps = max(_onset(stages[-1]) * rows * material.config.subsample / len(stages), LEAST_SIGHT)
    return min(round(float(1 - 1 / steps), 3), presets.EXPERT["gamma"])


def _reward(
    stages: list[list[Condition]], paths: np.ndarray, seen: torch.Tensor, material: Material
) -> AdditiveReward:
    """It is positive, so any termination costs. Where one is wanted, it is negative, with a margin."""
    conditions = [condition for stage in stages for condition in stage]
    staged = [replace(own.term, stage=number) for number, stage in enumerate(stages, 1) for own in stage]
    spaces = material.env.spaces
    reward = AdditiveReward(
        spaces, "state", _discount(stages, material), staged, hinges=2, recut=material.recut
    )
    reward.normalizer.observe(seen)
    curves, pay = cast(Stages, reward.curves), GROWTH ** torch.arange(len(stages))
    curves.pay.copy_(pay[:, None] / pay.sum())
    slopes = [STEEPNESS / own.unit for own in conditions]
    reward.set_bands([(own.low, own.high) for own in conditions], slopes)
    variation = curves.by_term(reward.state(seen) @ curves.projection).std(0)
    for index, share in enumerate((variation / variation.sum()).tolist()):
        shown = staged[index].of(paths + spaces.offset)
        reward.terms[index] = replace(
            staged[index], share=share, span=(float(shown.min()), float(shown.max()))
        )
    if (ends := material.wanted_ends) is not None:
        reward.terminations.enclose(reward.state(ends), share=1)
        curves.bias.fill_(-(1 + ENDING_MARGIN) * ALL_MET)
    reward.terminations.worst_logit.fill_(float(curves.bias))
    return reward

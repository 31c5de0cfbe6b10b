"""Decides between two readings of a log.

A miss alone proves little, since the law may be rough, the log noisy, or the env changed on purpose. So the
log as it stands is set against each mended reading of it. Steps on which the two readings predict clearly
different moves vote for the one that came true.
"""

import math
from typing import NamedTuple

import numpy as np

from irl.demos.check.columns import LAGS, Steps
from irl.demos.check.law import SIMULATED_STEPS, Law, scaler, squared_distances, within_limits
from irl.demos.check.mends import Mend
from irl.demos.check.probe import OPENING_STEPS, Probe, thinned

SAMPLES, MOST_STEPS = 150, 240  # of each kind of row, and of those that are then compared
APART = 2  # readings tell apart, and a step is missed, at this many times the law's noise
CELLS = 20  # across a column's range; steps in the same cell of every column count as one
LEAST_VOTES, MAJORITY = 8, 0.6
NEAREST = 16, 32, 64  # steps, those most like the replays', that can each overrule the rest
MOST_LEFT = 0.45  # of the miss, after a true mend


class Vote(NamedTuple):
    cast: int
    mended: int
    stated: int

    @property
    def carried(self) -> bool:
        return self.cast >= LEAST_VOTES and self.mended >= max(MAJORITY * self.cast, 3 * self.stated)

    @property
    def defeated(self) -> bool:
        return self.cast >= LEAST_VOTES and self.stated >= max(MAJORITY * self.cast, 3 * self.mended)


class Comparison:
    """Some logged steps, against the env's law."""

    def __init__(self, law: Law, steps: Steps, unit: float | np.ndarray = 1.0) -> None:
        self.law, self.steps, self.misses = law, steps, unit * law.misses(steps)

    @property
    def missed(self) -> np.ndarray:
        return np.flatnonzero((np.abs(self.misses) > APART * self.law.noise).any(1))

    @property
    def distance(self) -> float:
        """From the law. A few large misses hardly count."""
        return float(np.log1p(np.abs(self.misses) / self.law.noise)[:, np.isfinite(self.law.noise)].mean())

    @property
    def is_beyond_fit(self) -> bool:
        """Whether no step starts where the replays went, as in a log that begins late."""
        low, high = self.law.visited.min(0), self.law.visited.max(0)
        outside = np.abs(self.steps.before - (low + high) / 2) > 0.6 * (high - low)
        return not self.law.exact and bool(outside[:, low < high].any(1).all())

    def mended(self, mend: Mend) -> "Comparison":
        """Its misses do not shrink with its moves, or any step would fit once it is shrunk to nothing."""
        return Comparison(self.law, mend.apply(self.steps), np.maximum(mend.shrinks, 1))

    def vote(self, mend: Mend) -> Vote:
        other = self.mended(mend)
        # What neither reading explains is noise too: the log's own, or the law's far from its fit.
        unexplained = np.minimum(*(np.median(np.abs(one.misses), axis=0) for one in (self, other)))
        noise = np.maximum(self.law.noise, 2 * unexplained)
        gaps = (self.misses - other.misses) / noise
        sizes = np.linalg.norm(gaps, axis=1)
        telling = sizes > APART
        directions, sizes = gaps[telling] / sizes[telling, None], sizes[telling]

        # Along the line between the two predictions, how far the logged move lies from each.
        ours, theirs = (np.abs((one.misses[telling] / noise * directions).sum(1)) for one in (self, other))
        near = np.minimum(sizes / 5 + 1, sizes / 2)
        return Vote(len(sizes), int((theirs < near).sum()), int((ours < near).sum()))

    def needs(self, mend: Mend) -> Vote | None:
        """The vote, if it is carried. Among hundreds of mends one may win by chance, so more is asked."""
        vote = self.vote(mend)
        is_proof = self.law.exact and vote.mended == vote.cast >= LEAST_VOTES / 2
        if not (vote.carried or is_proof) or self.left_by(mend) > MOST_LEFT:
            return None
        # Far from where it was fitted the law may be wild, and other observations merely less so.
        mended, unseen = self.mended(mend), Comparison(self.law, _moving(self.law.unseen))
        is_sound = mended.distance < min(2 * unseen.distance + 0.2, 0.7 * self.distance)
        # A fit also credits a column that stays put, such as a goal, with what it cannot explain.
        is_sound &= self.law.exact or bool((mended.steps.moves != self.steps.moves).any())
        if not is_sound and (mended.steps.before != self.steps.before).any():
            return None
        if mended.is_beyond_fit or (not self.law.exact and self._fits_nearby_without(mend)):
            return None
        # Where the law is rough or the env random, its own steps vote for the mend too.
        control = unseen.vote(mend)
        share = (control.mended + 1) / (control.cast + 2)
        by_chance = math.comb(vote.cast, vote.mended) * share**vote.mended
        if share > 0.5 or by_chance >= 1e-3 or _varies_so(self.law, mend):
            return None
        return vote

    def _fits_nearby_without(self, mend: Mend) -> bool:
        """A fit does not know of the contacts that no replay reached, so the nearest steps decide."""
        votes = (Comparison(self.law, self.steps.at(slice(count))).vote(mend) for count in NEAREST)
        return any(vote.stated >= max(LEAST_VOTES / 2, 3 * vote.mended) for vote in votes)

    def left_by(self, mend: Mend) -> float:
        """The share of the miss beyond noise that remains, in all the steps and columns that it touches."""
        ours, theirs = self.misses / self.law.noise, self.mended(mend).misses / self.law.noise
        touched, weights = (ours != theirs).any(1), np.abs(ours - theirs).mean(0) ** 2
        before, after = (
            ((np.abs(misses[touched]) - 0.5).clip(0) @ weights).sum() for misses in (ours, theirs)
        )
        return float(after / before) if before else 1.0


def own_episodes(law: Law) -> list[Comparison]:
    """The replays, each against the fit. An exact law holds in all of them."""
    episodes = [] if law.exact else [_moving(steps) for steps in law.episodes]
    return [Comparison(law, steps) for steps in episodes if len(steps.before)]


def _varies_so(law: Law, mend: Mend) -> bool:
    """Whether an episode of the env itself needs the mend, as where each reset draws a gain or a task."""
    votes = (episode.vote(mend) for episode in own_episodes(law))
    return any(
        vote.mended >= max(LEAST_VOTES / 2, MAJORITY * vote.cast) and not vote.stated for vote in votes
    )


def compared(probe: Probe, law: Law, episodes: np.ndarray) -> Comparison | None:
    """Steps of these episodes, those first that lie nearest to what the env showed. None if too few."""
    rows = _sampled_rows(probe, episodes)
    if len(rows) < LEAST_VOTES:
        return None
    steps = _moving(probe.logged(rows))
    if law.exact and probe.columns.names and len(steps.before):
        steps = within_limits(steps, np.isfinite(law.noise))
    if len(steps.before) < LEAST_VOTES:
        return None
    # A fit knows nothing of a discrete state and action that were not tried together, so each counts once.
    steps = _distinct(steps, lags=0 if probe.columns.is_finite and not law.exact else 1)
    scaled = scaler(law.visited)
    nearest = squared_distances(scaled(steps.before), scaled(law.visited)).min(1).argsort()
    return Comparison(law, steps.at(thinned(nearest, SIMULATED_STEPS) if law.exact else nearest[:MOST_STEPS]))


def _sampled_rows(probe: Probe, episodes: np.ndarray) -> np.ndarray:
    """Early ones, in which an expert does most, those on each side of a change of action, and any others."""
    demos = probe.demos
    firsts = thinned((demos.episode_ends - demos.lengths)[episodes])
    early = (firsts[:, None] + np.arange(OPENING_STEPS)).ravel()
    turns = np.concatenate([probe.turns - 1, probe.turns])
    samples = []
    for rows in (early[early < demos.steps], turns, thinned(np.arange(demos.steps))):
        own = np.isin(demos.episode_ends.searchsorted(rows, side="right"), episodes)
        samples.append(thinned(rows[own & demos.has_successor[rows]], SAMPLES))
    return np.unique(np.concatenate(samples))


def _distinct(steps: Steps, lags: int) -> Steps:
    """An expert that has settled repeats one step, which gets one vote."""
    inputs = np.hstack([steps.before, *steps.nearby[:, np.abs(LAGS) <= lags].swapaxes(0, 1)])
    cells = (CELLS * scaler(inputs)(inputs)).round()
    return steps.at(np.sort(np.unique(cells, axis=0, return_index=True)[1]))


def _moving(steps: Steps) -> Steps:
    """A step against a wall says nothing of what its action means."""
    return steps.at(np.flatnonzero(steps.moves.any(1)))

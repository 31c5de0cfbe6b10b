"""How like the demos a policy behaves, from its states and its episodes' lengths, with no reward."""

import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from irl.core.motion import Motion
from irl.core.spaces import Spaces
from irl.evaluation.rollouts import Transition, true_return
from irl.nets.normalizer import Normalizer

log = logging.getLogger(__name__)

POINTS, DEMO_POINTS, TRANSPORTED_POINTS = 512, 2048, 256
SHRINKAGE = 0.03  # added to the correlations' eigenvalues, since few rows leave many of them at zero
MOST_WHITENED = 512  # columns; images are only scaled
FLOOR = 0.05  # of random play's distance, so that demos that are all alike still leave a scale
LEAST_SPAN = 3  # a match of 1 is at least this many times nearer than random play, however the demos differ
CLEARLY_FARTHER = 1.5  # how much farther than other demos random play must lie for a steady scale
LASTING = 0.25  # what lasting as long as the demos is worth, beside 1 for their states
MOSTLY = 0.75  # demos that last this share of the time limit are meant to last, and end early only by a slip
EXCESS = 0.1  # the scale on which a match above 1 is compressed
REWEIGHTINGS = 20


class Visits:
    """An even sample of the states that some episodes visit, and how those episodes ended."""

    def __init__(self, spaces: Spaces, time_limit: int, episodes: Iterable[list[Transition]] = ()) -> None:
        self.spaces, self.time_limit, self._rng = spaces, time_limit, np.random.default_rng(0)
        self.states, self._keys = np.empty((0, spaces.obs_size), np.float32), np.empty(0)
        self.lengths: list[int] = []
        self.terminated: list[bool] = []
        self.returns: list[float] = []
        for episode in episodes:
            self.add(episode)

    def add(self, episode: list[Transition]) -> None:
        """Reservoir sampling: each state draws a key, and the least stay. Episodes of images are large."""
        keys = np.concatenate([self._keys, self._rng.random(len(episode))])
        kept, known = np.sort(keys.argsort()[:POINTS]), len(self._keys)
        new = [self.spaces.encode_obs(episode[row - known].observations) for row in kept[kept >= known]]
        self.states, self._keys = np.vstack([self.states[kept[kept < known]], *new]), keys[kept]
        self.lengths.append(len(episode))
        self.terminated.append(episode[-1].terminated)
        self.returns.append(true_return(episode))

    @property
    def survival(self) -> float:
        return survival(self.lengths, self.terminated, self.time_limit)


class MotionVisits(Visits):
    """Its states are windows of motion, as `MotionReplay` puts them together."""

    def __init__(
        self, motion: Motion, spaces: Spaces, time_limit: int, episodes: Iterable[list[Transition]] = ()
    ) -> None:
        self.motion, self._encode = motion, spaces.encode_obs
        super().__init__(motion.spaces(motion.frames), time_limit, episodes)

    def add(self, episode: list[Transition]) -> None:
        sources = [
            step.entry if self.motion.info else self._encode(step.next_observations) for step in episode
        ]
        frames, ages = self.motion.frame(np.array(sources)), np.arange(self.motion.frames)[::-1]
        windows = frames[(np.arange(len(frames))[:, None] - ages).clip(0)].reshape(len(frames), -1)
        super().add([step._replace(observations=own) for step, own in zip(episode, windows, strict=True)])


class Match:
    """0 for random play, and 1 for a policy that is as like the demos as they are like each other.

    States are whitened by the demos, since a set point's demos lie on a thin set that only their covariance
    shows. Two distances count equally, on a log scale. That to the nearest demo state says whether the policy
    stays where the demos are, whichever goals it drew. The Wasserstein distance says whether it covers them.
    """

    def __init__(
        self,
        states: np.ndarray,
        episodes: np.ndarray,
        lasted: float,
        chance: Visits,
        columns: Sequence[int] = (),
        noise: np.ndarray | None = None,
    ) -> None:
        """`states` are the demos', in random order, and `episodes` numbers the episode of each.

        `noise` marks the columns that hold nothing else, in which no policy can be like the demos.
        """
        self.lasted, self.columns = lasted, list(columns) or slice(None)
        self.normalizer = Normalizer(states.shape[1], chance.spaces.pixels)
        self.normalizer.observe(torch.from_numpy(states))
        if noise is not None:
            self.normalizer.ignore(noise)
        self.whitening: np.ndarray | None = None
        if (standardised := self._features(states)).shape[1] <= MOST_WHITENED:
            relative = standardised @ (removal := _without_goals(standardised, episodes))
            variances, axes = np.linalg.eigh(relative.T @ relative / len(states))
            self.whitening = removal @ axes / np.sqrt(variances + SHRINKAGE)
        self.demos, odd = self._features(states), episodes % 2 == 1

        self.worst, self.chance_lasting = self._distances(chance), self._lasting(chance)
        self.best = np.zeros(2)
        if odd.any() and not odd.all():
            apart = _distances_between(self.demos[:POINTS], self.demos)
            apart[episodes[:POINTS, None] == episodes] = np.inf
            self.best[:] = (
                apart.min(1).mean(),
                wasserstein(self.demos[odd], self.demos[~odd], TRANSPORTED_POINTS),
            )
        if (self.worst < CLEARLY_FARTHER * self.best).all():
            log.warning(
                "The demos' episodes are nearly as unlike each other as they are unlike random play, so the "
                "level of match says little. More episodes would steady it."
            )

    def __call__(self, visits: Visits) -> float | None:
        """None where random play cannot be told from the demos."""
        floor, telling = FLOOR * self.worst, self.worst > 1.05 * self.best
        worst, best, found = (
            np.log((distances + floor)[telling])
            for distances in (
                self.worst,
                np.minimum(self.best, self.worst / LEAST_SPAN),
                self._distances(visits),
            )
        )
        likeness = float(((worst - found) / (worst - best)).mean()) if telling.any() else 0.0
        chance = LASTING * self.chance_lasting
        if math.isclose(span := telling.any() + LASTING - chance, 0):
            return None
        # A policy that walks well and then falls visits almost only good states.
        match = float(((likeness + LASTING) * self._lasting(visits) - chance) / span)
        # Being nearer than a few demos are to each other still ranks policies, but is no great gain.
        return min(match, 1) + EXCESS * math.log1p(max(match - 1, 0) / EXCESS)

    def _features(self, states: np.ndarray) -> np.ndarray:
        standardised = self.normalizer(torch.from_numpy(states)).numpy()[:, self.columns].astype(float)
        return standardised if self.whitening is None else standardised @ self.whitening

    def _distances(self, visits: Visits) -> np.ndarray:
        visited = self._features(visits.states)
        nearest = _distances_between(visited, self.demos).min(1).mean()
        return np.array([nearest, wasserstein(visited, self.demos, TRANSPORTED_POINTS)])

    def _lasting(self, visits: Visits) -> float:
        """1 where episodes last as long as the demos'. Where those reach a goal, longer is worse too."""
        if self.lasted > MOSTLY:
            return visits.survival / self.lasted
        return min(visits.survival, self.lasted) / max(visits.survival, self.lasted)


def state_distance(visited: np.ndarray, demonstrated: np.ndarray) -> float:
    """The Wasserstein-1 distance between two sets of standardised states, per column."""
    return wasserstein(visited, demonstrated, POINTS) / float(np.sqrt(visited.shape[1]))


def wasserstein(first: np.ndarray, second: np.ndarray, points: int) -> float:
    """The mean distance between partners in the best one-to-one matching of equal samples."""
    from scipy.optimize import linear_sum_assignment  # imported here, to keep start-up short
    from scipy.spatial.distance import cdist

    costs = cdist(first[sampled_rows(len(first), points)], second[sampled_rows(len(second), points)])
    return float(costs[linear_sum_assignment(costs)].mean())


def survival(
    lengths: Sequence[int] | np.ndarray, terminated: Sequence[bool] | np.ndarray, time_limit: int
) -> float:
    """The mean share of the time limit that episodes last. One that does not terminate counts in full.

    States alone miss this: a policy that walks well and then falls visits almost only good states.
    """
    return float(np.where(terminated, np.minimum(np.asarray(lengths) / time_limit, 1), 1).mean())


def sampled_rows(count: int, points: int = POINTS) -> np.ndarray:
    """Shuffled, since even spacing can fall in step with a gait. A small set repeats."""
    return np.resize(np.random.default_rng(0).permutation(count), points)


def _without_goals(states: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The linear map to what goals leave unexplained of a state.

    A goal is a column that differs between episodes, and never changes within one. No policy can steer it, so
    drawing other goals than the demos did must not count as a difference.
    """
    _, first, episode = np.unique(episodes, return_index=True, return_inverse=True)
    goals = (states == states[first][episode]).all(0) & (np.ptp(states, axis=0) > 0)
    removal = np.eye(states.shape[1])
    if goals.any() and not goals.all() and len(first) < len(states):
        removal[goals] -= _median_slopes(states[:, goals], states)
    return removal


def _median_slopes(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Least absolute deviations, by reweighting. Least squares would be bent by the way to each goal."""
    inputs, weights = np.column_stack([inputs, np.ones(len(inputs))]), np.ones((len(inputs), 1))
    for _ in range(REWEIGHTINGS):
        slopes = np.linalg.lstsq(weights * inputs, weights * outputs, rcond=1e-6)[0]
        weights = (np.linalg.norm(outputs - inputs @ slopes, axis=1, keepdims=True) + 1e-4) ** -0.5
    return slopes[:-1]


def _distances_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return torch.cdist(torch.from_numpy(first), torch.from_numpy(second)).numpy()

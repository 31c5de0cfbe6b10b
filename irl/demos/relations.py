"""What the networks are shown of a task whose goal is new in each episode.

On raw coordinates, a clone memorises where a few goals lay, and a discriminator knows the demos by that
alone. So they get the differences of tied columns, and what only tells episodes apart is damped. Nothing is
dropped, so a network can still learn to use what a missed tie has left out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irl.config import default
from irl.core.seams import Seam, recut
from irl.core.spaces import RESIDUE, Spaces
from irl.core.trees import take
from irl.demos.angles import find_seams
from irl.demos.dataset import Demos
from irl.demos.source import listed
from irl.demos.ties import Group, repeats, tied_groups

LEAST_EPISODES, MOST_EPISODES = 3, default.AMPLE_EPISODES
LEAST_STEPS, MOST_STEPS = 10, 100  # that are read of each episode
MOST_COLUMNS = 128
MOST_QUERIES = 250
MOST_ROWS = 20_000  # in which angles are sought
ROUNDING = 1e-6  # of a column's size


class Relations(NamedTuple):
    """The networks' inputs are the `differences`, and each standardised column times its weight."""

    groups: list[Group]
    differences: np.ndarray  # [differences, columns], from raw columns to about unit size
    weights: np.ndarray
    idle: list[int]  # untied columns that are damped
    seams: Sequence[Seam] = ()  # of angles, which are recut before all else

    def findings(self) -> set[tuple[int, str]]:
        """Which columns are tied, movable or angles."""
        tied = {(column, "tied") for group in self.groups for column in group.units}
        movable = {(column, "movable") for group in self.groups if group.movable for column in group.units}
        return tied | movable | {(seam.column, "angle") for seam in self.seams}

    def named(self, names: Sequence[str]) -> list[str]:
        """The differences of tied columns, as formulas."""
        formulas = []
        for group in self.groups:
            for a, b in group.pairs:
                factor = group.units[b] / group.units[a]
                times = "" if np.isclose(factor, 1) else f"{factor:g} * "
                formulas.append(f"{names[a]} - {times}{names[b]}")
        return formulas

    def in_words(self, names: Sequence[str]) -> list[str]:
        sentences = []
        for seam in self.seams:
            near = "where the demos dwell" if seam.reference is None else names[seam.reference]
            sentences.append(f"An angle, measured the short way from {near}: {names[seam.column]}.")
        for group in self.groups:
            counts = "Only their differences count" if group.movable else "Where they are counts too"
            sentences.append(f"Tied together: {listed(names[own] for own in sorted(group.units))}. {counts}.")
        if self.idle:
            idle = listed(names[column] for column in self.idle)
            sentences.append(f"Damped, since the episodes disagree on them: {idle}.")
        return sentences


def find_relations(demos: Demos, spaces: Spaces, noise: np.ndarray) -> Relations | None:
    """None where the plain columns serve."""
    rows = aligned_rows(demos.lengths)
    if not may_have_relations(len(rows), spaces):
        return None

    def steps(rows: np.ndarray) -> list[np.ndarray]:
        both = demos.observations, demos.next_observations
        return [spaces.encode_obs(take(values, rows)).astype(float) for values in both]

    paths, following = steps(rows)
    actions = None if demos.actions is None else spaces.encode_action(take(demos.actions, rows))
    plain = Relations([], np.empty((0, spaces.obs_size)), np.ones(spaces.obs_size), idle=[])

    def with_seams(seams: list[Seam]) -> Relations:
        found = relations_in(recut(paths, seams), recut(following, seams), actions, spaces, noise)
        return (found or plain)._replace(seams=seams)

    def error(seams: list[Seam]) -> float:
        cut = recut(paths, seams)
        outcomes = np.sign(following - paths) if actions is None else actions  # which no seam changes
        return _error(_inputs(with_seams(seams), cut, _standardised(cut, noise)[0]), outcomes)

    singles = steps(np.flatnonzero(demos.has_successor[:MOST_ROWS]))
    relations = with_seams(find_seams(singles[0], singles[1], paths, spaces.measured & ~noise, error))
    return relations if relations.groups or relations.seams else None


def relations_in(
    paths: np.ndarray, following: np.ndarray, actions: np.ndarray | None, spaces: Spaces, noise: np.ndarray
) -> Relations | None:
    """From encoded steps, as [episodes, steps, columns].

    None if nothing is tied to a place, or if plain columns predict held-out episodes clearly better.
    """
    if not may_have_relations(len(paths), spaces):
        return None
    columns, std = _standardised(paths, noise)
    varies = np.isfinite(std)
    sources = repeats(paths, following)
    own = [column for column in np.flatnonzero(varies & spaces.measured).tolist() if column not in sources]
    groups = tied_groups(paths, own)
    if not groups:
        return None

    outcomes = (following - paths) / std if actions is None else actions
    relations = _weighed(groups, own, paths, columns, outcomes)
    error = _error(_inputs(relations, paths, columns), outcomes)
    if _error(columns, outcomes) < default.CLEAR_GAIN * error:
        return None
    return _with_repeats(relations, {late: source for late, source in sources.items() if varies[late]}, std)


def _standardised(paths: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each column's deviation, which is infinite for noise and constants."""
    std = paths.std((0, 1))
    std[(std <= ROUNDING * np.abs(paths).max((0, 1)) + RESIDUE) | noise] = np.inf
    return (paths - paths.mean((0, 1))) / std, std


def may_have_relations(episodes: int, spaces: Spaces) -> bool:
    fits = not (spaces.images or spaces.task) and spaces.obs_size <= MOST_COLUMNS
    return fits and episodes >= LEAST_EPISODES


def aligned_rows(all_lengths: np.ndarray) -> np.ndarray:
    """[episodes, steps]: of some episodes, rows at equal shares of their length."""
    usable = np.flatnonzero(all_lengths >= LEAST_STEPS)
    if not len(usable):
        return usable
    chosen = usable[np.linspace(0, len(usable) - 1, min(len(usable), MOST_EPISODES)).astype(int)]
    ends, lengths = all_lengths.cumsum()[chosen], all_lengths[chosen]
    steps = min(int(np.median(lengths)), MOST_STEPS)
    return np.linspace(ends - lengths, ends - 1, steps, axis=1).round().astype(int)


def _weighed(
    groups: list[Group], own: list[int], paths: np.ndarray, columns: np.ndarray, outcomes: np.ndarray
) -> Relations:
    """The groups' differences, with a weight for each of the `own` columns. Repeats have none yet."""
    differences, weights = _of_groups(groups, paths)
    relations = Relations(groups, differences, weights, idle=[])
    untied = [column for column in own if not weights[column]]

    # Episodes agree on a column if the others' values predict it, where the relations are alike.
    guessed, true = _held_out(_inputs(relations, paths, columns), columns[..., untied], default.NEIGHBOURS)
    agreement = 1 - np.square(guessed - true).mean(0)
    least = max(default.DAMPING, (len(paths) / default.AMPLE_EPISODES) ** 2)
    weights[untied] = np.minimum(np.maximum(agreement, least), 1)

    # One that swings to and fro, as a leg does, is hard to predict, and yet tells no episodes apart.
    weights[[column for column in untied if _swings(columns[..., column]) >= default.SWINGS]] = 1

    # One on which they differ may be the very cue that decides the action. Only two demos may share it.
    inputs = _inputs(relations, paths, columns)
    error = _error(inputs, outcomes, neighbours=1)
    for column in untied:
        with_column = np.dstack([inputs, columns[..., column]])
        if _error(with_column, outcomes, neighbours=1) < default.CLEAR_GAIN * error:
            weights[column] = 1
    return relations._replace(idle=[column for column in untied if weights[column] < 0.5])


def _swings(standardised: np.ndarray) -> float:
    """How often a usual episode goes from well below the mean to well above it, or back."""
    sides = (episode[np.abs(episode) > default.SWING_SIZE] > 0 for episode in standardised)
    return float(np.median([np.count_nonzero(np.diff(own)) for own in sides]))


def _of_groups(groups: list[Group], paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their differences, and the weights of their columns. Other columns get 0."""
    std, identity = paths.std((0, 1)), np.eye(paths.shape[-1])
    differences, weights = [], np.zeros(len(std))
    for group in groups:
        sizes = {column: unit * std[column] for column, unit in group.units.items()}
        reach = max(sizes.values())
        # A group has one unit, so it shows which spreads are too small to be magnified.
        least = default.LEAST_SPREAD * reach
        for a, b in group.pairs:
            difference = group.units[a] * identity[a] - group.units[b] * identity[b]
            differences.append(difference / max((paths @ difference).std(), least))
        for column, size in sizes.items():
            weights[column] = default.DAMPING * size / reach if group.movable else min(size / least, 1)
    return np.array(differences), weights


def _with_repeats(relations: Relations, sources: dict[int, int], std: np.ndarray) -> Relations:
    """A repeat adds only how far it lags. Columns that were not judged, such as constants, keep theirs."""
    identity = np.eye(len(std))
    lags = [
        (identity[late] - identity[source]) / std[late] * (default.DAMPING if source in relations.idle else 1)
        for late, source in sources.items()
    ]
    weights = np.where(relations.weights > 0, relations.weights, 1)
    weights[list(sources)] = 0
    return relations._replace(differences=np.vstack([relations.differences, *lags]), weights=weights)


def _inputs(relations: Relations, paths: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.concatenate([paths @ relations.differences.T, columns * relations.weights], axis=-1)


def _error(inputs: np.ndarray, outcomes: np.ndarray, neighbours: int = default.NEIGHBOURS) -> float:
    guessed, true = _held_out(inputs, outcomes, neighbours)
    return float(np.square(guessed - true).mean())


def _held_out(inputs: np.ndarray, values: np.ndarray, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """For some rows: the mean value at the nearest row of each of a few other episodes, and the row's own."""
    episodes, steps, _ = inputs.shape
    asked = np.linspace(0, episodes * steps - 1, min(episodes * steps, MOST_QUERIES)).astype(int)
    own_episode, own_step = np.divmod(asked, steps)
    queries = inputs[own_episode, own_step]
    distances = np.square(inputs).sum(-1, keepdims=True) - 2 * inputs @ queries.T  # but for a constant
    distances[own_episode, :, np.arange(len(asked))] = np.inf
    nearest_episodes = distances.min(1).argsort(0)[: min(neighbours, episodes - 1)]
    nearest_steps = np.take_along_axis(distances.argmin(1), nearest_episodes, axis=0)
    return values[nearest_episodes, nearest_steps].mean(0), values[own_episode, own_step]

"""From demos to the choices that they show, and the steps from which the dynamics are learned."""

import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from irl.core.seeding import draw_seed, stream
from irl.core.spaces import Spaces
from irl.core.trees import Tree, take
from irl.demos.dataset import Demos
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.evaluation.rollouts import Player, as_demos
from irl.inference.choices import Choices, Steps, among_numbers, among_options, lattice_size
from irl.inference.regression import Basis
from irl.rewards.features import ENDING, Features
from irl.tasks.simplex import Simplex

LEAST_EPISODES, MOST_FOLDS = 5, 20
LEAST_CHOICES = 50
LEAST_ENDINGS = 5  # for an ending to get a weight
MOST_MEASURED, MOST_COLUMNS, MOST_DIMENSIONS, MOST_OPTIONS = 20, 256, 6, 32
MOST_NUMBERS = 60_000_000  # in the basis functions of all candidates
MOST_STEPS, MOST_PLAYED = 50_000, 20_000
PLAYED_FOR_EACH_LOGGED, NEIGHBOURS = 10, 8


class Problem(NamedTuple):
    steps: Steps  # those that are choices
    choices: Choices
    known: Steps  # all that show the dynamics
    basis: Basis  # of the states
    features: Features
    endings: bool  # whether they get a weight
    env_id: str | None
    notes: list[str]


def posed(demos: Demos, features: Features, simulator: EnvFactory | None, seed: int) -> Problem:
    spaces, notes = features.spaces, list[str]()
    _require_within_limits(demos, spaces)
    if demos.intervened is not None and not demos.intervened.all():
        raise InputError(
            "A policy and whoever took over from it share these steps, and infer needs one demonstrator."
        )
    known = _steps(demos, features, min(demos.episodes, MOST_FOLDS))
    if (moves := known.has_successor.sum()) < LEAST_CHOICES:
        raise InputError(f"{moves} steps have a next observation, and the dynamics need {LEAST_CHOICES}.")
    _require_varying(features, known, demos)
    limits = _limits(known.action)
    steps = _unclipped(known, limits, notes) if spaces.continuous else known
    basis = Basis(steps.state, spaces.measured)

    options = None if spaces.continuous else _options(steps)
    candidates = lattice_size(spaces.action_size) if options is None else len(options)
    most = min(MOST_STEPS, MOST_NUMBERS // (candidates * 3 * basis.size))
    if len(steps.fold) > most:
        notes.append(
            f"The fit uses {most} of the {len(steps.fold)} steps, drawn at random, which is its limit."
        )
    steps, known = _at_most(steps, most, seed), _at_most(known, MOST_STEPS, seed)
    if options is None:
        choices = among_numbers(steps, basis, limits)
    else:
        forbidden = spaces.mask.illegal(steps.state) @ options.T
        choices = among_options(steps, options, allowed=forbidden == 0)

    ended = int(known.ended.sum())
    if 0 < ended < LEAST_ENDINGS:
        notes.append(
            f"Only {ended} episodes terminate, too few to weigh an ending, so they count as cut off."
        )
    if ended >= LEAST_ENDINGS and ENDING in [*features.definitions, *features.constants]:
        raise InputError(f"These episodes terminate, so {ENDING!r} is the weight of that. Use another name.")
    if simulator:
        played = _steps(_played(demos, simulator, seed), features, known.fold.max() + 1)
        known = Steps(*map(np.concatenate, zip(known, played, strict=True)))
        notes.append(f"The dynamics were learned from {len(played.fold)} steps in {simulator.name} too.")
    env_id = simulator.id if simulator else demos.env_id
    return Problem(steps, choices, known, basis, features, ended >= LEAST_ENDINGS, env_id, notes)


def _require_within_limits(demos: Demos, spaces: Spaces) -> None:
    if demos.episodes < LEAST_EPISODES:
        raise InputError(
            f"The intervals come from how episodes differ, which needs {LEAST_EPISODES}, and the demos hold "
            f"{demos.episodes}. Cut a long recording into episodes with --read.horizon."
        )
    if spaces.images or spaces.measured.sum() > MOST_MEASURED or spaces.obs_size > MOST_COLUMNS:
        raise InputError(
            f"infer takes no images, and at most {MOST_MEASURED} columns of numbers or {MOST_COLUMNS} "
            f"discrete states. The demos have {spaces.obs_size}. Choose some with --read.observations."
        )
    coding = spaces.coding
    has_shares = any(isinstance(part.space, Simplex) for part in coding.parts)
    if has_shares or coding.choices.any() != coding.choices.all():
        raise InputError("infer takes actions that are all free numbers or all discrete. See --action-kind.")
    if spaces.continuous and coding.size > MOST_DIMENSIONS:
        raise InputError(f"An action has {coding.size} numbers, and infer takes at most {MOST_DIMENSIONS}.")


def _steps(demos: Demos, features: Features, folds: int) -> Steps:
    following = demos.with_arrays().next_observations
    fold = np.arange(demos.episodes).repeat(demos.lengths) % folds
    flat = features.flat(demos.observations, demos.actions, following)
    return Steps(*flat, demos.has_successor, demos.terminated, fold)


def _require_varying(features: Features, steps: Steps, demos: Demos) -> None:
    values = features(steps.state, steps.action, steps.following, np.array([*features.constants.values()]))
    for name, own in zip(features.definitions, values.T, strict=True):
        if (faulty := ~np.isfinite(own) & steps.has_successor).any():
            raise InputError(f"The feature {name!r} is not finite at {demos.locate(int(faulty.argmax()))}.")
        finite = own[np.isfinite(own)]
        if np.ptp(finite) <= 1e-12 * np.abs(finite).max():
            raise InputError(
                f"The feature {name!r} is constant in the demos, so they cannot show its weight."
            )


def _limits(actions: np.ndarray) -> np.ndarray:
    """A number's least or greatest value is a limit if it recurs."""
    ends = np.array([actions.min(0), actions.max(0)])
    return np.where((actions == ends[:, None]).sum(1) > 1, ends, [[-np.inf], [np.inf]])


def _unclipped(steps: Steps, limits: np.ndarray, notes: list[str]) -> Steps:
    """An action that was clipped is not the one that was chosen."""
    clipped = (steps.action == limits[:, None]).any((0, 2))
    if (~clipped).sum() < LEAST_CHOICES or not np.ptp(steps.action[~clipped], axis=0).all():
        raise InputError(
            f"In {clipped.sum()} of {len(clipped)} steps, an action is at its least or its most, and the "
            "rest show too little. Leave out one that never changes with --read.actions. If it has a few "
            "levels, number them from 0, and take them as options: --action-kind discrete."
        )
    if clipped.any():
        notes.append(f"In {clipped.sum()} steps an action is at its limit, so they show only the dynamics.")
    return steps.at(~clipped)


def _options(steps: Steps) -> np.ndarray:
    options = np.unique(steps.action, axis=0)
    if not 1 < len(options) <= MOST_OPTIONS:
        raise InputError(
            f"The demos show {len(options)} discrete actions, and infer takes 2 to {MOST_OPTIONS}."
        )
    return options


def _at_most(steps: Steps, most: int, seed: int) -> Steps:
    return steps.at(np.sort(stream(seed, "steps").permutation(len(steps.fold))[:most]))


def _played(demos: Demos, simulator: EnvFactory, seed: int) -> Demos:
    rng, policy = stream(seed, "dynamics"), _Neighbours(demos, simulator.spaces)
    policy.seed(draw_seed(rng))
    wanted, longest = min(MOST_PLAYED, PLAYED_FOR_EACH_LOGGED * demos.steps), int(demos.lengths.max())
    player, episodes = Player(policy, deterministic=False), []
    with simulator.make() as env:
        while wanted > 0:
            *earlier, last = islice(player.episode(env, draw_seed(rng)), longest)
            episodes.append([*earlier, last._replace(truncated=not last.terminated)])
            wanted -= len(episodes[-1])
    return as_demos(episodes)


class _Neighbours:
    """Plays a logged action of a state nearby, so that it goes where the demonstrator goes."""

    def __init__(self, demos: Demos, spaces: Spaces) -> None:
        rows = np.s_[:: math.ceil(demos.steps / MOST_STEPS)]
        states = spaces.encode_obs(take(demos.observations, rows))
        self.spaces, self.actions = spaces, take(demos.actions, rows)
        self.scale = np.where(np.ptp(states, axis=0) > 0, states.std(0), 1)
        self.tree = KDTree(states / self.scale)

    def seed(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def predict(
        self, obs: Tree, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        _, near = self.tree.query(self.spaces.encode_obs(obs) / self.scale, NEIGHBOURS)
        return take(self.actions, self.rng.choice(near)), None

"""Tells demos in which someone makes choices, and keeps to them, from those of a controller.

A controller's action follows from what it sees, but for noise that is new at each step. A person in one place
may go left or right, and then goes on that way. So what the observation leaves open is large, and lasts.
"""

from typing import NamedTuple

import numpy as np

from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.angles import angle_columns
from irl.demos.dataset import Demos

LEAST_STEPS, LEAST_EPISODES = 2000, 10  # fewer cannot teach a larger network
MOST_COLUMNS, MOST_INPUTS = 128, 256  # of an observation, and of that with its products with angles
ROWS, FEATURES, RIDGE = 2048, 256, 1e-4  # of the regression
OPEN_SHARE = 0.3  # of the actions' variance about a linear fit, which a nonlinear one has to leave
LASTING = 0.7  # the least correlation of what is left, from one step to the next
FADED, MOST_HELD = 0.1, 16  # the correlation at which a choice has run out, and its most steps


class Manner(NamedTuple):
    held: int  # steps for which a choice lasts
    spread: float  # of the choices, as a share of the actions' range
    angles: list[int]  # among the observed columns


def persons_manner(demos: Demos, spaces: Spaces) -> Manner | None:
    """None for a controller's demos, and for too few to tell."""
    ends = demos.episode_ends.repeat(demos.lengths)
    starts = np.flatnonzero(np.arange(demos.steps) + MOST_HELD < ends)
    is_plain = spaces.continuous and not (spaces.images or spaces.task) and spaces.obs_size <= MOST_COLUMNS
    is_ample = demos.steps >= LEAST_STEPS and demos.episodes >= LEAST_EPISODES and len(starts) >= FEATURES
    if demos.actions is None or not (is_plain and is_ample):
        return None
    rng = stream(0, "people")
    rows = rng.permutation(starts)[:ROWS, None] + np.arange(MOST_HELD + 1)
    actions = spaces.encode_action(take(demos.actions, rows))
    steps = np.diff(actions[:, :2], axis=1).var((0, 1))
    if not (steps < actions[:, 0].var(0)).any():  # or nothing in them could last
        return None

    obs = spaces.encode_obs(take(demos.observations, rows))
    linear = ((obs - obs.mean((0, 1))) / (obs.std((0, 1)) + 1e-12)).clip(-5, 5)
    frequencies = 1.5 * rng.standard_normal((spaces.obs_size, FEATURES), np.float32) / spaces.obs_size**0.5
    waves = np.cos(linear @ frequencies + 2 * np.pi * rng.random(FEATURES, np.float32))
    left = _residuals(np.concatenate([linear, waves], -1), actions)
    variance, about_line = left.var((0, 1)), _residuals(linear, actions).var((0, 1))
    correlations = (left * left[:, :1]).mean(0).sum(-1) / (variance.sum() + 1e-30)
    # What is left must also be more than the action moves in a step, or it is only the fit's own error.
    is_open = variance.sum() > max(OPEN_SHARE * about_line.sum(), steps.sum() / 2)
    if not (is_open and correlations[1] > LASTING):
        return None
    held = int(np.argmax(np.append(correlations[:-1] < FADED, True)))
    return Manner(held, float(np.sqrt(variance.mean())) / 2, _angles(demos, spaces))


def _residuals(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of ridge regression on [rows, steps, columns], fitted to the first step of each."""
    inputs, targets = inputs - inputs[:, 0].mean(0), targets - targets[:, 0].mean(0)
    known = inputs[:, 0].astype(float)
    gram = known.T @ known + RIDGE * len(known) * np.eye(known.shape[1])
    return targets - inputs @ np.linalg.solve(gram, known.T @ targets[:, 0]).astype(np.float32)


def _angles(demos: Demos, spaces: Spaces) -> list[int]:
    rows = np.flatnonzero(demos.has_successor[: 16 * ROWS])
    now, following = map(spaces.encode_obs, take((demos.observations, demos.next_observations), rows))
    found = dict.fromkeys(column for column, _, _ in angle_columns(now, following, spaces.measured))
    return list(found)[: (MOST_INPUTS // spaces.obs_size - 1) // 2]

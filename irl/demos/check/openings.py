"""Holds the first steps of episodes against the env's replays of the very same actions.

Some columns, such as the place of an arm's hand, move alike after every reset. There a sound log equals its
replay, however rough the env's law is, and a fit is needed only to say what a mend would have changed.
"""

import numpy as np

from irl.demos.check.law import usual_size
from irl.demos.check.mends import Mend, action_mends, other_unit
from irl.demos.check.probe import Probe
from irl.demos.check.voting import LEAST_VOTES, MOST_LEFT

STEPS = 8  # few enough to end before most contacts
ALIKE = 0.1  # of a usual move: how far replays of the same actions may differ
GAP = 0.05  # of a usual move: how far a logged move must differ from its replay to count
DRIVEN = 0.2  # the largest share of a column's variation that the actions may leave unexplained
MODEST = 1.5  # a factor on the actions that is no fault
RIDGE = 3e-3
CENTRING = 0.7  # only partial, since replays that begin alike show their actions' effect in their mean


def fitting_mends(probe: Probe) -> list[Mend]:
    """Those that close most of the gaps between the log and its replays, the best first."""
    repeats = _repeats(probe)
    if not repeats:
        return []
    log = probe.logged(np.add.outer([*repeats], np.arange(STEPS)).ravel())
    replayed = np.stack([moves.mean(0) for moves in repeats.values()])
    spread = np.max([np.ptp(moves, axis=0).mean(0) for moves in repeats.values()], axis=0)
    usual = usual_size(np.vstack([replay.steps.moves[:STEPS] for replay in probe.replays]))
    response, driven = _impulse_response(probe)
    columns = driven & (spread < ALIKE * usual)
    unit = np.maximum(usual, usual_size(log.moves))[columns]
    starts, resets = log.before[::STEPS, columns], probe.resets[:, columns]
    is_late = np.abs(starts - resets.mean(0)) > np.ptp(resets, axis=0) + 2 * unit
    if not columns.any() or is_late.any():
        return []

    response = response[..., columns] / unit
    # A log may begin one step late, so whatever an earlier action would still move is excused.
    echoes = np.hstack([*response[1:], response[-1]])
    inverse = np.linalg.pinv(echoes, rcond=0.01)

    def gaps(mend: Mend) -> np.ndarray:
        steps = mend.apply(log)
        change = np.tensordot(_histories(probe, steps.actions) - _histories(probe, log.actions), response)
        missed = (steps.moves.reshape(replayed.shape) - replayed)[..., columns] / unit - change
        missed = missed.reshape(len(repeats), -1)
        return np.abs(missed - missed @ inverse @ echoes) * np.maximum(mend.shrinks, 1)

    stated = min((gaps(other_unit(factor)) for factor in (1, MODEST, 1 / MODEST)), key=np.sum)
    if (stated > GAP).sum() < LEAST_VOTES:
        return []
    left = {mend: gaps(mend).sum() / stated.sum() for mend in action_mends(probe.columns, log)}
    tie = min(left.values()) + 0.05  # within which the likelier stays first
    return sorted((mend for mend in left if left[mend] < MOST_LEFT), key=lambda mend: max(left[mend], tie))


def _repeats(probe: Probe) -> dict[int, np.ndarray]:
    """By the first row of an episode, the moves of its replays, if it has several and skips no step."""
    repeats = {}
    for first in np.unique(probe.opened):
        replays = [probe.replays[number] for number in np.flatnonzero(probe.opened == first)]
        moves = [replay.steps.moves[:STEPS] for replay in replays if len(replay.seen) > STEPS]
        rows = first + np.arange(STEPS)
        if len(moves) > 1 and probe.demos.has_successor[rows].all():
            steps = probe.logged(rows)
            if np.allclose(steps.after[:-1], steps.before[1:]):
                repeats[first] = np.stack(moves)
    return repeats


def _impulse_response(probe: Probe) -> tuple[np.ndarray, np.ndarray]:
    """A ridge fit to the replays, as (lags, actions, columns), and the columns that it explains."""
    replays = [replay.steps.at(slice(STEPS)) for replay in probe.replays if len(replay.seen) > STEPS]
    histories = _histories(probe, np.vstack([steps.actions for steps in replays]))
    moves = np.stack([steps.moves for steps in replays])
    inputs = (histories - CENTRING * histories.mean(0)).reshape(len(replays) * STEPS, -1)
    outputs = np.vstack(moves - CENTRING * moves.mean(0))
    gram = inputs.T @ inputs
    ridge = RIDGE * gram.diagonal().mean() or 1.0
    weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), inputs.T @ outputs)
    error, variation = np.abs(outputs - inputs @ weights).mean(0), np.abs(moves - moves.mean(0)).mean((0, 1))
    return weights.reshape(*histories.shape[2:], -1), error < DRIVEN * variation


def _histories(probe: Probe, actions: np.ndarray) -> np.ndarray:
    """Each step's action and those before it, as (episodes, steps, lags, actions)."""
    coding = probe.spaces.coding
    episodes = (actions.clip(*coding.bounds) / coding.scale).reshape(-1, STEPS, coding.size)
    padded = np.pad(episodes, [(0, 0), (STEPS, 0), (0, 0)])
    return padded[:, STEPS + np.subtract.outer(np.arange(STEPS), np.arange(STEPS))]

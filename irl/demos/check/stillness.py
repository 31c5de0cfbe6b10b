"""Catches a recorder that keeps the env's own array, so that each step overwrites the last."""

import numpy as np

from irl.core.trees import take
from irl.demos.check.findings import Finding
from irl.demos.check.probe import Probe, steps_of, thinned
from irl.demos.check.scales import named
from irl.demos.check.shapes import own_warnings
from irl.demos.dataset import Demos, differ

LEAST_ROWS = 8
COPY = "If the recorder kept an array that the env reuses, copy each observation and record again."


def unchecked(demos: Demos) -> list[str]:
    """All that is doubtful about demos when there is no env to hold them against."""
    return own_warnings(demos) + [finding.warning for finding in stillness_findings(demos)]


def stillness_findings(demos: Demos, probe: Probe | None = None) -> list[Finding]:
    rows, pair = _inner_rows(demos), (demos.observations, demos.next_observations)
    if len(rows) < LEAST_ROWS or any(differ(*take(pair, some)).any() for some in (thinned(rows), rows)):
        return []
    # The log contradicts itself if the next row does differ.
    some = thinned(rows)
    clear = bool(differ(take(demos.observations, some), take(demos.observations, some + 1)).any())
    if probe and probe.moved:
        moving = steps_of(probe.replays).moves.any(1)
        if not moving.any():
            return []
        is_blocked = moving.mean() < 0.5  # the same actions mostly change nothing in the env, as at a wall
        clear = demos.actions is not None and (clear or not is_blocked)
    text = f"Each observation equals its successor, so no step of the demos changes anything. {COPY}"
    return [Finding(text, clear)]


def stuck_column_findings(probe: Probe) -> list[Finding]:
    """The same, in a part of the observation."""
    rows, measured = _inner_rows(probe.demos), slice(len(probe.columns.names))
    if not (probe.columns.names and probe.moved) or len(rows) < LEAST_ROWS:
        return []
    steps = probe.logged(np.union1d(thinned(rows), np.intersect1d(probe.first_rows, rows)))
    widths, moves = np.ptp(steps.before[:, measured], 0), np.abs(probe.first_moves[:, measured])
    # One that keeps one value throughout may be held there, or rounded away. A slight move may be noise.
    still = ~steps.moves[:, measured].any(0) & (widths > 0)
    stuck = still & moves.all(0) & (moves.max(0) > 0.01 * widths)
    if not stuck.any():
        return []
    text = (
        f"In {named(probe, stuck)}, each observation equals its successor, while in {probe.env_name} "
        f"it changes at once. {COPY}"
    )
    return [Finding(text, clear=probe.demos.actions is not None)]


def _inner_rows(demos: Demos) -> np.ndarray:
    """Without each episode's last, since a final observation is often copied where the others are not."""
    inner = demos.has_successor.copy()
    inner[demos.episode_ends - 1] = False
    return np.flatnonzero(inner)

"""Holds demos against what an env states of itself: its bounds, its time limit and its rate.

None of this moves the env, so it serves a device too.
"""

from collections.abc import Iterator
from numbers import Real

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from irl.core.parts import Part
from irl.core.spaces import MOST_EXCESS, Spaces, excess
from irl.core.trees import Tree
from irl.demos.agreement import SAME_RATE
from irl.demos.check.columns import Columns, column_names
from irl.demos.check.findings import Finding
from irl.demos.check.mends import other_rate, other_unit
from irl.demos.check.probe import thinned
from irl.demos.check.voting import Comparison
from irl.demos.dataset import Demos
from irl.tasks.simplex import Simplex

GLITCHES = 0.01  # the share of a column that may be far out, and is simply clipped
USUAL_EXCESS = 3  # half of a column lies within this, even in a log from before the env clipped it
STRAYS, STRAY_EXCESS = 0.05, 2  # the share of a sensor's readings that may lie this far out


def unit_findings(demos: Demos, spaces: Spaces, env_name: str, probed: bool) -> list[Finding]:
    """Envs often exceed their own bounds, so where the env will be `probed`, its steps decide more."""
    rows = thinned(np.arange(demos.steps))
    sides = [("action", demos.actions, spaces.coding.parts)] if demos.actions is not None else []
    if not probed:
        sides.append(("observation", demos.observations, spaces.parts))
    findings = []
    for role, tree, parts in sides:
        for name, sizes in _excesses(tree, parts, rows):
            if role == "action":
                is_mostly_out = not probed and np.median(sizes) > USUAL_EXCESS
            else:
                is_mostly_out = (sizes > STRAY_EXCESS).mean() > STRAYS
            if is_mostly_out or (sizes > MOST_EXCESS).mean() > GLITCHES:
                text = (
                    f"The demos' {role} {name} goes {sizes.max():.0f} times as far as the bounds of "
                    f"{env_name} allow. Check the order of the columns, and their unit: degrees, or percent?"
                )
                findings.append(Finding(text))
                break
    return findings


def _excesses(tree: Tree, parts: list[Part], rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Those of each column, by its name."""
    for part in parts:
        if isinstance(part.space, Box) and not part.image:
            values = part.of(tree)[rows].reshape(len(rows), -1)
            sizes = excess(values, part.space.low.ravel(), part.space.high.ravel())
            yield from zip(column_names(part), sizes.T, strict=True)


def halved_action_findings(
    demos: Demos, spaces: Spaces, env_name: str, log: Comparison | None
) -> list[Finding]:
    """A careful expert may stop at half the range too, so this is a doubt that steps may settle."""
    space, actions = spaces.action, demos.actions
    if actions is None or type(space) is Simplex or not (isinstance(space, Box) and space.is_bounded()):
        return []
    actions = actions[thinned(np.arange(demos.steps))]
    centre, reach = (space.high + space.low) / 2, (space.high - space.low) / 2
    for cure, enlarged in [
        ("multiplied by 2", 2 * actions),
        ("mapped from [-1, 1]", centre + reach * actions),
    ]:
        sizes = np.abs(enlarged - centre) / reach
        at_bounds = ((sizes > 0.999) & (np.abs(actions - centre) < 0.99 * reach)).mean()  # and not already
        if np.allclose(enlarged, actions) or sizes.max() > 1.001 or at_bounds < 0.05:
            continue
        if np.ptp(actions, axis=0).all() and not (log and log.vote(other_unit(2)).defeated):
            text = (
                f"The actions span {actions.min():.3g} to {actions.max():.3g}, and {at_bounds:.0%} of them "
                f"would sit on its bounds in {env_name} if {cure}. If they were saved scaled, do that."
            )
            return [Finding(text, clear=False)]
    return []


def reset_findings(demos: Demos, spaces: Spaces, time_limit: int, env_name: str) -> list[Finding]:
    """An episode may outlast the env's limit. If it leaps each time that the limit is up, it is several."""
    long = demos.lengths > time_limit
    if not long.any():
        return []
    ends, lengths = demos.episode_ends[long], demos.lengths[long]
    limits = [
        np.arange(end - length + time_limit, end, time_limit)
        for end, length in zip(ends, lengths, strict=True)
    ]
    columns = Columns(spaces)

    def leaps(rows: np.ndarray) -> np.ndarray:
        before, after = (columns.observations(demos.observations, rows + lag) for lag in (-1, 0))
        return np.linalg.norm(after - before, axis=1)

    at_limits = thinned(np.concatenate(limits), 200)
    others = np.setdiff1d(
        thinned(np.arange(1, demos.steps), 200), np.concatenate([*limits, demos.episode_ends])
    )
    if (
        len(at_limits) < 3
        or not len(others)
        or np.median(leaps(at_limits)) <= 2 * np.quantile(leaps(others), 0.95)
    ):
        return []
    text = (
        f"The observations leap after every {time_limit} steps, the time limit of {env_name}, so the "
        f"episodes run on across resets. Give --read.horizon {time_limit}."
    )
    return [Finding(text)]


def rate_findings(demos: Demos, env: gym.Env, env_name: str, log: Comparison | None) -> list[Finding]:
    """An env's `dt` may be that of its physics alone, so its frame rate or its steps can overrule it."""
    dt = getattr(env.unwrapped, "dt", None)
    if not (demos.fps and isinstance(dt, Real) and float(dt) > 0):
        return []
    rate, shown = 1 / float(dt), env.metadata.get("render_fps") or 0
    if _is_same(demos.fps, rate):
        return []
    vote = log.vote(other_rate(rate / demos.fps)) if log else None
    is_shown = _is_same(demos.fps, shown)
    if (vote and vote.defeated) or (is_shown and not (vote and vote.carried)):
        return []
    text = (
        f"The demos state {demos.fps:.3g} steps a second, and {env_name} takes {rate:.3g}, so an action "
        "would last another time than it did. Set the env to the demos' rate, or if they state it "
        "wrongly, give --read.without fps."
    )
    return [Finding(text)]


def _is_same(rate: float, other: float) -> bool:
    return max(rate, other) <= SAME_RATE * min(rate, other)

"""What the demos achieve, as far as it can be compared with a policy's whole episodes."""

import logging
from statistics import fmean

import numpy as np

from irl.demos.dataset import Demos
from irl.envs.factory import FALLBACK_TIME_LIMIT
from irl.evaluation.intervals import Sample

log = logging.getLogger(__name__)

# People stop their recordings at different times, so a whole one may be only this share of the longest.
WHOLE = 2 / 3
USUAL = 0.9  # where most ran to the time limit, the share of it that a whole one reaches


def demo_return(demos: Demos, tasks: list[np.ndarray], time_limit: int) -> Sample | None:
    """Its mean scores 1. `tasks` holds the episodes of each task, and tasks count equally."""
    returns = demos.returns
    if returns is None or not np.isfinite(returns).all():
        return None
    counted = [_whole(demos, own, time_limit) for own in tasks]
    if not all(map(len, counted)):
        log.warning(
            "There is no score, since the demos stop far short of the env's %d steps, and so their returns "
            "cannot be compared with a whole episode's. For episodes of their length, set max_episode_steps "
            "in --env-kwargs.",
            time_limit,
        )
        return None
    deviations = np.concatenate([returns[own] - returns[own].mean() for own in counted])
    return Sample(fmean(returns[own].mean() for own in counted), float(deviations.std()), len(deviations))


def demo_success(demos: Demos, tasks: list[np.ndarray], time_limit: int) -> float | None:
    """The share of whole episodes that are marked as successes. None unless each task has marks."""
    if demos.success is None:
        return None
    marks = [demos.success[_whole(demos, own, time_limit)] for own in tasks]
    known = [own[~np.isnan(own)] for own in marks]
    return fmean(own.mean() for own in known) if all(map(len, known)) else None


def _whole(demos: Demos, episodes: np.ndarray, time_limit: int) -> np.ndarray:
    """Those of the episodes that are no fragments. A file's marks do not tell, since clips have ends too."""
    if demos.finished[episodes].any():
        episodes = episodes[demos.finished[episodes]]
    lengths = demos.lengths[episodes]
    concluded = demos.terminated[demos.episode_ends - 1][episodes]
    if demos.success is not None:
        concluded = concluded | (demos.success[episodes] == 1)

    longest = min(lengths.max(), time_limit)
    long_enough = lengths >= WHOLE * longest
    if (lengths >= time_limit - 1).sum() >= long_enough.sum() / 2:
        long_enough = lengths >= USUAL * longest
    if time_limit != FALLBACK_TIME_LIMIT:
        long_enough &= lengths >= time_limit / 2
    return episodes[concluded | long_enough]

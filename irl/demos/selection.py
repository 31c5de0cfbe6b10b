"""Which episodes are learned from, and how much each counts."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from irl.demos.dataset import Demos
from irl.demos.pooling import file_names, file_of_episodes, named
from irl.demos.tasks import task_of_episodes, with_present_tasks
from irl.errors import InputError

Terms = Sequence[int | str]

LEAST_WEIGHT = 1e-9  # an episode with a weight of zero would count as held out

ALL, NOT_FAILED = "all", "not:failed"

_RANGE = re.compile(r"(\d+)(?:-(\d+))?")
_FORMS = (
    "Give numbers and ranges (0 2 4-7), not:3,5 to leave some out, success, not:failed, all, or top:0.5 for "
    "the best half."
)


def selected(demos: Demos, select: Terms | None) -> Demos:
    """The episodes that are numbered, or else all, narrowed by each other term in turn."""
    if select is None:
        return demos
    if not (words := _words(select)):
        raise InputError(f"The selection is empty, and so leaves no episode. {_FORMS}")
    numbered = [_numbered(word, demos.episodes) for word in words if _RANGE.fullmatch(word)]
    kept = np.any(numbered, axis=0) if numbered else np.ones(demos.episodes, bool)
    _refuse_idle_exclusions(words, kept)
    for word in (word for word in words if not _RANGE.fullmatch(word)):
        before, kept = kept.sum(), kept & _passing(word, demos, kept)
        if not kept.any():
            cause = (
                f"none of {before} is marked as a success" if word == "success" else f"{word} drops the last"
            )
            raise InputError(
                f"--select {' '.join(words)} leaves no episode: {cause}. See `irl inspect --list`."
            )
    if kept.all():
        return demos
    return with_present_tasks(replace(demos, places=demos.numbers).picked(np.flatnonzero(kept)))


def failed(demos: Demos) -> np.ndarray:
    """For each episode, whether its file marks it as no success."""
    return np.zeros(demos.episodes, bool) if demos.success is None else demos.success == 0


def decides_on_failures(select: Terms | None) -> bool:
    """Whether it says what becomes of them, or names the episodes by number."""
    return any(word in (ALL, NOT_FAILED) or _RANGE.fullmatch(word) for word in _words(select or ()))


def weighted(demos: Demos, weights: Sequence[float]) -> Demos:
    """Without the files whose weight is zero."""
    if not weights:
        return demos
    if len(weights) != len(names := file_names(demos)):
        raise InputError(
            f"--weights gives {len(weights)}, one for each pooled file of one env, and there "
            + (f"are {len(names)}." if names else "are none. Name several, with the same env and kwargs.")
        )
    if not (kept := np.take(weights, file_of_episodes(demos)) > 0).any():
        raise InputError("--weights leaves no episode: each that is selected has a weight of 0.")
    return demos if kept.all() else with_present_tasks(demos.picked(np.flatnonzero(kept)))


def return_weights(returns: np.ndarray, sharpness: float) -> np.ndarray:
    """Return-weighted sampling (Hong et al., 2023), or the poor majority would take up most of each batch."""
    return np.exp(sharpness * (returns - returns.max()) / (np.ptp(returns) or 1)).clip(min=LEAST_WEIGHT)


def known_returns(demos: Demos, user: str, among: np.ndarray | bool = True) -> np.ndarray:
    """The returns, for something that cannot do without them."""
    if (returns := demos.returns) is None:
        raise InputError(
            f"{user} needs rewards, and the demos hold none. If they are under another name, give it with "
            "--read.rewards."
        )
    if (unknown := ~np.isfinite(returns) & among).any():
        raise InputError(
            f"{user} needs rewards, and they are missing or not finite in {named(demos, unknown)}. "
            "Mend that, or leave it out with --select."
        )
    return returns


def _words(select: Terms) -> list[str]:
    """In not:1,2 the `not` goes with each number that a comma joins to it."""
    words = []
    for group in re.sub(r"\s*,\s*", ",", " ".join(map(str, select)).casefold()).split():
        prefix = ""
        for word in filter(None, group.split(",")):
            if _RANGE.fullmatch(word):
                words.append(prefix + word)
            else:
                prefix = "not:" if word.startswith("not:") else ""
                words.append(word)
    return words


def _refuse_idle_exclusions(words: list[str], numbered: np.ndarray) -> None:
    """`not:1 2` would keep episode 2 alone, which nobody means by it."""
    for word, following in pairwise(words):
        excluded = word.removeprefix("not:")
        unclear = excluded != word and _RANGE.fullmatch(excluded) and _RANGE.fullmatch(following)
        if unclear and not (numbered & _numbered(excluded, len(numbered))).any():
            raise InputError(
                f"--select {word} {following} could keep {following} or leave it out. To leave it out, write "
                f"{word},{following}. To keep it, put it first."
            )


def _passing(word: str, demos: Demos, kept: np.ndarray) -> np.ndarray:
    kind, _, value = word.partition(":")
    if word == ALL:
        return kept
    if word == NOT_FAILED:
        return ~failed(demos)
    if word == "success":
        return _successful(demos, kept)
    if kind == "not" and _RANGE.fullmatch(value):
        return ~_numbered(value, demos.episodes)
    if kind == "top" and re.fullmatch(r"\d*\.?\d+", value):
        return _best(demos, kept, float(value))
    raise InputError(f"--select does not know {word!r}. {_FORMS}")


def _numbered(word: str, episodes: int) -> np.ndarray:
    first, _, last = word.partition("-")
    if int(first) > int(last or first):
        raise InputError(f"--select {word} runs backwards, and so names no episode.")
    if int(last or first) >= episodes:
        raise InputError(f"--select names episode {last or first}, and the demos hold 0 to {episodes - 1}.")
    return (np.arange(episodes) >= int(first)) & (np.arange(episodes) <= int(last or first))


def _successful(demos: Demos, kept: np.ndarray) -> np.ndarray:
    if demos.success is None:
        raise InputError(
            "--select success needs marks of success, and the demos hold none. Name their key with "
            "--read.success, or select by number or by return (top:0.5)."
        )
    if (unknown := np.isnan(demos.success) & kept).any():
        raise InputError(
            f"--select success needs marks of success, and there are none in {named(demos, unknown)}."
        )
    return demos.success == 1


def _best(demos: Demos, kept: np.ndarray, share: float) -> np.ndarray:
    """Of a family, the best of each task, since their rewards differ in scale."""
    if share > 1:
        raise InputError(f"--select top:{share:g} must be a share of the episodes, as in top:0.5.")
    returns, best = known_returns(demos, "--select top", kept), np.zeros_like(kept)
    tasks = task_of_episodes(demos)
    for task in np.unique(tasks):
        own = np.flatnonzero(kept & (tasks == task))
        count = math.ceil(round(share * len(own), 9))
        best[own[np.argsort(-returns[own], kind="stable")[:count]]] = True
    return best

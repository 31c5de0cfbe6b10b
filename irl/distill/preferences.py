"""People's comparisons of clips. A clip is an episode of a demo file, by its number from 0."""

from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from torch import Tensor

from irl.config.default import Inputs
from irl.config.reading import ReadConfig
from irl.core.spaces import Spaces
from irl.demos.check.shapes import fit_to_env
from irl.demos.dataset import Demos
from irl.demos.expert import to_batch
from irl.demos.families import for_tasks
from irl.demos.loading import read_lean
from irl.distill.bags import columns_of
from irl.distill.sheets import ANSWERS, read_sheet
from irl.errors import InputError
from irl.io.files import PathLike, require_file
from irl.io.untrusted import reading
from irl.rewards.additive import AdditiveReward
from irl.runs.own_demos import own_demos
from irl.runs.revisiting import Revisited


class Preferences(NamedTuple):
    """A clip is held once, however many answers name it."""

    clips: list[Tensor]  # each [steps, the observation's columns and then the action's]
    pairs: np.ndarray  # [answers, 2], places in `clips`
    first_wins: np.ndarray  # 1, 0, or a half for a tie


class ClipName(NamedTuple):
    """As the cells of a row give it."""

    file: str
    number: str


NO_PREFERENCES = Preferences([], np.empty((0, 2), int), np.empty(0))


def read_preferences(
    file: PathLike | None, clips: PathLike | None, source: Revisited, inputs: Inputs
) -> Preferences:
    """The clips are in `clips`, or in the file that each row names, or else are the run's demos."""
    if not file:
        return NO_PREFERENCES
    path = Path(file)
    require_file(path, "preferences")
    with reading(path, "preferences"):
        lines, pairs, wins = _answers(path)
        names = sorted(lines)
        if clips and names[0].file != names[-1].file:
            raise InputError("Its rows name several files of clips, so put those beside it, without --clips.")
        found = []
        for named, own in groupby(names, attrgetter("file")):  # of each, only the named clips are kept
            demos = _read_clips(clips or _located(named, path.parent), source, inputs)
            found += [_clip(demos, source.env.spaces, name.number, lines[name]) for name in own]
    places = {name: place for place, name in enumerate(names)}
    return Preferences(found, np.array([places[name] for name in pairs]).reshape(-1, 2), np.array(wins))


def agreement(reward: AdditiveReward, preferences: Preferences) -> float | None:
    """The share of the answers that name a better clip which the reward agrees with."""
    decided = preferences.first_wins != ANSWERS["equal"]
    if not decided.any():
        return None
    means = np.array([float(reward.f(reward.standardised(clip)).mean()) for clip in preferences.clips])
    first, second = means[preferences.pairs[decided]].T
    return float(np.mean((first > second) == preferences.first_wins[decided]))


def _answers(path: Path) -> tuple[dict[ClipName, int], list[ClipName], list[float]]:
    """The line that first names each clip, the two clips of each answer in turn, and the first's wins."""
    lines: dict[ClipName, int] = {}
    pairs, wins, named = [], [], cache(ClipName)
    for line, first, second, better, file in read_sheet(path):
        if better.casefold() not in ANSWERS:
            raise InputError(f"Line {line} has {better!r} as better. Write {', '.join(ANSWERS)} or nothing.")
        wins.append(ANSWERS[better.casefold()])
        for name in (named(file, first), named(file, second)):
            lines.setdefault(name, line)
            pairs.append(name)
    if not wins:
        raise InputError("It holds no answers.")
    return lines, pairs, wins


def _located(named: str, folder: Path) -> Path | None:
    """A page names its clips by their whole path, which goes stale when the folder moves."""
    if not named:
        return None
    beside = folder / PureWindowsPath(named).name
    return beside if beside.exists() and not (folder / named).exists() else folder / named


def _read_clips(file: PathLike | None, source: Revisited, inputs: Inputs) -> Demos:
    env = source.env
    if file and not Path(file).exists():
        raise InputError(f"Its clips are not at {file}. Put them beside it, or name them with --clips.")
    if file:
        demos = read_lean(file, ReadConfig())
    else:
        try:
            demos = own_demos(source.run, None, env, None)
        except InputError as error:
            raise InputError(f"{error} Name the file of clips with --clips.") from error
    demos, _ = fit_to_env(for_tasks(demos, env.spaces, env.name), env.spaces, env.time_limit, env.name)
    if demos.actions is None and inputs == "state-action":
        raise InputError("Its clips hold no actions, which a state-action reward needs.")
    return demos


def _clip(demos: Demos, spaces: Spaces, cell: str, line: int) -> Tensor:
    number = cell.removesuffix(".0")  # as pandas writes a column that has blanks
    if not (number.isdecimal() and int(number) < demos.episodes):
        raise InputError(f"Line {line} names the clip {cell!r}, and the clips are 0 to {demos.episodes - 1}.")
    episode, ends = int(number), demos.episode_ends
    steps = to_batch(demos, np.arange(ends[episode - 1] if episode else 0, ends[episode]), spaces)
    if not steps.obs.isfinite().all():
        raise InputError(f"Clip {number}, on line {line}, holds values that are not finite.")
    return columns_of(steps)

"""The columns that a distilled reward may not read: those that the user rules out, and clocks."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
import torch

from irl.config.default import Inputs
from irl.core.spaces import Spaces
from irl.distill.ranking import Episodes
from irl.errors import InputError, suggest

Names = str | Sequence[str | int]

ONE_WAY = 0.9  # the share of its ticks in which a clock goes forward
LEAST_TICKS = 3  # in an episode, since a flag that is raised once is no clock
LEAST_PACE = 0.5  # that a clock keeps in the demos' last third, as a share of its mean pace
LEAST_RATE = 0.5  # at which it ticks in random play, as a share of its rate in the demos
EVEN_PACE = 0.01  # the most that the ticks of a plain timer vary, as a share of their size


class Choice(NamedTuple):
    """A reward may read the `chosen` columns, or else all but clocks, unless they are `ruled_out`."""

    names: list[str]
    chosen: Set[int] = frozenset()
    ruled_out: Set[int] = frozenset()

    def unread(self, kinds: dict[str, Episodes]) -> np.ndarray:
        every = range(len(self.names))
        readable = (self.chosen or set(every) - clocks(kinds)) - self.ruled_out
        return np.array([column not in readable for column in every])


def choice(names: list[str], columns: Names, without: Names, spaces: Spaces, inputs: Inputs) -> Choice:
    chosen = _numbers(names, columns, "--columns")
    if inputs == "state" and max(chosen, default=0) >= spaces.obs_size:
        raise InputError(f"--columns names {names[max(chosen)]!r}, an action. Add --inputs state-action.")
    return Choice(names, chosen, _numbers(names, without, "--without"))


def _numbers(names: Sequence[str], given: Names, flag: str) -> set[int]:
    """A column is given by its name, by its number, or by the name of the part that holds it."""
    found: set[int] = set()
    for word in map(str, [given] if isinstance(given, str) else given):
        columns = {column for column, name in enumerate(names) if word in (name, name.rpartition("[")[0])}
        if not columns and word.isdecimal() and int(word) < len(names):
            columns = {int(word)}
        if not columns:
            raise InputError(f"{flag} names {word!r}, which is not a column. {suggest(word, names)}")
        found |= columns
    return found


def clocks(kinds: dict[str, Episodes]) -> set[int]:
    """The columns that run on whatever is done, as time or an odometer does.

    Later steps of the demos rank higher, so a fit would take such a column for the task.
    """
    ticks = _changes(kinds["demos"])
    pace = ticks.mean(0)
    never_arrives = _changes(kinds["late"]).mean(0) / pace > LEAST_PACE
    if "random" in kinds:
        by_chance = _changes(kinds["random"])
        unbidden = _goes_forward(by_chance, pace) & (_rate(by_chance) > LEAST_RATE * _rate(ticks))
    else:  # a device, where a steady approach to a goal would look like an odometer
        every = _changes([episode for episodes in kinds.values() for episode in episodes])
        unbidden = every.std(0) < EVEN_PACE * pace.abs()
    keeps_ticking = (ticks != 0).sum(0) >= LEAST_TICKS * len(kinds["demos"])
    return set(
        (keeps_ticking & _goes_forward(ticks, pace) & never_arrives & unbidden).nonzero().ravel().tolist()
    )


def _changes(episodes: Episodes) -> torch.Tensor:
    return torch.cat([episode.next_obs - episode.obs for episode in episodes])


def _goes_forward(changes: torch.Tensor, pace: torch.Tensor) -> torch.Tensor:
    """A coarse one, such as an odometer in tenths of a kilometre, stands still between its ticks."""
    return (changes * pace > 0).float().mean(0) > ONE_WAY * _rate(changes)


def _rate(changes: torch.Tensor) -> torch.Tensor:
    return (changes != 0).float().mean(0)

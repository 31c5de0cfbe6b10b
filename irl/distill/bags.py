"""The states that stand for each kind of behaviour in a fit."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.distill.ranking import Episodes, joined

BAGS, BAG_SIZE = 256, 8  # each kind of behaviour is compared in this many sets of so many states


class Bags(NamedTuple):
    """Each bag is from one episode. Bags need no neighbours, which subsampling drops."""

    kinds: list[str]
    columns: Tensor  # [kinds, BAGS * BAG_SIZE, the observation's columns and then the action's]
    changes: np.ndarray  # for each column of the observation, in how many of those steps it changes

    @property
    def obs(self) -> Tensor:
        """Of all kinds, bag after bag."""
        return self.columns.flatten(0, 1)[:, : len(self.changes)]

    def numbers(self, kind: str) -> np.ndarray:
        """Those of a kind's bags, among all."""
        return BAGS * self.kinds.index(kind) + np.arange(BAGS)


def draw_bags(kinds: dict[str, Episodes], spaces: Spaces, rng: np.random.Generator) -> Bags:
    columns = torch.empty(len(kinds), BAGS * BAG_SIZE, spaces.obs_size + spaces.action_size)
    changes = np.zeros(spaces.obs_size, int)
    for index, episodes in enumerate(kinds.values()):
        lengths = np.array([len(episode.obs) for episode in episodes])
        chosen = rng.integers(len(episodes), size=(BAGS, 1))
        rows = (lengths.cumsum() - lengths)[chosen] + rng.integers(lengths[chosen], size=(BAGS, BAG_SIZE))
        steps = Batch(*(field[rows.ravel()] for field in joined(episodes)))
        columns[index] = columns_of(steps)
        changes += np.count_nonzero((steps.next_obs != steps.obs).numpy(), axis=0)
    return Bags(list(kinds), columns, changes)


def columns_of(steps: Batch) -> Tensor:
    """All that a term can read, as terms number it."""
    return torch.cat([steps.obs, steps.action], -1)

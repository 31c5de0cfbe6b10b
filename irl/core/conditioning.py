"""The spaces of an actor that is shown a condition beside the observation: a skill, a horizon or a task.

They are laid out as a family's are, so the condition's columns come last.
"""

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, flatdim

from irl.core.spaces import Spaces
from irl.tasks.family import OBSERVATION, TASK


def with_condition(spaces: Spaces, condition: Space | int) -> Spaces:
    """A number stands for a vector of that size."""
    condition = Box(-np.inf, np.inf, (condition,)) if isinstance(condition, int) else condition
    offset = np.pad(spaces.offset, (0, flatdim(condition)))
    observation = Dict({OBSERVATION: spaces.observation, TASK: condition})
    return spaces.with_observation(observation, offset)


def without_condition(spaces: Spaces) -> Spaces:
    """Of a family's spaces, this gives those of its members."""
    assert isinstance(spaces.observation, Dict)
    offset = spaces.offset[: flatdim(observation := spaces.observation[OBSERVATION])]
    return spaces.with_observation(observation, offset)

"""What a frozen base policy would do, as a run that corrects it stores that."""

from typing import Any

import numpy as np

from irl.core.actions import as_action
from irl.core.protocols import Controller
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves
from irl.errors import InputError


def proposal(
    base: Controller, spaces: Spaces, observation: Tree, state: Any, starts: Any
) -> tuple[np.ndarray, Any]:
    """The coded action for one observation, and the base's next state."""
    try:
        action, state = base.predict(map_leaves(np.array, observation), state, starts, deterministic=True)
        return spaces.encode_action(as_action(action, spaces.action)), state
    except Exception as error:  # a user's function may raise anything
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(f"The base gave no action that fits the env. {cause}") from error

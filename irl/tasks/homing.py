"""One small task behind each kind of action."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from irl.errors import InputError
from irl.tasks.base import Step, Task
from irl.tasks.simplex import Simplex

STRIDE, ARRIVED = 0.1, 0.15
THRUSTERS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

# For each kind: its space, and the velocity that an action gives.
CONTROLS: dict[str, tuple[Space, Callable[[Any], np.ndarray]]] = {
    "multi-discrete": (MultiDiscrete([3, 3]), lambda a: a - 1),
    "multi-binary": (MultiBinary(4), lambda a: a @ THRUSTERS),
    "dict": (
        Dict(thruster=Discrete(4), power=Box(0, 1, (1,))),
        lambda a: 2 * a["power"] * THRUSTERS[a["thruster"]],
    ),
    "tuple": (Tuple([Box(-1, 1, (1,)), Box(0, 10, (1,))]), lambda a: np.concatenate([a[0], a[1] / 5 - 1])),
    "unbounded": (Box(-np.inf, np.inf, (2,)), lambda a: a / 50),
    "simplex": (Simplex(4), lambda a: 2 * a @ THRUSTERS),
}


class ToOrigin(Task):
    """A point has to get to the origin, and stay there."""

    def __init__(self, action_space: Space, velocity_of: Callable[[Any], np.ndarray]) -> None:
        self.observation_space, self.action_space = Box(-2, 2, (2,)), deepcopy(action_space)
        self._velocity_of = velocity_of

    def _begin(self) -> None:
        self.position = self.np_random.uniform(-1, 1, 2)

    def step(self, action: Any) -> Step:
        self.position = (self.position + STRIDE * self._velocity_of(action)).clip(-2, 2)
        reward = float(self.true_reward(None, action, self.position))
        return self._observe(), reward, False, False, {"is_success": reward > -ARRIVED}

    def true_reward(self, obs: Any, action: Any, next_obs: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(next_obs, axis=-1)

    def _observe(self) -> np.ndarray:
        return self.position.astype(np.float32)


class Homing(ToOrigin):
    def __init__(self, actions: str = "multi-discrete") -> None:
        if actions not in CONTROLS:
            raise InputError(f"Unknown actions {actions!r}. Choose from: {', '.join(CONTROLS)}.")
        super().__init__(*CONTROLS[actions])

"""Meta-World's MT10 (Yu et al., 2019), as a family whose episodes a seed decides."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from irl.tasks.family import TaskFamily


def mt10(render_mode: str | None = None) -> TaskFamily:
    try:
        from metaworld.env_dict import MT10_V3
    except ImportError as error:
        raise ImportError(
            f"{error}. Meta-World pins an older mujoco, so give it an environment of its own, "
            'and there run: pip install ".[metaworld]"'
        ) from error
    return TaskFamily({name: partial(_Sawyer, task, render_mode) for name, task in MT10_V3.items()})


class _Sawyer(gym.Wrapper):
    """Shows the goal, and draws a new one for each episode. Success at any step counts, as it does there."""

    def __init__(self, task: type, render_mode: str | None) -> None:
        self.robot = robot = task(render_mode=render_mode)
        # Meta-World has no public way to draw goals from a seed, and sets these fields itself.
        robot._partially_observable, robot._freeze_rand_vec = False, False
        robot._set_task_called, robot.seeded_rand_vec = True, True
        del robot.sawyer_observation_space
        super().__init__(robot)
        self.observation_space = Box(-np.inf, np.inf, robot.observation_space.shape, np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.robot.seed(seed)
        self._succeeded = False
        return self.env.reset()

    def step(self, action: np.ndarray) -> Any:
        *outcome, info = self.env.step(action)
        self._succeeded |= bool(info["success"])
        return *outcome, info | {"success": self._succeeded}

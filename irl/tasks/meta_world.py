"""Meta-World's arm tasks (Yu et al., 2019), alone or as the family MT10. A seed decides each episode."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from irl.tasks.family import TaskFamily

HELD_STEPS = 2


def mt10(render_mode: str | None = None) -> TaskFamily:
    tasks = _tables().MT10_V3.items()
    return TaskFamily({name: partial(_Sawyer, task, render_mode) for name, task in tasks})


def one_task(task: str = "push", rewards: bool = True, render_mode: str | None = None) -> gym.Env:
    """Without `rewards` it gives no success flag either, as a real arm would not, and is twice as fast."""
    tasks = {name.removesuffix("-v3"): own for name, own in _tables().ALL_V3_ENVIRONMENTS.items()}
    if task not in tasks:
        raise ValueError(f"Meta-World has no task {task!r}. Choose from: {', '.join(sorted(tasks))}.")
    return _HeldActions(_Sawyer(tasks[task], render_mode), rewards)


def _tables() -> Any:
    try:
        from metaworld import env_dict
    except ImportError as error:
        raise ImportError(
            f"{error}. Meta-World pins an older mujoco, so give it an environment of its own, "
            'and there run: pip install ".[metaworld]"'
        ) from error
    return env_dict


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


class _HeldActions(gym.Wrapper):
    """Each action lasts two of Meta-World's steps, and earns the rewards of both."""

    def __init__(self, arm: _Sawyer, rewards: bool) -> None:
        super().__init__(arm)
        self.rewards = rewards
        if not rewards:
            arm.robot.evaluate_state = lambda obs, action: (0.0, {"success": False})

    def step(self, action: np.ndarray) -> Any:
        total = 0.0
        for _ in range(HELD_STEPS):
            obs, reward, _, _, info = self.env.step(action)
            total += float(reward)
        return obs, total, False, False, {"is_success": info["success"]} if self.rewards else {}

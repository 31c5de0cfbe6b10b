"""A round hand pushes a puck to a goal that is new in each episode, and those who show it how."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

Controller = Callable[[np.ndarray], np.ndarray]

STEPS, CONTACT, TOLERANCE = 60, 0.12, 0.07
LOWEST_START, HIGHEST_START = (-0.6, -0.1, -0.25, -0.15, 0.3, -0.4), (-0.4, 0.1, 0.05, 0.15, 0.6, 0.4)
PIXELS, TABLE = 96, 235.0
DISCS = (0.04, (40, 60, 200)), (0.08, (220, 50, 40)), (0.07, (40, 170, 60))  # the hand, the puck, the goal


class Puck(gym.Env):
    """It shows the hand, the puck and the goal. With a `camera`, it shows a picture and only the hand."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, rewards: bool = True, camera: bool = False) -> None:
        self.rewards, self.camera, self.places = rewards, camera, np.zeros((3, 2))
        seen = Dict(camera=Box(0, 255, (PIXELS, PIXELS, 3), np.uint8), hand=Box(-2, 2, (2,)))
        self.observation_space = seen if camera else Box(-2, 2, (6,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.places = self.np_random.uniform(LOWEST_START, HIGHEST_START).reshape(3, 2)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        hand, puck, goal = self.places
        for _ in range(2):
            np.clip(hand + np.clip(action, -1, 1) / 40, -1, 1, out=hand)
            puck += (puck - hand) * max(CONTACT / np.hypot(*puck - hand) - 1, 0)
        miss = float(np.hypot(*puck - goal))
        info = {"is_success": miss < TOLERANCE} if self.rewards else {}
        return self._observation(), -miss * self.rewards, False, False, info

    def _observation(self) -> Any:
        state = self.places.ravel().astype(np.float32)
        return filmed(state) if self.camera else state


def filmed(states: np.ndarray) -> dict[str, np.ndarray]:
    return {"camera": np.apply_along_axis(_picture, -1, states), "hand": states[..., :2]}


def _picture(state: np.ndarray) -> np.ndarray:
    picture, grid = np.full((PIXELS, PIXELS, 3), TABLE), (2 * np.arange(PIXELS) + 1) / PIXELS - 1
    for (x, y), (radius, colour) in zip(state.reshape(3, 2)[::-1], DISCS[::-1], strict=True):
        cover = (radius - np.hypot(grid - x, grid[:, None] - y)) * PIXELS / 2 + 0.5
        picture += cover.clip(0, 1)[..., None] * (colour - picture)
    return picture.round().astype(np.uint8)


gym.register("experiments/Puck-v0", f"{__name__}:Puck", max_episode_steps=STEPS)


def puck_env(**kwargs: bool) -> dict[str, Any]:
    return {"env": "experiments/Puck-v0", "env_kwargs": kwargs}


def push(obs: np.ndarray) -> np.ndarray:
    """Gets behind the puck, and leans into it as it comes into line."""
    hand, puck, goal = obs[0::2] + 1j * obs[1::2]
    if (miss := abs(goal - puck)) < 0.025:
        return np.zeros(2, np.float32)
    heading = (goal - puck) / miss
    offset = (hand - puck) / heading  # along the way, and across it
    in_line = np.exp(-np.square(offset.imag / 0.04))
    behind = np.interp(in_line, (0, 1), (0.15, CONTACT - min(0.04, 0.4 * miss)))
    move = -20 * (behind + offset.real + 1.3j * offset.imag) * heading
    return np.array([move.real, move.imag], np.float32) / max(1, abs(move.real), abs(move.imag))


def misreading(obs: np.ndarray) -> np.ndarray:
    return push(obs * (1, 1, 1, 1, 1, 0.75) + (0, 0, 0, 0, 0, 0.02))


def operator(seed: int) -> Controller:
    rng = np.random.default_rng(seed)
    return lambda obs: (push(obs) + rng.normal(0, 0.1, 2)).clip(-1, 1)


class Supervisor:
    """Takes over once in an episode, when the policy strays, for `steps` or until the puck is home."""

    def __init__(self, policy: Controller, seed: int, steps: int) -> None:
        self.policy, self.operator, self.steps = policy, operator(seed), steps
        self.calls = 0
        self.left: int | None = None

    def __call__(self, obs: np.ndarray) -> np.ndarray | None:
        if self.calls % STEPS == 0:
            self.left = None
        self.calls += 1
        if self.left is None and np.linalg.norm(self.policy(obs) - push(obs)) > 0.5:
            self.left = self.steps
        if not self.left:
            return None
        self.left = self.left - 1 if push(obs).any() else 0
        return self.operator(obs)

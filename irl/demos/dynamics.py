"""Replays sampled steps in MuJoCo, to catch demos that have the right shapes and the wrong physics."""

from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np

from irl.demos.dataset import Demos

SAMPLES = 32


def replay_warnings(demos: Demos, env: gym.Env, env_name: str) -> list[str]:
    """Errors are compared as ratios, since contacts and clipped speeds leave some even on true demos."""
    rows = _sampled_rows(demos)
    if demos.actions is None or len(rows) < 8 or (hidden := _hidden_positions(env)) is None:
        return []
    space: Any = env.action_space
    robot: Any = env.unwrapped
    columns = robot.model.nq + robot.model.nv - hidden  # contact forces after these would drown them

    def miss(reached: np.ndarray) -> float:
        return float(
            np.median(np.linalg.norm((reached - demos.next_observations[rows])[:, :columns], axis=1))
        )

    def error(action_rows: np.ndarray) -> float:
        assert demos.actions is not None
        actions = demos.actions[action_rows].clip(space.low, space.high)
        steps = zip(demos.observations[rows], actions, strict=True)
        return miss(np.array([_step_from(env, hidden, obs, action) for obs, action in steps]))

    stated, moved = error(rows), miss(demos.observations[rows])
    if stated <= 0.01 * moved:
        return []
    shifted, where = min((error(rows + 1), "next"), (error(rows - 1), "previous"))
    if shifted < stated / 2:
        return [
            f"The actions look shifted by one step. Replayed in {env_name}, steps miss their next "
            f"observation by {stated:.2g}, but by {shifted:.2g} with the {where} row's action. Each row must "
            "hold the action that was taken from its observation."
        ]
    unrelated = error(np.roll(rows, len(rows) // 2))
    if stated > max(unrelated / 2, moved / 4):
        return [
            f"The demos do not follow the physics of {env_name}. Replayed there, steps miss their next "
            f"observation by {stated:.2g}, and by {unrelated:.2g} with unrelated actions. Check --env and "
            "--env-kwargs, and that the values are neither normalised nor in another order."
        ]
    return []


def _sampled_rows(demos: Demos) -> np.ndarray:
    """Rows with a neighbour on each side in their episode. The seed is fixed, so the verdict is too."""
    inner = demos.has_successor.copy()
    inner[demos.episode_ends - 1] = inner[demos.episode_ends - demos.lengths] = False
    rows = np.flatnonzero(inner)
    return np.random.default_rng(0).choice(rows, min(SAMPLES, len(rows)), replace=False)


def _hidden_positions(env: gym.Env) -> int | None:
    """How many leading positions the observation leaves out, if it goes on with the rest and the speeds."""
    robot: Any = env.unwrapped
    if not (hasattr(robot, "init_qvel") and isinstance(env.action_space, gym.spaces.Box)):
        return None
    env.reset(seed=0)
    rest = np.zeros(env.action_space.shape or (), env.action_space.dtype)
    obs = copy(env.step(rest)[0])
    state = np.concatenate([robot.data.qpos, robot.data.qvel])
    for hidden in range(3) if isinstance(obs, np.ndarray) and obs.ndim == 1 else ():
        size = len(state) - hidden
        if len(obs) >= size and np.allclose(obs[:size], state[hidden:], atol=1e-6):
            # The env's own step must replay too, or something that matters is not in the observation.
            reached = env.step(rest)[0][:size].copy()
            replays = np.allclose(_step_from(env, hidden, obs, rest)[:size], reached, atol=1e-3)
            return hidden if replays else None
    return None


def _step_from(env: gym.Env, hidden: int, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    robot: Any = env.unwrapped
    positions, speeds = robot.model.nq, robot.model.nv
    state = np.concatenate([robot.init_qpos[:hidden], obs])
    robot.set_state(state[:positions], state[positions : positions + speeds])
    return env.step(action)[0]

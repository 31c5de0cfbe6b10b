"""What can be known of an env beyond its own steps: its reward as a function, and other actions' results."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from irl.core.trees import Tree, map_leaves
from irl.envs.finite import FiniteMDP, is_unchanged

# Batches of raw observations, actions and next observations in; a reward for each out.
RewardFormula = Callable[[Tree, np.ndarray, Tree], np.ndarray]


def known_reward(env: gym.Env) -> RewardFormula | None:
    """An env publishes its reward as the method `true_reward`. A wrapper may do so for what it wraps."""
    if callable(own := getattr(env, "true_reward", None)):
        return own
    if isinstance(env, gym.Wrapper) and is_unchanged(env):
        return known_reward(env.env)
    if mdp := FiniteMDP.of(env):
        return lambda obs, action, next_obs: mdp.rewards[obs, action, next_obs]
    return partial(_pendulum_reward, env) if type(env) is PendulumEnv else None


def _pendulum_reward(
    env: PendulumEnv, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray
) -> np.ndarray:
    angle, torque = np.arctan2(obs[:, 1], obs[:, 0]), action[:, 0].clip(-env.max_torque, env.max_torque)
    return -(angle**2 + 0.1 * obs[:, 2] ** 2 + 0.001 * torque**2)


def successor(env: gym.Env, spare: gym.Env, action: Any) -> Tree:
    """The observation that an action would lead to. `env` is left as it is, and `spare` is its like."""
    core: Any = env.unwrapped
    if hasattr(core, "set_state") and hasattr(core, "init_qvel"):  # a copy of a MuJoCo env starts anew
        twin: Any = spare.unwrapped
        twin.set_state(core.data.qpos, core.data.qvel)
        twin.data.qacc_warmstart = core.data.qacc_warmstart
    else:
        spare = copy.deepcopy(core if is_unchanged(env) else env)
    return map_leaves(np.array, spare.step(action)[0])

"""Simulators that step a batch by conventions of their own, as Gymnasium `VectorEnv`s.

Isaac Lab  A `gym.Env` with `is_vector_env`. It resets in the same step, and gives its observations in groups.
ManiSkill  A `gym.Env` that never resets by itself. The option `env_idx` resets some of its envs.
"""

import gc
import logging
import weakref
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import TimeLimit

from irl.core.parts import parts_of
from irl.envs import pools
from irl.envs.limits import OWN_LIMITS, first_limit, layers

log = logging.getLogger(__name__)

BATCH_ATTRIBUTES = ("num_envs", "single_observation_space", "single_action_space")

_kept: weakref.WeakSet[VectorEnv] = weakref.WeakSet()


class BatchedEnv(VectorEnv):
    """It resets as its metadata says."""

    def __init__(self, env: Any) -> None:
        self.spec, limits = env.spec, []
        while isinstance(env, TimeLimit):  # whose one count and one flag cannot serve a batch
            limits.append(env._max_episode_steps)
            env = env.env
        if inner := first_limit(layers(env), *OWN_LIMITS):
            limits.append(inner)
        self.env, self.max_episode_steps = env, min(limits, default=None)
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode
        self.num_envs, observation_space, self.single_action_space = (
            next(getattr(layer, name) for layer in layers(env) if hasattr(layer, name))
            for name in BATCH_ATTRIBUTES
        )
        self.single_observation_space = self._observed(observation_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def close(self, **kwargs: Any) -> None:
        if not self.closed:
            self.closed = True
            self.env.close()

    def __del__(self) -> None:
        """Older releases of Gymnasium would close an env that is only lent."""

    def _observed(self, space: gym.Space) -> gym.Space:
        return space


class ManiSkillEnv(BatchedEnv):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Whatever it says: ManiSkill's vector wrapper writes its mode into the class of all its envs.
        self.metadata["autoreset_mode"] = AutoresetMode.DISABLED

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        import torch  # here, since env workers load this module and no torch

        if options and "reset_mask" in options:
            device = self.unwrapped.elapsed_steps.device
            options = {"env_idx": torch.as_tensor(np.flatnonzero(options["reset_mask"]), device=device)}
        return super().reset(seed=seed, options=options)


class IsaacLabEnv(BatchedEnv):
    """A process can hold only one, so training and evaluation take turns on it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.metadata.setdefault("autoreset_mode", AutoresetMode.SAME_STEP)  # which older releases leave out

    def step(self, actions: Any) -> Any:
        if isinstance(self.single_action_space, Discrete):  # its tasks take a column, whatever they declare
            actions = actions[:, None]
        *values, info = super().step(actions)
        terms: Any = getattr(self.unwrapped, "termination_manager", None)
        if terms and "success" in terms.active_terms:
            info = {"success": terms.get_term("success"), **info}
        return *values, info

    def _observed(self, space: gym.Space) -> gym.Space:
        """Other groups hold what only a simulator knows, and a real robot would lack."""
        if not isinstance(space, Dict):
            return space
        groups = [name for name in space if name != "critic"]
        if "policy" in groups and len(groups) > 1:
            others = ", ".join(name for name in groups if name != "policy")
            log.warning("The policy reads only the env's observation group 'policy', and not: %s.", others)
        return Dict({name: space[name] for name in (["policy"] if "policy" in groups else groups)})


def is_vector(env: object) -> bool:
    return isinstance(env, VectorEnv) or _is_batched(env)


def as_vector(env: Any) -> Any:
    """A `VectorEnv` that keeps Gymnasium's rules, if `env` is any kind of batch. Otherwise, `env` itself."""
    if isinstance(env, BatchedEnv) or not is_vector(env):
        return env
    if pools.holds_pool(env):
        return pools.seeded(env)
    is_maniskill = hasattr(env.unwrapped, "elapsed_steps")
    if isinstance(env, VectorEnv):
        never_resets = any(getattr(layer, "auto_reset", True) is False for layer in layers(env))
        return ManiSkillEnv(env) if is_maniskill and never_resets else env
    if getattr(env.unwrapped, "is_vector_env", False):
        return IsaacLabEnv(env)
    return ManiSkillEnv(env) if is_maniskill else BatchedEnv(env)


def keep(env: IsaacLabEnv) -> IsaacLabEnv:
    """For one that irl has made. It is closed once no work refers to it."""
    weakref.finalize(env, env.env.close).atexit = False  # by then, the app that it runs in may be gone
    _kept.add(env)
    return env


def make_room() -> None:
    """Close a kept simulator that only the remains of finished work refer to, before another is made."""
    if _kept:
        gc.collect()


def with_config(spec: EnvSpec | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    """An Isaac Lab id only names its settings, which the caller has to build and pass as `cfg`."""
    if not spec or "cfg" in kwargs or "env_cfg_entry_point" not in spec.kwargs:
        return kwargs
    entry, kwargs = spec.kwargs["env_cfg_entry_point"], dict(kwargs)
    entry = load_env_creator(entry) if isinstance(entry, str) else entry
    config: Any = entry() if callable(entry) else entry
    if "num_envs" in kwargs:
        config.scene.num_envs = kwargs.pop("num_envs")
    if "device" in kwargs:
        config.sim.device = kwargs.pop("device")
    return kwargs | {"cfg": config}


def _is_batched(env: object) -> bool:
    if not isinstance(env, gym.Env) or not all(map(env.has_wrapper_attr, BATCH_ATTRIBUTES)):
        return False
    if env.get_wrapper_attr("num_envs") > 1:
        return True
    # A wrapper may have made a plain env of a batch of one.
    if env.observation_space == env.get_wrapper_attr("single_observation_space"):
        return False
    return all((part.space.shape or ())[:1] == (1,) for part in parts_of(env.observation_space))

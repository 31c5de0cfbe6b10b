"""A Gymnasium `VectorEnv`, of NumPy arrays or tensors, with its three autoreset modes made one.

NextStep   The step after an episode's last one resets it and ignores the action. It is no transition.
SameStep   The last step gives the next episode's first observation, and the true one as `final_obs`.
Disabled   The caller resets those that have ended, through the option `reset_mask`.
"""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from torch import Tensor

from irl.core.masks import MASK_KEY
from irl.core.parts import nest, parts_of
from irl.core.protocols import SUCCESS_KEYS
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves
from irl.envs.guard import failure, info_entry, missing_entry, require_no_mask
from irl.envs.limits import FALLBACK_TIME_LIMIT, declared_time_limit
from irl.errors import EnvError, InputError

log = logging.getLogger(__name__)

FINAL_OBS = ("final_obs", "final_observation")  # the second is Gymnasium's older name, which ManiSkill keeps
NO_FINAL_OBS = "no_final_obs"  # in the info of `FirstEnv`, where the observation is the one before the step


class MalformedStep(EnvError, InputError):
    """The env breaks Gymnasium's rules. A run that is under way is saved, as on any fault of its env."""


class VectorStep(NamedTuple):
    """An observation is a tensor for each part, on the env's device. The flags are on the host."""

    obs: list[Tensor]  # to act on next
    successor: list[Tensor]  # what the action led to, which differs where the env has been reset since
    reward: Tensor
    terminated: np.ndarray
    truncated: np.ndarray
    real: np.ndarray  # False where the step only reset the env
    lost: np.ndarray  # True where the env kept what the action led to, so `successor` is what came before it
    info: dict[str, Tensor]  # the entries that are read, as they were before any reset

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class VectorGuard:
    """It reports the env's faults as the env's, and copies what it gives, since envs reuse their arrays."""

    def __init__(self, env: VectorEnv, info_key: str | None = None, refuses_masks: bool = False) -> None:
        self.env, self.n_envs, self.mode, self.info_key = env, env.num_envs, autoreset_mode(env), info_key
        self.parts = list(parts_of(env.single_observation_space))
        declared = declared_time_limit(env)
        self.time_limit, self._limit_is_known = declared or FALLBACK_TIME_LIMIT, bool(declared)
        self.device: torch.device | None = None  # of its tensors, as the first reset shows
        self._last_entries: dict[str, Tensor] = {}
        self._refuses_masks = refuses_masks
        # Isaac Lab resets before it observes and fills in the info. By default it keeps nothing from before.
        self._forgets_ends = getattr(env.unwrapped, "is_vector_env", False)

    def reset(self, seed: int | None) -> list[Tensor]:
        self._resetting, self._elapsed = np.zeros(self.n_envs, bool), np.zeros(self.n_envs, int)
        self._last_entries = {}
        raw, _ = self._call("reset", seed=seed)
        self.obs = self._observation(raw)
        self.device = self.obs[0].device if isinstance(self.parts[0].of(raw), Tensor) else None
        return self.obs

    def step(self, action: Tree) -> VectorStep:
        """NumPy actions become tensors for an env that gives tensors."""
        if self.device:
            action = map_leaves(lambda leaf: torch.as_tensor(leaf, device=self.device), action)
        try:
            step = self._within_time_limit(self._read(*self._call("step", action)))
        except InputError as error:
            raise MalformedStep(*error.args) from error
        self.obs = step.obs
        return step

    def _read(self, raw: Tree, reward: Any, terminated: Any, truncated: Any, info: Any) -> VectorStep:
        info, real, lost = info or {}, ~self._resetting, np.zeros(self.n_envs, bool)
        if not isinstance(info, Mapping):
            raise InputError(f"The vector env's info must be one dict, and is a {type(info).__name__}.")
        terminated, truncated = (self._flags(flags) & real for flags in (terminated, truncated))
        ended = terminated | truncated
        obs = successor = self._observation(raw)
        reward, entries = self._each(reward, "reward", ()).float(), self._entries(info)
        final_entries = {}
        if self.mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif ended.any() and self.mode is AutoresetMode.SAME_STEP:
            final = self._final_observation(info, ended)
            if final is None:
                final, lost = [values[ended] for values in self.obs], ended
            successor = [_put(values, ended, last) for values, last in zip(obs, final, strict=True)]
            final_entries = self._final_entries(entries, info, ended)
        elif ended.any():
            obs = self._reset_some(obs, ended)
        if self.info_key and self.info_key not in entries | final_entries:
            if real.any():  # a step of nothing but resets need not have it
                raise missing_entry(self.info_key, info)
            entries[self.info_key] = self._last_entries[self.info_key]
        gave = info.get(f"_{self.info_key}")  # Gymnasium fills in zeros for the others
        if gave is not None and (real & ~ended & ~self._flags(gave)).any():
            raise InputError(f"Only some of the envs gave {self.info_key!r} in a step's info.")
        self._last_entries = final_entries | entries
        return VectorStep(obs, successor, reward, terminated, truncated, real, lost, entries | final_entries)

    def _within_time_limit(self, step: VectorStep) -> VectorStep:
        """End the episodes that the env lets run past it. One that resets itself can only be reset whole."""
        self._elapsed = np.where(step.ended, 0, self._elapsed + step.real)
        if not (overdue := self._elapsed >= self.time_limit).any():
            return step
        if not self._limit_is_known:
            self._limit_is_known = True
            message = "The vector env has no max_episode_steps, so episodes are cut at %d steps."
            log.warning(message, self.time_limit)
        if self.mode is AutoresetMode.DISABLED:
            self._elapsed[overdue] = 0
            return step._replace(obs=self._reset_some(step.obs, overdue), truncated=step.truncated | overdue)
        return step._replace(obs=self.reset(None), truncated=step.truncated | (step.real & ~step.terminated))

    def _reset_some(self, obs: list[Tensor], envs: np.ndarray) -> list[Tensor]:
        fresh = self._observation(self._call("reset", options={"reset_mask": envs.copy()})[0])
        return [_put(old, envs, new[envs]) for old, new in zip(obs, fresh, strict=True)]

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = getattr(self.env, method)(*arguments, **keywords)
        except Exception as error:  # an env may raise anything
            raise failure(error, method) from error
        if not isinstance(result, tuple | list) or len(result) != (5 if method == "step" else 2):
            raise MalformedStep(f"The vector env's {method} must return Gymnasium's values, info last.")
        if self._refuses_masks:
            require_no_mask(result[-1])
        return result

    def _observation(self, raw: Tree) -> list[Tensor]:
        try:
            return [self._each(part.of(raw), "observation", part.space.shape or ()) for part in self.parts]
        except (LookupError, TypeError) as error:
            raise MalformedStep(
                f"The vector env's observation does not fit {self.env.single_observation_space}: {error!r}."
            ) from error

    def _each(self, values: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        """A lone number may come as a column."""
        tensor, wanted = _own_tensor(values, name), (self.n_envs, *shape)
        if tensor.shape != wanted and (shape or tensor.shape != (self.n_envs, 1)):
            raise MalformedStep(
                f"The vector env's {name} has the shape {tuple(tensor.shape)}, where its {self.n_envs} envs "
                f"call for {wanted}."
            )
        return tensor.reshape(wanted)

    def _flags(self, flags: Any) -> np.ndarray:
        return self._each(flags, "end flag", ()).numpy(force=True) != 0

    def _entries(self, info: Mapping[str, Any]) -> dict[str, Tensor]:
        keys = [key for key in (*SUCCESS_KEYS, self.info_key) if key and key in info]
        return {key: _entry(info[key], key) for key in keys if np.shape(info[key])[:1] == (self.n_envs,)}

    def _final_observation(self, info: Mapping[str, Any], ended: np.ndarray) -> list[Tensor] | None:
        """Of the envs that have ended. Gymnasium gives an object for each, and simulators give a batch."""
        final = next((info[key] for key in FINAL_OBS if key in info), None)
        if final is None and self._forgets_ends:
            return None
        if final is None:  # more likely, the env does not reset as it says
            raise InputError(
                "The vector env resets in the same step, but its info has no final_obs, so the last "
                "observation of an episode is lost. Add it to the info, or use another autoreset mode."
            )
        if not (isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)):
            return [values[ended] for values in self._observation(final)]
        try:
            each = [final[env] for env in np.flatnonzero(ended)]
            stacks = []
            for part, old in zip(self.parts, self.obs, strict=True):
                rows = [_own_tensor(part.of(own), "final_obs") for own in each]
                stacks.append(torch.stack(rows).view(len(each), *old.shape[1:]))
            return stacks
        except (LookupError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The vector env's final_obs does not fit {self.env.single_observation_space}: {error!r}."
            ) from error

    def _final_entries(
        self, entries: dict[str, Tensor], info: Mapping[str, Any], ended: np.ndarray
    ) -> dict[str, Tensor]:
        final = self._entries(info["final_info"]) if isinstance(info.get("final_info"), Mapping) else {}
        if self._forgets_ends and self.info_key in self._last_entries:  # the frame before stands in
            final.setdefault(self.info_key, self._last_entries[self.info_key])
        return {key: _put(entries.get(key, own), ended, own[ended]) for key, own in final.items()}


class FirstEnv(gym.Env):
    """A vector env as the first of its envs, for work that takes one. The others repeat its legal actions.

    Devices must not do that, so where `are_devices`, whoever plays gives `step_all` an action for each.
    """

    def __init__(self, guard: VectorGuard, owned: bool, are_devices: bool = False) -> None:
        self.guard, self._owned = guard, owned
        self.are_devices = are_devices and guard.n_envs > 1
        self.observation_space = guard.env.single_observation_space
        self.action_space = guard.env.single_action_space
        self._is_masked = any(MASK_KEY in part.path for part in guard.parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tree, dict[str, Any]]:
        return self.reset_all(seed, 1)[0], {}

    def step(self, action: Any) -> Any:
        return self.step_all([action])[0]

    def reset_all(self, seed: int | None, count: int) -> list[Tree]:
        """The first observations of `count` envs, in NumPy."""
        self.guard.reset(seed)
        self._played = np.arange(self.guard.n_envs) < count
        return self.observe(count)

    def observe(self, count: int) -> list[Tree]:
        """What so many envs are to act on next, after any reset."""
        return self._split(self.guard.obs, count)

    def step_all(self, actions: list[Tree]) -> list[tuple[Tree, float, bool, bool, dict[str, Any]]]:
        """A step's five values for each action. They mean nothing once that env's episode has ended."""
        repeated = np.arange(self.guard.n_envs) % (count := len(actions))
        batch = map_leaves(lambda *leaves: np.stack(leaves)[repeated], *actions)
        step = self.guard.step(self._legal(batch) if self._is_masked else batch)
        self._played &= ~step.ended
        info = {key: _on_host(values, count) for key, values in step.info.items()}
        infos = [{key: values[env] for key, values in info.items()} for env in range(count)]
        for env in np.flatnonzero(step.lost[:count]):
            infos[env][NO_FINAL_OBS] = True
        values = step.reward[:count].tolist(), step.terminated.tolist(), step.truncated.tolist()
        return list(zip(self._split(step.successor, count), *values, infos, strict=False))

    def close(self) -> None:
        if self._owned:
            self.guard.env.close()

    @cached_property
    def _spaces(self) -> Spaces:
        return Spaces(self.observation_space, self.action_space)

    def _legal(self, batch: Tree) -> Tree:
        """Where its mask forbids the given option, an env that nobody plays takes the first one allowed."""
        spaces, parts = self._spaces, (_on_host(values, self.guard.n_envs) for values in self.guard.obs)
        forbidden = spaces.mask.forbidden(spaces.encode_obs(nest(self.observation_space, parts)))
        legal = spaces.decode_action(spaces.encode_action(batch) - 2 * forbidden)
        # Transposed, since the envs are on the first axis.
        return map_leaves(lambda given, other: np.where(self._played, given.T, other.T).T, batch, legal)

    def _split(self, obs: list[Tensor], count: int) -> list[Tree]:
        parts = [_on_host(values, count) for values in obs]
        return [nest(self.observation_space, iter(own)) for own in zip(*parts, strict=True)]


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    declared = env.metadata.get("autoreset_mode")
    try:
        mode = AutoresetMode(declared)
    except ValueError:
        said = "declares no autoreset mode" if declared is None else f"has the autoreset mode {declared!r}"
        raise InputError(
            f"The vector env {said}, so a reset cannot be told from a step. Set its "
            'metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED.'
        ) from None
    # Older releases of these two keep it in their envs' class, where the next vector env overwrites it.
    return env.autoreset_mode if isinstance(env, SyncVectorEnv | AsyncVectorEnv) else mode


def _own_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().clone()
    try:
        return torch.from_numpy(np.array(values))
    except (TypeError, ValueError) as error:
        raise MalformedStep(f"The vector env's {name} is not an array of numbers: {error}") from error


def _entry(values: Any, key: str) -> Tensor:
    """Gymnasium keeps lists as objects, with None for an env that gave none."""
    if getattr(values, "dtype", None) == np.dtype(object):
        each = [0.0 if own is None else info_entry({key: own}, key).reshape(np.shape(own)) for own in values]
        values = np.stack(np.broadcast_arrays(*each))
    return _own_tensor(values, key)


def _put(values: Tensor, envs: np.ndarray, new: Tensor) -> Tensor:
    values = values.clone()
    values[envs] = new.to(values)
    return values


def _on_host(values: Tensor, count: int) -> np.ndarray:
    return values[:count].numpy(force=True).copy()

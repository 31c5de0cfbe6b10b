"""The outermost wrapper of every env, which reports an env's faults as the env's."""

import math
import re
import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from irl.core.masks import MASK_KEY
from irl.core.trees import all_finite
from irl.envs.gate import ALLOW
from irl.errors import EnvError, InputError, TrainingError

_OLD_API = "That is the API of the old gym package, which shimmy's GymV21CompatibilityV0 converts."
_STEP = "The env's step must return five values: observation, reward, terminated, truncated and info."
_RESET = "The env's reset must take `seed` and `options`, and return two values: observation and info."
HIDDEN_MASK = (
    f"The env has an {MASK_KEY} outside its observation, where no policy can obey it. Put it in a Dict "
    f"observation, under that name. {ALLOW}"
)


class Guard(gym.Wrapper):
    """Its rewards are floats. An env that has no reward may give None, which becomes NaN."""

    def __init__(self, env: gym.Env, refuses_masks: bool = False) -> None:
        super().__init__(env)
        self._refuses_masks = refuses_masks

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """Without this wrapper, so that others can make the env from it."""
        return self.env.spec

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.env.reset(**kwargs)
        except Exception as error:  # an env may raise anything
            if isinstance(error, TypeError) and re.search("keyword argument '(seed|options)'", str(error)):
                raise InputError(f"{_RESET} {error}. {_OLD_API}") from error
            raise failure(error, "reset") from error
        match result:
            case obs, Mapping() | None as info:
                if self._refuses_masks:
                    require_no_mask(info)
                return obs, dict(info or {})
        raise InputError(f"{_RESET} It returned {type(result).__name__}. {_OLD_API}")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
        except Exception as error:
            # The wrappers inside this one unpack the values first.
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise InputError(f"{_STEP} It returned four. {_OLD_API}") from error
            raise failure(error, "step") from error
        if self._refuses_masks:
            require_no_mask(info)
        reward = reward if isinstance(reward, float) else _number(reward)
        return obs, reward, _flag(terminated), _flag(truncated), info or {}


def require_no_mask(info: Any) -> None:
    """PettingZoo has an info for each agent."""
    if isinstance(info, Mapping):
        if MASK_KEY in info:
            raise InputError(HIDDEN_MASK)
        for entry in info.values():
            require_no_mask(entry)


def require_finite(values: np.ndarray, source: str = "an observation") -> np.ndarray:
    if values.dtype.kind == "f" and not all_finite(values):
        finite = np.isfinite(values)
        raise EnvError(f"The env gave {values[~finite][0]} in column {finite.argmin()} of {source}.")
    return values


def info_entry(info: Mapping[str, Any], key: str) -> np.ndarray:
    if key not in info:
        raise missing_entry(key, info)
    try:
        values = np.array(info[key], np.float32).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"The info's {key!r} must be an array of numbers, and is {info[key]!r}.") from error
    return require_finite(values, f"the info's {key!r}")


def missing_entry(key: str, info: Mapping[str, Any]) -> InputError:
    return InputError(f"discriminator.info names {key!r}, but a step's info has only {sorted(info)}.")


def _number(reward: Any) -> float:
    if reward is None:
        return math.nan
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The env's reward must be one number, and it gave {reward!r}.") from error


def _flag(value: Any) -> bool:
    try:
        return bool(value)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The env's end flags must be one bool each, and it gave {value!r}.") from error


def failure(error: Exception, method: str) -> Exception:
    if isinstance(error, InputError | TrainingError):  # as from a member of a family
        return type(error)(*error.args)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return EnvError(f"The env's {method} raised {error!r}, at line {place.lineno} of {place.filename}.")

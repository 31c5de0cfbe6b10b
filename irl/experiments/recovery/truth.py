"""The true reward as a function, which the env or the user may know."""

from collections.abc import Callable
from typing import Any

import numpy as np

from irl.core.extras import import_named
from irl.core.trees import Tree, map_leaves
from irl.envs.factory import EnvFactory
from irl.envs.knowledge import RewardFormula, known_reward
from irl.errors import InputError
from irl.evaluation.rollouts import RandomController, as_demos, play
from irl.experiments.recovery.behaviour import transitions

MAPPING = "from batches of obs, action and next_obs to a reward for each transition"


def true_reward_function(
    given: Callable[..., Any] | str | None, factory: EnvFactory, notes: list[str]
) -> RewardFormula | None:
    if given is None:
        return _published(factory, notes)
    function = import_named(given, "true reward", MAPPING) if isinstance(given, str) else given
    if not callable(function):
        raise InputError(f"The true reward must be module:callable, or a function {MAPPING}, not {given!r}.")
    return _checked(function)


def _published(factory: EnvFactory, notes: list[str]) -> RewardFormula | None:
    """It is tried on two transitions, since an env may have a method of that name for its own use."""
    with factory.make() as env:
        if (function := known_reward(env)) is None:
            return None
        checked = _checked(function)
        demos = as_demos(play(RandomController(env.action_space), env, 1, 0, "recovery"))
    try:
        checked(*transitions(demos, np.zeros(2, int)))
    except InputError as reason:
        notes.append(f"The env's true_reward is not used. {reason}")
        return None
    return checked


def _checked(function: RewardFormula) -> RewardFormula:
    def reward(obs: Tree, action: np.ndarray, next_obs: Tree) -> np.ndarray:
        try:
            # Copies, since a function may well change its arguments.
            values = np.asarray(function(*map_leaves(np.array, (obs, action, next_obs))), float)
        except Exception as error:  # a user's function may raise anything
            raise InputError(
                f"The true reward failed: {error!r}. It must be a function {MAPPING}."
            ) from error
        if values.shape not in ((len(action),), (len(action), 1)):
            raise InputError(
                f"The true reward gave the shape {values.shape} for {len(action)} transitions. "
                f"It must be a function {MAPPING}."
            )
        if not np.isfinite(values).all():
            raise InputError("The true reward gave values that are not finite.")
        return values.ravel()

    return reward

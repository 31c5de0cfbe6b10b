"""The true reward as a function, which the env or the user may know."""

from collections.abc import Callable
from typing import Any

import numpy as np

from irl.core.protocols import Controller
from irl.envs.factory import EnvFactory
from irl.envs.knowledge import RewardFormula, known_reward
from irl.errors import InputError
from irl.evaluation.rollouts import as_demos, play
from irl.recovery.behaviour import transitions
from irl.rewards.formula import checked_formula, named_formula

WHAT = "true reward"


def true_reward_function(
    given: Callable[..., Any] | str | None, factory: EnvFactory, policy: Controller, notes: list[str]
) -> RewardFormula | None:
    if given is None:
        return _published(factory, policy, notes)
    return checked_formula(named_formula(given, WHAT), WHAT)


def _published(factory: EnvFactory, policy: Controller, notes: list[str]) -> RewardFormula | None:
    """It is tried on two transitions, since an env may have a method of that name for its own use."""
    with factory.make() as env:
        if (function := known_reward(env)) is None:
            return None
        checked = checked_formula(function, WHAT)
        demos = as_demos(play(policy, env, 1, 0, "recovery"))
    try:
        checked(*transitions(demos, np.zeros(2, int)))
    except InputError as reason:
        notes.append(f"The env's true_reward is not used. {reason}")
        return None
    return checked

"""A policy from which someone else can take over at any step."""

from collections.abc import Callable
from typing import Any

from irl.core.extras import import_named
from irl.core.protocols import Controller
from irl.errors import InputError

Supervisor = Callable[[Any], Any]  # from an observation to an action, or to None where the policy may go on


class Takeover:
    """The policy sees every observation, so that its memory is right when it is handed back control."""

    def __init__(self, policy: Controller, supervisor: Supervisor) -> None:
        self.policy, self.supervisor = policy, supervisor
        self.intervened = False  # in the last step

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        own, state = self.policy.predict(observation, state, episode_start, deterministic)
        correction = self.supervisor(observation)
        self.intervened = correction is not None
        return correction if self.intervened else own, state

    def seed(self, seed: int) -> None:
        self.policy.seed(seed)


def as_supervisor(source: Supervisor | str) -> Supervisor:
    if callable(source):
        return source
    mapping = "from an observation to an action or None"
    if function := import_named(str(source), "takeover", mapping):
        return function
    raise InputError(f"--takeover must be a function {mapping}, named as module:callable, not {source!r}.")

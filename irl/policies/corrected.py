"""A frozen base policy with a learned correction, as users hold them, and their file."""

import hashlib
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from irl.compile.backend import Backend
from irl.config.schema import Config
from irl.core.origin import Origin
from irl.core.proposing import proposal
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.errors import InputError
from irl.io.naming import name_of, require_harmless
from irl.nets.actor import Actor
from irl.policies.foreign import OnnxPolicy, TorchScriptPolicy, is_torchscript
from irl.policies.loading import POLICY_FILE, LoadedPolicy, PolicySource, as_policy
from irl.policies.sb3.archive import find_archive
from irl.policies.sb3.policy import SB3Policy
from irl.policies.trained import TrainedPolicy, restored_actor


class Base(NamedTuple):
    """A policy of irl's own is stored whole. Of any other, files hold the name and a digest."""

    policy: LoadedPolicy
    name: str
    digest: str | None = None

    @classmethod
    def given(cls, source: "PolicySource | Base") -> "Base":
        """The user's own word, which may run code."""
        if isinstance(source, Base):
            return source
        if not isinstance(source, str | os.PathLike):
            return cls(as_policy(source), name_of(source))
        policy = TorchScriptPolicy(Path(source)) if is_torchscript(Path(source)) else as_policy(source)
        return cls(policy, name_of(source), _digest(Path(source), policy))

    @classmethod
    def named_by_file(cls, name: str) -> "Base":
        if is_torchscript(Path(require_harmless(name, "base"))):
            raise InputError(
                f"A file names the base {name}, which is TorchScript, and so a program. "
                f"If you trust it, name it yourself: --base {shlex.quote(name)}"
            )
        return cls.given(name)

    @classmethod
    def restored(cls, saved: State, given: "PolicySource | Base | None") -> "Base":
        if given is not None:
            return cls.given(given)
        if saved["policy"]:
            return cls(TrainedPolicy(*restored_actor(saved["policy"], None)), saved["name"])
        name = saved["name"]
        if Path(name).is_absolute() and not Path(name).exists():
            raise InputError(
                f"The policy corrects the base {name}, which is gone. Name its place with --base."
            )
        base = cls.named_by_file(name)
        if base.digest != saved["digest"]:
            raise InputError(
                f"The base {name} has changed since its correction was learned. "
                f"To use it all the same, name it yourself: --base {shlex.quote(name)}"
            )
        return base

    def state(self) -> State:
        policy, contents = self.policy, None
        if type(policy) is TrainedPolicy and not policy.actor.encoding.config.own:
            contents = policy.contents()
        return {"name": self.name, "digest": self.digest, "policy": contents}

    def ready_for(self, env: Spaces, config: Config) -> Self:
        """For a run to ask at every step."""
        self.require_fit(env)
        if config.compile != "never":
            self.serve()
        return self

    def require_fit(self, env: Spaces) -> None:
        """Of a function or a foreign network, only a call can tell."""
        if isinstance(self.policy, TrainedPolicy | SB3Policy):
            try:
                self.policy.require_fit(env)
            except InputError as error:
                raise InputError(f"The base does not fit the env. {error}") from error

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        return self.policy.predict(observation, state, episode_start, deterministic)

    def seed(self, seed: int) -> None:
        self.policy.seed(seed)

    def serve(self) -> None:
        if isinstance(self.policy, TrainedPolicy):
            self.policy.serve()


class CorrectedPolicy(TrainedPolicy):
    """Its state is the base's. For a batch, that is a list with the state of each row."""

    kind = "corrected"

    def __init__(
        self, actor: Actor, origin: Origin, base: Base, backend: Backend | None = None, calls: float = 0
    ) -> None:
        super().__init__(actor, origin, backend, calls)
        self.base = base

    @classmethod
    def on(cls, plain: TrainedPolicy, saved: State, given: PolicySource | Base | None) -> Self:
        """From the `contents` of its file."""
        base = Base.restored(saved["base"], given)
        base.require_fit(plain.spaces)
        return cls(plain.actor, plain.origin, base)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        obs = self._encode(observation)
        if obs.ndim == 1:
            proposed, state = proposal(self.base, self.spaces, observation, state, episode_start)
        else:
            proposed, state = self._proposals(observation, state, episode_start, obs.shape[:-1])
        no_state = self._state(obs.shape[:-1], None, None)
        return self._act(np.concatenate([proposed, obs], -1), no_state, deterministic)[0], state

    def serve(self) -> None:
        super().serve()
        self.base.serve()

    def log_prob(self, observation: Any, action: Any) -> np.ndarray:
        raise InputError("A correction is clipped to the env's bounds, so its actions have no density.")

    def contents(self) -> State:
        return super().contents() | {"base": self.base.state()}

    def _proposals(
        self, observation: Any, states: Any, starts: Any, batch: tuple[int, ...]
    ) -> tuple[np.ndarray, Any]:
        """Row by row, since a function takes one observation."""
        rows, starts = list(np.ndindex(batch)), np.broadcast_to(False if starts is None else starts, batch)
        pairs = [
            proposal(self.base, self.spaces, take(observation, row), state, starts[row])
            for row, state in zip(rows, states or [None] * len(rows), strict=True)
        ]
        actions, following = zip(*pairs, strict=True)
        is_stateless = all(state is None for state in following)
        return np.reshape(actions, (*batch, -1)), None if is_stateless else list(following)


def _digest(path: Path, policy: LoadedPolicy) -> str:
    """Of all that the policy was read from."""
    digest, files = hashlib.sha256(), [path, path / POLICY_FILE]
    if isinstance(policy, OnnxPolicy):
        files += policy.weight_files()
    if isinstance(policy, SB3Policy):
        files = [find_archive(path) or path]
        for parts in policy.statistics.values():
            digest.update(np.hstack([np.ravel(part) for part in parts]).tobytes())
    for own in filter(Path.is_file, files):
        with own.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

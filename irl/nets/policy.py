"""A trained policy as users hold it, and its file."""

from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch

from irl.config.schema import PolicyConfig
from irl.core.compiler import Backend
from irl.core.files import PathLike
from irl.core.origin import Origin
from irl.core.saving import StateFormat, rebuild, require_kind, weights_of
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.nets.acting import Acting
from irl.nets.actor import Actor

POLICY_FORMAT = StateFormat("irl-policy", version=1)
KIND = "actor"


class TrainedPolicy:
    """Takes raw observations, one or a batch, and gives actions in the env's units."""

    def __init__(self, actor: Actor, origin: Origin, acting: Acting | None = None) -> None:
        self.actor, self.spaces, self.origin = actor, actor.spaces, origin
        self._acting = acting or Acting(actor, Backend(actor.device, "never"))
        self._rng = np.random.default_rng()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """The action and the next state, with Stable-Baselines3's signature. The state is None."""
        obs = self.spaces.encode_obs(observation)
        action, _ = self._acting.act(obs, np.empty(0), None if deterministic else self._rng)
        return self.spaces.decode_action(action), None

    @torch.no_grad()
    def log_prob(self, observation: Any, action: Any) -> np.ndarray:
        """The log density in the env's units. An action on or past a bound counts as just inside it."""
        obs = torch.from_numpy(self.spaces.encode_obs(observation))
        log_prob = self.actor(obs).log_prob(torch.from_numpy(self.spaces.encode_action(action))).numpy()
        return log_prob if self.spaces.discrete else log_prob - np.log(self.spaces.action_scale).sum()

    def seed(self, seed: int) -> None:
        """Make stochastic actions repeatable."""
        self._rng = stream(seed, "actions")

    def save(self, path: PathLike) -> None:
        header = {"spaces": self.spaces.description, "network": self.actor.config, "origin": self.origin}
        POLICY_FORMAT.write(Path(path), header | {"kind": KIND, "weights": weights_of(self.actor)})

    @classmethod
    def load(cls, path: Path) -> Self:
        with POLICY_FORMAT.read(path) as saved:
            require_kind(path, saved, KIND)
            spaces = Spaces.from_description(saved["spaces"])
            network = msgspec.convert(saved["network"], PolicyConfig)
            actor = rebuild(lambda: Actor(spaces, network), saved["weights"])
            return cls(actor, msgspec.convert(saved["origin"], Origin))

"""A trained policy as users hold it, and its file."""

import logging
from typing import Any

import msgspec
import numpy as np
import torch

from irl.compile.backend import Backend
from irl.compile.serving import Served
from irl.config.agents import EncoderConfig
from irl.config.default import PolicyConfig
from irl.core.origin import Origin
from irl.core.protocols import State
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import all_finite
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.io.saving import StateFormat, rebuild, weights_of
from irl.nets.acting import Deciding
from irl.nets.actor import Actor
from irl.nets.encoders import Encoding, OwnEncoder
from irl.nets.heads import new_actor
from irl.secrets import hidden
from irl.summaries import Summarised, on_spaces

POLICY_FORMAT = StateFormat("irl-policy", version=4)
POLICY_KIND = POLICY_FORMAT.kind("a policy file")
FORGOTTEN_CALLS = 10  # in a row with no state, which are then no episodes' starts

log = logging.getLogger(__name__)


class TrainedPolicy(Summarised):
    """Takes raw observations, one or a batch, and gives actions in the env's units."""

    kind = "actor"  # in its file

    def __init__(
        self, actor: Actor, origin: Origin, backend: Backend | None = None, planned_calls: float = 0
    ) -> None:
        self.actor, self.spaces, self.origin = actor, actor.spaces, origin
        deciding = Deciding(actor)
        self._state_size, self._stateless_calls = deciding.state_size, 0
        backend = backend or Backend(actor.device, "never")
        self._decide = self._decide_one = backend.compile_for_arrays(deciding, "acting", planned_calls)
        self._rng = np.random.default_rng()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """The action and the next state, with Stable-Baselines3's signature.

        The state is None, unless the policy has frames, memory, chunks or action repeat. Then pass it in.
        """
        obs = self._encode(observation)
        if self._state_size:
            self._note_state(is_given=state is not None or episode_start is not None)
        return self._act(obs, self._state(obs.shape[:-1], state, episode_start), deterministic)

    @torch.no_grad()
    def log_prob(self, observation: Any, action: Any) -> np.ndarray:
        """The log density in the env's units. An action on or past a bound counts as just inside it."""
        config = self.actor.config
        if config.deterministic or config.memory or config.frames > 1 or config.chunk > 1:
            raise InputError(
                "A deterministic policy, or one with frames, memory or chunks, has no density for one step."
            )
        obs, coded = self._encode(observation), self.spaces.encode_action(action)
        log_prob = self.actor.log_prob(torch.from_numpy(obs), torch.from_numpy(coded)).numpy()
        return log_prob - self.spaces.coding.log_jacobian(coded)

    def serve(self) -> None:
        """Compile for single observations, as the first one comes."""
        self._decide_one = Served(Deciding(self.actor), "acting")

    def seed(self, seed: int) -> None:
        """Make stochastic actions repeatable."""
        self._rng = stream(seed, "actions")

    def summary(self) -> str:
        weights = sum(tensor.numel() for tensor in self.actor.parameters())
        return on_spaces(self, self.origin.env_id, f"{weights:,} weights")

    def require_fit(self, env: Spaces) -> None:
        self.spaces.require_same(env, "The policy")

    def save(self, path: PathLike) -> None:
        """Write a policy file, which `irl.load_policy` reads. It replaces only an earlier policy file."""
        POLICY_FORMAT.write(claim(path, POLICY_KIND, force=True), self.contents())

    def contents(self) -> State:
        networks = {"network": self.actor.config, "encoder": self.actor.encoding.config}
        origin = msgspec.structs.replace(self.origin, env_kwargs=hidden(self.origin.env_kwargs))
        header = {"kind": self.kind, "spaces": self.actor.spaces.state(), **networks, "origin": origin}
        return header | {"weights": weights_of(self.actor)}

    def _note_state(self, is_given: bool) -> None:
        self._stateless_calls = 0 if is_given else self._stateless_calls + 1
        if self._stateless_calls == FORGOTTEN_CALLS:
            log.warning("This policy keeps a state, and acts worse without it. Pass it from call to call.")

    def _encode(self, observation: Any) -> np.ndarray:
        obs = self.spaces.encode_obs(observation)
        if not all_finite(obs):
            raise InputError(
                "The observation holds a number that is not finite, so no action follows from it."
            )
        return obs

    def _act(self, obs: np.ndarray, state: np.ndarray, deterministic: bool) -> tuple[Any, Any]:
        inputs = [obs, state]
        if not (deterministic or self.actor.config.deterministic):
            inputs.append(self.actor.noise(self._rng, obs.shape[:-1]).numpy())
        results = (self._decide_one if obs.ndim == 1 else self._decide)(*inputs)
        return self.spaces.decode_action(results["action"]), results.get("state")

    def _state(self, batch: tuple[int, ...], state: Any, episode_start: Any) -> np.ndarray:
        shape = (*batch, self._state_size)
        if state is None or not self._state_size:
            return np.zeros(shape, np.float32)
        if np.shape(state) != shape:
            raise InputError(f"The state has the shape {np.shape(state)}, where predict gave {shape}.")
        starting = np.reshape(False if episode_start is None else episode_start, (-1, 1))
        return np.where(starting, 0, np.reshape(state, (-1, shape[-1]))).reshape(shape).astype(np.float32)


def restored_actor(saved: State, encoder: OwnEncoder | None) -> tuple[Actor, Origin]:
    """From the `contents` of a policy file."""
    spaces = Spaces.restored(saved["spaces"])
    network = msgspec.convert(saved["network"], PolicyConfig)
    encoding = Encoding(msgspec.convert(saved["encoder"], EncoderConfig), encoder)
    actor = rebuild(lambda: new_actor(spaces, network, encoding), saved["weights"])
    return actor, msgspec.convert(saved["origin"], Origin)

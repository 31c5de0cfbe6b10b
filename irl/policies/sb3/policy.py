"""Acts as a Stable-Baselines3 model does."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Space

from irl.core.origin import Origin
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.policies.sb3.network import Network
from irl.policies.sb3.statistics import Statistics
from irl.summaries import Summarised, on_spaces


class SB3Policy(Summarised):
    """Takes raw observations, one or a batch, and gives actions in the env's units."""

    origin = Origin()  # a zip does not name its env

    def __init__(self, network: Network, spaces: Spaces, statistics: Statistics) -> None:
        self.network, self.spaces, self.statistics = network, spaces, statistics
        space = spaces.observation
        parts = space.items() if isinstance(space, Dict) else [(None, space)]
        self._encoders = {key: Spaces(part, spaces.action).encode_obs for key, part in parts}
        self._image_shape = space.shape if space.dtype == np.uint8 else None
        self._rng = np.random.default_rng()

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        network, space = self.network, self.spaces.action
        latent = network.body(torch.from_numpy(self._features(observation)))
        output = network.head(latent).numpy()
        if isinstance(space, Discrete):
            return (output.argmax(-1) if deterministic else self._sample_choice(output)), None
        assert isinstance(space, Box)
        if network.std and not deterministic:
            output = output + network.std(latent).numpy() * self._rng.standard_normal(output.shape)
        if network.squashed:
            return self.spaces.decode_action(np.tanh(output)), None
        action = output.reshape(output.shape[:-1] + space.shape)
        return action.clip(space.low, space.high).astype(space.dtype), None

    def summary(self) -> str:
        return on_spaces(self, self.origin.env_id)

    def seed(self, seed: int) -> None:
        """Make stochastic actions repeatable."""
        self._rng = stream(seed, "actions")

    def require_fit(self, env: Spaces) -> None:
        """Action bounds were saved as text, so they need agree only to its digits."""
        ours, theirs = self.spaces.action, env.action
        if isinstance(ours, Box) and isinstance(theirs, Box) and ours.shape == theirs.shape:
            close = np.allclose([ours.low, ours.high], [theirs.low, theirs.high], rtol=1e-6, atol=1e-7)
            ours = theirs if close else ours
        seen = _unmarked(env.observation)
        if (shape := self._image_shape) and seen.shape == (*shape[1:], shape[0]):
            seen = Box(-np.inf, np.inf, shape)
        Spaces(_unmarked(self.spaces.observation), ours).require_same(Spaces(seen, theirs), "The policy")
        if self._image_shape and env.observation.dtype != np.uint8:
            raise InputError(f"The policy was made for images of bytes, but the env has {env.observation}.")

    def _features(self, observation: Any) -> np.ndarray:
        if (shape := self._image_shape) and np.shape(observation)[-3:] == (*shape[1:], shape[0]) != shape:
            observation = np.moveaxis(observation, -1, -3)  # it was trained with the channels first
        self.spaces.encode_obs(observation)  # names a wrong shape, which scaling could broadcast away
        parts = []
        for key, encode in self._encoders.items():
            raw = observation if key is None else observation[key]
            parts.append(encode(self.statistics[key](raw) if key in self.statistics else raw))
        features = np.concatenate(parts, axis=-1)
        return features / 255 if self._image_shape and self.network.scales_images else features

    def _sample_choice(self, output: np.ndarray) -> np.ndarray:
        if self.network.epsilon is None:
            return (output + self._rng.gumbel(size=output.shape)).argmax(-1)
        explores = self._rng.random(output.shape[:-1]) < self.network.epsilon
        at_random = self._rng.integers(output.shape[-1], size=explores.shape)
        return np.where(explores, at_random, output.argmax(-1))


def _unmarked(space: Space) -> Space:
    """With each Box as its shape alone, since irl and Stable-Baselines3 differ on what is an image."""
    if isinstance(space, Dict):
        return Dict({key: _unmarked(part) for key, part in space.items()})
    return Box(-np.inf, np.inf, space.shape) if isinstance(space, Box) else space

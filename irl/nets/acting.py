"""An actor at the env boundary: arrays in, arrays out, on whichever back end the run uses."""

import numpy as np
import torch
from torch import Tensor, nn

from irl.compile.backend import Backend
from irl.nets.actor import Actor

UNDECIDED, NOISY, CALM = 0, 1, 2


class Acting:
    """Of the episodes that it is asked to explore, it plays `calm_share` without noise.

    The carry remembers which kind each env's episode is, or else is the actor's recurrent state.
    """

    def __init__(
        self, actor: Actor, backend: Backend, planned_calls: float = 0, calm_share: float = 0
    ) -> None:
        self.actor, self.calm_share = actor, calm_share
        assert not (calm_share and actor.memory)
        self.carry_size = 1 if calm_share else actor.config.memory
        self._on_arrays = backend.compile_for_arrays(ActingStep(actor), "acting", planned_calls)
        self._on_tensors = backend.compile(ActingStep(actor), "acting", planned_calls)

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        noise, carry = self._noise(obs.shape[:-1], carry, rng)
        results = self._on_arrays(
            np.concatenate([obs, carry], -1) if self.actor.config.memory else obs, *noise
        )
        return results["action"], results.get("memory", carry)

    def act_on_device(
        self, obs: Tensor, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[Tensor, np.ndarray]:
        noise, carry = self._noise(tuple(obs.shape[:-1]), carry, rng)
        inputs = torch.cat([obs, torch.from_numpy(carry).to(obs)], -1) if self.actor.memory else obs
        results = self._on_tensors(inputs, *map(torch.from_numpy, noise))
        return results["action"].clone(), results[
            "memory"
        ].cpu().numpy().copy() if self.actor.memory else carry

    def _noise(
        self, envs: tuple[int, ...], carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The step's optional input, and the carry with each episode's kind decided."""
        if rng is None:
            return [], carry
        noise = self.actor.noise(rng, envs).numpy()
        if self.calm_share:
            carry = carry if np.count_nonzero(carry) == carry.size else self._decide_kind(carry, rng)
            noise *= carry == NOISY
        return [noise], carry

    def _decide_kind(self, carry: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = np.where(rng.random(carry.shape) < self.calm_share, CALM, NOISY)
        return np.where(carry == UNDECIDED, drawn, carry).astype(np.float32)


class ActingStep(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor

    @torch.no_grad()
    def forward(self, inputs: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        """`inputs` holds the observation, and then any recurrent state."""
        actor, kept = self.actor, {}
        if actor.memory:
            kept["memory"] = inputs = actor.remember(*inputs.split([actor.obs_size, actor.config.memory], -1))
        return kept | {"action": actor.act(inputs, noise)}

"""An actor at the env boundary: arrays in, arrays out, on whichever back end the run uses."""

import numpy as np
import torch
from torch import Tensor, nn

from irl.core.compiler import Backend
from irl.nets.actor import Actor


class Acting:
    carry_size = 0

    def __init__(self, actor: Actor, backend: Backend, planned_calls: float = 0) -> None:
        self.actor = actor
        self._step = backend.prepare(ActingStep(actor), "acting", planned_calls)

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = [] if rng is None else [self.actor.noise(rng, obs.shape[:-1])]
        return self._step(torch.from_numpy(obs), *noise)["action"].cpu().numpy().copy(), carry


class ActingStep(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor

    @torch.no_grad()
    def forward(self, obs: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        distribution = self.actor(obs)
        return {"action": distribution.mode() if noise is None else distribution.sample(noise)}

"""An actor at the env boundary: arrays in, arrays out, on whichever back end the run uses."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from irl.compile.backend import Backend
from irl.nets.actor import Actor

UNDECIDED, NOISY, DETERMINISTIC = 0, 1, 2


class Acting:
    """It explores with noise that has this `correlation` with the step before, and none in `calm_share`.

    The carry holds which kind each env's episode is and its last noise, or else the actor's recurrent state.
    """

    def __init__(
        self,
        actor: Actor,
        backend: Backend,
        planned_calls: float = 0,
        calm_share: float = 0,
        correlation: float = 0,
        noise_scale: np.ndarray | None = None,
    ) -> None:
        self.noise_scale = noise_scale
        self.actor, self.calm_share, self.correlation = actor, calm_share, correlation
        self.noise_size = actor.action_size if correlation else 0
        self.carry_size = bool(calm_share) + self.noise_size
        if actor.memory:
            assert not self.carry_size
            self.carry_size = actor.config.memory
        self._on_arrays = backend.compile_for_arrays(ActingStep(actor), "acting", planned_calls)
        self._on_tensors = backend.compile(ActingStep(actor), "acting", planned_calls)

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        noise, carry = self._noise(obs.shape[:-1], carry, rng)
        if self.actor.config.memory:
            obs = np.concatenate([obs, carry], -1)
        results = self._on_arrays(obs, *noise)
        return results["action"], results.get("memory", carry)

    def act_on_device(
        self, obs: Tensor, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[Tensor, np.ndarray]:
        noise, carry = self._noise(tuple(obs.shape[:-1]), carry, rng)
        inputs = torch.cat([obs, torch.from_numpy(carry).to(obs)], -1) if self.actor.memory else obs
        results = self._on_tensors(inputs, *map(torch.from_numpy, noise))
        if self.actor.memory:
            carry = results["memory"].cpu().numpy().copy()
        return results["action"].clone(), carry

    def _noise(
        self, envs: tuple[int, ...], carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The step's optional input, and the carry that follows."""
        if rng is None:
            return [], carry
        noise = self.actor.noise(rng, envs).numpy()
        if self.correlation:  # its variance settles at 1, as the policy's own has
            noise = (
                self.correlation * carry[:, -self.noise_size :] + math.sqrt(1 - self.correlation**2) * noise
            )
            carry = np.concatenate([carry[:, : -self.noise_size], noise], -1)
        if self.noise_scale is not None:
            noise = noise * self.noise_scale
        if self.calm_share:
            if not carry[:, 0].all():
                carry = self._with_kinds(carry, rng)
            noise = noise * (carry[:, :1] == NOISY)
        return [noise], carry

    def _with_kinds(self, carry: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = np.where(rng.random(len(carry)) < self.calm_share, DETERMINISTIC, NOISY)
        kinds = np.where(carry[:, 0] == UNDECIDED, drawn, carry[:, 0])
        return np.column_stack([kinds, carry[:, 1:]]).astype(np.float32)


class PlayingChunks:
    """For one env. The carry holds how many steps of the chunk are left to play, and then those steps."""

    def __init__(self, actor: Actor, backend: Backend, planned_steps: float) -> None:
        self.played, self.width = actor.config.played_steps, actor.spaces.action_size
        self.acting = Acting(actor, backend, planned_steps / self.played)
        self.carry_size = 1 + actor.action_size

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        left, chunk = carry[:, :1], carry[:, 1:]
        if not left.item():
            left, chunk = left + self.played, self.acting.act(obs, carry[:, :0], rng)[0]
        return chunk[:, : self.width], np.hstack([left - 1, np.roll(chunk, -self.width, axis=1)])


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


class Deciding(nn.Module):
    """An actor on an env's single steps, with all that it has to remember in one vector.

    That state is zero at an episode's start, and empty where there is nothing to remember.
    """

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.acting, self.config = ActingStep(actor), actor.config
        # Its decisions so far, in a cycle; steps to the next decision; the actions in hand; frames; memory.
        self.sizes = [1, 1, actor.action_size, actor.obs_size, self.config.memory]
        self.action_size = actor.spaces.action_size
        self.period = self.config.action_repeat * self.config.played_steps  # env steps between decisions
        stateful = self.config.frames > 1 or self.config.memory or self.period > 1
        self.state_size = sum(self.sizes) if stateful else 0

    @torch.no_grad()
    def forward(self, frame: Tensor, state: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        if not self.state_size:
            return self.acting(frame, noise)
        begun, wait, chunk, frames, memory = state.split(self.sizes, dim=-1)
        pushed = torch.cat([frames[..., frame.shape[-1] :], frame], dim=-1)
        frames = torch.where(begun > 0, pushed, torch.cat([frame] * self.config.frames, dim=-1))
        one = turn = torch.ones_like(begun)
        if (steady := self.acting.actor.steady_noise) is not None:
            turn = torch.where(begun < len(steady) - 1, begun + 1, one)
            if noise is None:
                noise = (begun == torch.arange(len(steady), device=begun.device)).float() @ steady
        chosen = self.acting(torch.cat([frames, memory], dim=-1), noise)

        fresh = [turn, one * (self.period - 1), chosen["action"], frames, chosen.get("memory", memory)]
        if self.config.chunk > 1:  # its frames are of consecutive steps, and those of a held action are not
            held = [begun, wait - 1, chunk.roll(-self.action_size, -1), frames, memory]
        else:
            held = [begun, wait - 1, state[..., 2:]]
        state = torch.where(wait > 0, torch.cat(held, dim=-1), torch.cat(fresh, dim=-1))
        return {"action": state[..., 2 : 2 + self.action_size], "state": state}

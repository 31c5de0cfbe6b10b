"""Steps a vector env with a policy. Its tensors stay on their device, up to the packed rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from irl.core.batch import TERMINATED, TRUNCATED
from irl.core.parts import nest
from irl.core.protocols import Policy, State
from irl.core.seeding import draw_seed, stream
from irl.core.spaces import Spaces
from irl.core.tensors import TensorCoding
from irl.envs.guard import require_finite
from irl.envs.vector import FirstEnv, VectorStep
from irl.errors import TrainingError

MOST_WAITING = 32  # rows of one env, which bounds how old the policy behind an on-policy row can be


class VectorCollector:
    """A vector env cannot be brought back to a saved state, so a resumed run starts new episodes."""

    episodes = ()

    def __init__(
        self,
        open_env: Callable[[], Any],
        spaces: Spaces,
        n_envs: int,
        policy: Policy,
        seed: int,
        frames: int,
        device: torch.device,
    ) -> None:
        self.open_env, self.spaces, self.n_envs, self.policy = open_env, spaces, n_envs, policy
        self.frames, self.device, self.coding = frames, device, TensorCoding(spaces, device)
        self.episode_seeds, self.exploration = stream(seed, "episodes"), stream(seed, "exploration")
        self.env: FirstEnv | None = None
        self.finished_returns: list[float] = []
        self.cut_short: list[int] = []  # the envs whose episodes turned out to end before the last step

    def step(self) -> Tensor:
        """A transition of every env, as `Collector.step` gives them."""
        if self.env is None:
            self._open()
        self.cut_short = []
        while not self.backlog.ready:
            self._advance()
        return self.backlog.pop()

    def cut(self) -> None:
        """Give up the episodes in flight."""
        self.close()

    def close(self) -> None:
        if env := self.env:
            self.env = None
            env.close()

    def state(self) -> State:
        return {
            "episode_seeds": self.episode_seeds.bit_generator.state,
            "exploration": self.exploration.bit_generator.state,
            "finished_returns": self.finished_returns,
        }

    def restore(self, state: State) -> None:
        self.episode_seeds.bit_generator.state = state["episode_seeds"]
        self.exploration.bit_generator.state = state["exploration"]
        self.finished_returns = state["finished_returns"]

    def _open(self) -> None:
        self.env = self.open_env()
        self.guard, self.backlog = self.env.guard, Backlog(self.n_envs)
        self.obs = self._encode(self.guard.reset(draw_seed(self.episode_seeds))).repeat(1, self.frames)
        self.carry = np.zeros((self.n_envs, self.policy.carry_size), np.float32)
        self.returns = torch.zeros(self.n_envs, device=self.device)
        self.under_way = np.zeros(self.n_envs, bool)  # whether the episode has a row yet

    def _advance(self) -> None:
        action = self._act()
        step = self.guard.step(self._decode(action))
        next_obs = self._encode(step.successor)
        if self.frames > 1:
            next_obs = torch.cat([self.obs[:, self.spaces.obs_size :], next_obs], 1)
        reward = step.reward.to(self.device)
        flags = torch.from_numpy(np.stack([step.terminated, step.truncated], 1)).to(reward)
        entry = [step.info[key].to(reward).reshape(self.n_envs, -1)] if (key := self.guard.info_key) else []
        rows = torch.cat([*entry, self.obs, action, next_obs, reward[:, None], flags], 1)
        # A time-out needs its last observation. Without that, the episode ends one step sooner.
        dropped = step.lost & ~step.terminated & self.under_way
        if dropped.any():
            self.cut_short += self.backlog.cut(dropped)
        self.backlog.push(rows, step.real & ~dropped)
        self.obs, self.under_way = next_obs, step.real & ~step.ended
        self.returns += reward
        if step.ended.any() or not step.real.all():
            self._begin_episodes(step)

    def _begin_episodes(self, step: VectorStep) -> None:
        """Where the next step is a reset, this happens again after it."""
        self.finished_returns += self.returns[step.ended].tolist()
        new = step.ended | ~step.real
        self.obs[new] = self._encode(step.obs)[new].repeat(1, self.frames)
        self.returns[new], self.carry[new] = 0, 0

    def _act(self) -> Tensor:
        if act := getattr(self.policy, "act_on_device", None):
            action, self.carry = act(self.obs, self.carry, self.exploration)
            action = action.to(self.device)  # the policy may be on a GPU where the env is not
        else:
            array, self.carry = self.policy.act(self.obs.numpy(force=True), self.carry, self.exploration)
            action = torch.as_tensor(array, dtype=torch.float32, device=self.device)
        if not action.isfinite().all():
            raise TrainingError("Training diverged: the actor gave a non-finite action.")
        return action

    def _decode(self, action: Tensor) -> object:
        if self.guard.device is None:
            return self.spaces.decode_action(action.numpy(force=True))
        return nest(self.spaces.action, iter(self.coding.decode_action(action)))

    def _encode(self, raw: list[Tensor]) -> Tensor:
        obs = self.coding.encode_obs([part.to(self.device) for part in raw])
        if not obs.isfinite().all():
            require_finite(obs[~obs.isfinite().all(1)][0].numpy(force=True))
        return obs


class Backlog:
    """A queue of rows for each env, since the replay takes one of each at a time.

    An env that spends a step on a reset falls behind, and the others' rows wait for it. One that gets too far
    ahead drops its waiting rows, and the last that it hands over is marked as truncated.
    """

    def __init__(self, n_envs: int) -> None:
        self.envs, self.waiting, self.first = np.arange(n_envs), np.zeros(n_envs, int), 0
        self.ring: Tensor | None = None

    @property
    def ready(self) -> bool:
        return bool(self.waiting.all())

    def push(self, rows: Tensor, real: np.ndarray) -> None:
        if self.ring is None:  # with room for the step that is taken while the slowest env resets
            self.ring = rows.new_empty(MOST_WAITING + 2, *rows.shape)
        if real.all() and not self.waiting.any():  # the envs are level, and only one slot need be touched
            self.first, self.ring[0] = 0, rows
        else:  # a row that is not real lands past the end of its queue
            self.ring[(self.first + self.waiting) % len(self.ring), self.envs] = rows
        self.waiting += real

    def cut(self, envs: np.ndarray) -> list[int]:
        """End these envs' episodes at their newest rows. Returns those that have handed that row over."""
        assert self.ring is not None
        here = envs & (self.waiting > 0)
        self.ring[(self.first + self.waiting[here] - 1) % len(self.ring), self.envs[here], TRUNCATED] = 1
        return self.envs[envs & ~here].tolist()

    def pop(self) -> Tensor:
        assert self.ring is not None
        rows, self.first = self.ring[self.first].clone(), (self.first + 1) % len(self.ring)
        self.waiting -= 1
        if (ahead := self.waiting >= MOST_WAITING).any():
            cut = torch.from_numpy(ahead).to(rows) * (1 - rows[:, TERMINATED])
            rows[:, TRUNCATED] = torch.maximum(rows[:, TRUNCATED], cut)
            self.waiting[ahead] = 0
        return rows

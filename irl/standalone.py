"""The discriminator, for a training loop that is not ours."""

import os
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from irl.compile.serving import Served
from irl.config.memory import Shape, discriminator_memory, require_memory
from irl.config.resolve import resolve_standalone
from irl.config.schema import StandaloneConfig
from irl.config.validation import validate
from irl.core.batch import Batch
from irl.core.plugins import take_plugins
from irl.core.protocols import Metrics
from irl.core.runtime import memory_limit, seeded_torch
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.core.trees import all_finite
from irl.demos.dataset import Demos
from irl.demos.expert import expert_data
from irl.demos.loading import DemoSource
from irl.demos.training import read_to_imitate
from irl.envs.factory import FALLBACK_TIME_LIMIT, choose_env
from irl.errors import InputError, TrainingError
from irl.keywords import AdversarialSettings, StandaloneMethod
from irl.methods.adversarial import Discriminator, interpolation_weights
from irl.replay.buffer import Replay
from irl.rewards.network import RewardNet
from irl.rewards.saved import RewardFunction
from irl.runs.demo_checks import checked_aloud, checked_by_spaces

EAGER_UPDATES = 100  # of one batch size, which show that compiling for it will pay


class AdversarialReward(RewardFunction):
    """A reward that learns from the transitions that you feed it. It is called and saved like a loaded one.

    Args:
        demos: anything that `irl.train` takes as demos.
        env: an id, a factory, or a running env, of which only the spaces are read. By default the demos'.
        method: gail, airl, fairl, dac, w1 or concave.
        **settings: `discriminator`, `gamma` (your agent's), `seed`, `select`, `episodes`, `subsample`,
            `trust_demos` and `read`.
    """

    def __init__(
        self,
        demos: DemoSource,
        env: Any = None,
        method: StandaloneMethod = "gail",
        **settings: Unpack[AdversarialSettings],
    ) -> None:
        named, plugins = take_plugins(settings)
        named["method"] = method
        asked = validate(named, StandaloneConfig)
        loaded = read_to_imitate(demos, asked.read, asked.select, asked.episodes)
        self.config = config = resolve_standalone(named, has_actions=loaded.actions is not None)
        loaded, spaces, env_id = _fitted(loaded, env, refuse=not asked.trust_demos)
        spaces = spaces.centred_on(loaded.observations, loaded.actions)
        shape = Shape.of(spaces.pixels, spaces.action_size)
        require_memory(discriminator_memory(config.discriminator, shape, rows=1), memory_limit())
        expert = expert_data(loaded, spaces, config.subsample, config.seed)
        with seeded_torch(config.seed):
            net = RewardNet(spaces, config.discriminator, config.gamma, plugins=plugins)
        super().__init__(net, env_id)
        self.learns_in = os.getpid()
        self._discriminator = Discriminator.for_demos(net, config.discriminator, expert)
        self._demos, self._rng = Replay.holding(expert.table, spaces.tasks), stream(config.seed, "updates")
        self._update = Served(_Update(self._discriminator), "discriminator", EAGER_UPDATES)

    @torch.enable_grad()
    def update(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        terminated: Any = False,
        log_prob: Callable[[Any, Any], Any] | None = None,
    ) -> dict[str, float]:
        """One gradient step on a batch of the policy's transitions, and as many of the demos'.

        Args:
            obs, action, next_obs: raw values, with any batch shape. `next_obs` is never from a reset.
            terminated: true at a true end, and not at a time limit.
            log_prob: for airl, the policy's log density, as a function of a batch of obs and action.

        Returns:
            The loss, the gradient penalty, the accuracy and each side's mean logit.
        """
        if action is None and self.config.discriminator.shaped:
            raise InputError("AIRL needs the policy's actions, for their log density.")
        *vectors, ends = self.encoded(obs, action, next_obs, terminated)
        unused = np.zeros_like(ends)
        policy_rows = np.concatenate([*vectors, np.stack([unused, ends, unused], -1)], -1)
        if not (size := ends.size) or not all_finite(policy_rows):
            raise InputError("The batch of transitions is empty, or holds values that are not finite.")
        rows = np.vstack([self._demos.sample(size, self._rng).numpy(), policy_rows.reshape(size, -1)])
        more = [interpolation_weights(self._rng, size), *self._discriminator.third_class(self._rng, size)]
        if self.config.discriminator.shaped:
            more.append(self._log_prob(Batch.unpack(torch.from_numpy(rows), self.spaces), log_prob))
        metrics = self._update(rows, *(own.numpy() for own in more))
        if not np.isfinite(metrics["loss"]):
            raise TrainingError(f"The discriminator diverged: its loss is {metrics['loss']}.")
        return {name: value.item() for name, value in metrics.items()}

    def _log_prob(self, pair: Batch, function: Callable[[Any, Any], Any] | None) -> Tensor:
        if function is None:
            raise InputError("AIRL needs the policy's density. Pass log_prob, a function of obs and action.")
        spaces, action = self.spaces, pair.action.numpy()
        with torch.no_grad():
            values = function(spaces.decode_obs(pair.obs.numpy()), spaces.decode_action(action))
        in_env_units = torch.as_tensor(values).float().cpu().reshape(len(pair.obs))
        return in_env_units + torch.as_tensor(spaces.coding.log_jacobian(action)).float()


class _Update(nn.Module):
    def __init__(self, discriminator: Discriminator) -> None:
        super().__init__()
        self.discriminator = discriminator

    def forward(self, rows: Tensor, epsilon: Tensor, more: Tensor | None = None) -> Metrics:
        """`more` is AIRL's log densities, or the third class."""
        config = self.discriminator.config
        pair, lr = Batch.unpack(rows, self.discriminator.net.spaces), torch.tensor(config.lr)
        if config.shaped and more is not None:
            return self.discriminator.update(pair, epsilon, lr, log_prob=more)
        return self.discriminator.update(pair, epsilon, lr, uniform=more)


def _fitted(demos: Demos, env: Any, refuse: bool) -> tuple[Demos, Spaces, str | None]:
    """An env that is already running is someone else's, so it is never stepped."""
    if hasattr(env, "action_space") and not isinstance(env, type):
        single = "single_" if hasattr(env, "single_action_space") else ""
        spaces = Spaces(getattr(env, f"{single}observation_space"), getattr(env, f"{single}action_space"))
        spec = getattr(env, "spec", None)
        limit = (spec and spec.max_episode_steps) or max(FALLBACK_TIME_LIMIT, demos.lengths.max() + 1)
        return checked_by_spaces(demos, spaces, limit, refuse), spaces, spec.id if spec else None
    factory = choose_env(env, None, demos.env_id, demos.env_kwargs)
    return checked_aloud(demos, factory, refuse), factory.spaces, factory.id

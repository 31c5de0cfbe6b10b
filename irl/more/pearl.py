"""PEARL (Rakelly et al., 2019): SAC, conditioned on a latent task that is inferred from a few transitions.

It trains on a family, whose task number it never sees. An encoder gives a Gaussian factor for each transition
of a context, and their product is the posterior q(z | context). The encoder learns from the critics' loss,
plus the KL divergence to the prior N(0, I). The policy explores by posterior sampling: it draws a z, and
keeps to it for an episode.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.agents.off_policy import OffPolicyAgent, OffPolicyLearner
from irl.agents.sac import SAC
from irl.cloning.prior import BCRegularizer
from irl.config.default import SACConfig
from irl.config.more import PEARLConfig
from irl.config.schema import Config, ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.conditioning import with_condition, without_condition
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Metrics, Policy
from irl.core.spaces import Spaces
from irl.errors import TrainingError
from irl.interfaces import Learner, Method, Signal, sampling_actor, stored_reward
from irl.nets.actor import Actor
from irl.nets.layers import mlp
from irl.nets.normalizer import Normalizer
from irl.replay.n_steps import NStepBatch

LEAST_VARIANCE = 1e-4  # of one transition's factor


class PEARLMethod(Method, OffPolicyAgent):
    warm_starts = False
    keeps_statistics = True

    def build(self, context: Context[ImitationConfig]) -> Signal:
        return Signal(stored_reward)

    def actor_spaces(self, config: Config, env: Spaces) -> Spaces:
        assert isinstance(config, ImitationConfig)
        return with_condition(without_condition(env), config.pearl.latent)

    def learner(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> Learner:
        return PEARLLearner(context, signal, regularizer)

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        learner = learners[0]
        assert isinstance(learner, PEARLLearner)
        return PosteriorSampling(sampling_actor(context), learner)


class Posterior(NamedTuple):
    mean: Tensor
    variance: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.variance.sqrt() * noise

    def kl_to_prior(self) -> Tensor:
        return (self.variance + self.mean.square() - 1 - self.variance.log()).sum(-1) / 2


class TaskEncoder(nn.Module):
    """It has statistics of its own, so that it can serve beside an average of the actor."""

    def __init__(self, spaces: Spaces, config: PEARLConfig) -> None:
        """`spaces` are those of one task. Any further columns of an observation are left out."""
        super().__init__()
        self.obs_size, self.config = spaces.obs_size, config
        self.normalizer = Normalizer(size := 2 * spaces.obs_size + spaces.action_size + 1)
        self.net = mlp([size, *config.hidden, 2 * config.latent], "relu")

    def features(self, batch: Batch) -> Tensor:
        obs, next_obs = batch.obs[..., : self.obs_size], batch.next_obs[..., : self.obs_size]
        return torch.cat([obs, batch.action, batch.reward[..., None], next_obs], dim=-1)

    def forward(self, context: Batch) -> Posterior:
        """From [..., transitions] of each task."""
        mean, spread = self.net(self.normalizer(self.features(context))).chunk(2, dim=-1)
        precision = 1 / (F.softplus(spread) + LEAST_VARIANCE)
        variance = 1 / precision.sum(-2)
        return Posterior(variance * (precision * mean).sum(-2), variance)


class PEARL(SAC):
    def __init__(self, actor: Actor, config: SACConfig, encoder: TaskEncoder) -> None:
        super().__init__(actor, config)
        self.encoder = encoder
        self.critic_optimizer = Adam(self.critics, encoder)

    def conditioned(self, obs: Tensor, z: Tensor) -> Tensor:
        """With z in the place of the task's number. The rows of each task lie together."""
        each = z[:, None].expand(-1, len(obs) // len(z), -1).flatten(0, 1)
        return torch.cat([obs[:, : self.encoder.obs_size], each], dim=-1)

    def inference_loss(
        self, batch: NStepBatch, context: Batch, latent_noise: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Metrics]:
        """The loss of the critics and the encoder, and the batch's observations as the actor takes them."""
        posterior = self.encoder(context)
        z, kl = posterior.sample(latent_noise), posterior.kl_to_prior().mean()
        obs, next_obs = self.conditioned(batch.obs, z), self.conditioned(batch.next_obs, z)
        loss, metrics = self.critic_loss(batch._replace(obs=obs, next_obs=next_obs), noise)
        return loss + self.encoder.config.kl_weight * kl, obs.detach(), metrics | {"kl": kl.detach()}


class PEARLLearner(OffPolicyLearner):
    """Each update takes a few tasks. A task's context is drawn apart from its batch, and from newer steps."""

    config: SACConfig
    policy_kind = "adaptive"

    def __init__(self, context: Context[ImitationConfig], signal: Signal, regularizer: BCRegularizer) -> None:
        super().__init__(context, signal, regularizer, "agent")
        self.own = context.config.pearl
        self.encoder = TaskEncoder(without_condition(context.env.spaces), self.own)
        self.pearl = PEARL(context.actor, self.config, self.encoder)
        self.modules = {self.name: self.pearl, **self.modules}
        self.critic_step = context.compile(self._critic_step, "critic", self.calls)
        self.actor_step = context.compile(self.pearl.update_actor, "actor", self.calls)

    def update(self, steps: range) -> Metrics:
        context, config, own = self.context, self.config, self.own
        metrics: Metrics = {}
        self._observe(context.latest(len(steps)))
        lr, each = context.learning_rate(config, steps), max(config.batch_size // own.meta_batch, 1)
        for number in context.updates_due(steps, config.updates_per_step):
            tasks = context.rng.integers(context.replay.tasks, size=own.meta_batch)
            starts = self._positions(tasks, each, config.recency).ravel()
            windows = torch.from_numpy(context.replay.windows(starts, config.n_steps))
            contexts = self.contexts(self._positions(tasks, 1, own.context_recency), context.rng)
            noises = context.actor.noise(context.rng, (2, len(starts)))
            latent_noise = torch.from_numpy(context.rng.standard_normal((len(tasks), own.latent), np.float32))
            metrics |= self.critic_step(windows, contexts, latent_noise, noises[0], lr)
            obs = metrics.pop("obs")
            if number % config.actor_period == 0:
                metrics |= self.actor_step(obs, noises[1], lr)
        return metrics

    def contexts(self, ends: np.ndarray, rng: np.random.Generator) -> Tensor:
        """For [tasks, 1] positions, rows from as long a stretch before each as adapting will explore."""
        context, replay = self.context, self.context.replay
        known = (ends - (replay.added - len(replay))) // replay.n_envs + 1
        span = np.minimum(known, self.own.exploring_episodes * context.env.time_limit)
        ages = rng.integers(span, size=(len(ends), self.own.context_steps))
        return torch.from_numpy(replay[ends - replay.n_envs * ages])

    def _positions(self, tasks: np.ndarray, count: int, recency: float) -> np.ndarray:
        replay = self.context.replay
        drawn = replay.draw((len(tasks), count), self.context.rng, recency)
        return drawn - drawn % replay.tasks + tasks[:, None]

    def _observe(self, newest: Batch) -> None:
        if newest.reward.isnan().any():
            raise TrainingError("The env gave no reward, or NaN, and the task is inferred from its rewards.")
        self.encoder.normalizer.observe(self.encoder.features(newest))
        # Constant columns are not scaled, so z keeps the scale of its prior.
        seen = F.pad(newest.obs[:, : self.encoder.obs_size], (0, self.own.latent))
        self.pearl.actor.normalizer.observe(seen)

    def _critic_step(
        self, windows: Tensor, contexts: Tensor, latent_noise: Tensor, noise: Tensor, lr: Tensor
    ) -> Metrics:
        pearl, (batch, rewards) = self.pearl, self.n_step_batch(windows)
        loss, obs, metrics = pearl.inference_loss(batch, self.context.unpack(contexts), latent_noise, noise)
        pearl.critic_optimizer.minimize(loss, lr)
        polyak_update(pearl.target_critics, pearl.critics, self.config.tau)
        return rewards | metrics | {"obs": obs}


class PosteriorSampling:
    """Each episode draws z from the prior, or from the posterior of its env's latest steps.

    The carry is that z, which is all zeros only until it is drawn.
    """

    def __init__(self, policy: Policy, learner: PEARLLearner) -> None:
        self.policy, self.learner, self.carry_size = policy, learner, learner.own.latent

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert rng
        if len(starting := np.flatnonzero(~carry.any(1))):
            carry = carry.copy()
            carry[starting] = self._draw(starting, rng)
        seen = np.hstack([obs[:, : self.learner.encoder.obs_size], carry])
        return self.policy.act(seen, carry[:, :0], rng)[0], carry

    @torch.no_grad()
    def _draw(self, envs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        learner, context = self.learner, self.learner.context
        noise, replay = rng.standard_normal((len(envs), self.carry_size), np.float32), context.replay
        if replay.added <= context.warmup:
            return noise
        rows = learner.contexts(replay.added - replay.n_envs + envs[:, None], rng)
        posterior = learner.encoder(context.unpack(rows.to(context.backend.device)))
        mean, variance = (each.cpu().numpy() for each in posterior)
        from_prior = rng.random((len(envs), 1)) < learner.own.prior_share
        return np.where(from_prior, noise, mean + np.sqrt(variance) * noise)

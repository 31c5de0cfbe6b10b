"""Proximal policy optimization (Schulman et al., 2017), with generalized advantage estimation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.cloning.prior import BCRegularizer
from irl.config.agents import PPOConfig
from irl.config.schema import Config
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Agent, Collection, Learner, Signal
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.distributions import Distribution
from irl.nets.memory import Memory
from irl.nets.normalizer import Normalizer

ACTOR, CRITIC = 0, 1
LEAST_VARIANCE = 1e-6  # of a standardised return
VARIANCE_FLOOR = 0.1  # as a share of the rollout's mean, so that no sure state outweighs all others


class OnPolicyAgent(Agent):
    def collection(self, config: Config) -> Collection:
        steps = config.agent_settings.rollout_steps
        kept = config.agent_settings.kept_rollouts * config.n_envs * steps
        return Collection(steps, None, warmup=0, replay_size=kept, sized_by=f"{config.agent}.rollout-steps")


class PPOAgent(OnPolicyAgent):
    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        regularizer = BCRegularizer(context)
        return [PPOLearner(context, signal, regularizer), regularizer]


class PPOLearner(Learner):
    """Several epochs over the rollout that has just been collected."""

    name = "agent"

    def __init__(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> None:
        assert signal.reward
        self.context, self.reward, self.regularizer = context, signal.reward, regularizer
        config = context.config.ppo
        kind = RecurrentPPO if context.actor.memory else VariancePPO if config.variance_critic else PPO
        self.ppo = kind(context.actor, config, context.config.gamma)
        self.modules = {self.name: self.ppo}
        self.step = context.compile(self._step, "ppo", context.budget * config.epochs / config.batch_size)

    def update(self, steps: range) -> Metrics:
        context, config, batch = self.context, self.ppo.config, self.context.latest(len(steps))
        with torch.no_grad():
            batch = batch._replace(reward=self.reward(batch))
        rollout = self.ppo.rollout(batch.unflatten(-1, config.n_envs))
        lr = context.learning_rate(config, steps)
        # A last minibatch that falls short wraps around, since a step has fixed shapes.
        entries, size = len(rollout.obs), self.ppo.minibatch_size
        for _ in range(config.epochs):
            order = np.resize(context.rng.permutation(entries), (math.ceil(entries / size), size))
            for minibatch in zip(*(field[torch.from_numpy(order)] for field in rollout), strict=True):
                metrics = self.step(self.regularizer.sample(), lr, *minibatch)
        return {"reward": batch.reward.mean(), **metrics, "lr": lr}

    def _step(self, expert_rows: Tensor, lr: Tensor, *minibatch: Tensor) -> Metrics:
        return self.ppo.update(Rollout(*minibatch), lr, partial(self.regularizer.loss, expert_rows))


class Rollout(NamedTuple):
    """Transitions with the targets that stay fixed while PPO passes over them."""

    obs: Tensor
    action: Tensor
    log_prob: Tensor  # under the policy that acted
    advantage: Tensor  # standardised over the rollout
    value_target: Tensor  # in the critic's standardised units


class PPO(nn.Module):
    critic_outputs = 1

    def __init__(self, actor: Actor, config: PPOConfig, gamma: float) -> None:
        super().__init__()
        self.actor, self.config, self.gamma = actor, config, gamma
        self.critic = actor.new_head(config.critic_hidden, self.critic_outputs)
        self.minibatch_size = config.batch_size  # in entries of a rollout
        # The critic predicts standardised returns, so one learning rate serves any scale of reward.
        self.returns = Normalizer(1)
        self.critic_optimizer = Adam(self.critic, max_grad_norm=config.max_grad_norm)
        self.actor_optimizer = Adam(self.actor, max_grad_norm=config.max_grad_norm)

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(obs)

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.critic(self.actor.normalizer(obs)).squeeze(-1)

    @torch.no_grad()
    def rollout(self, window: Batch) -> Rollout:
        """Targets for a [T, N] window that the current policy collected, flattened to [T * N]."""
        values = self.standardised_value(window.obs), self.standardised_value(window.next_obs)
        rollout = self.targets(window, self.actor(window.obs).log_prob(window.action), *values)
        return Rollout(*(field.flatten(0, 1) for field in rollout))

    def targets(self, window: Batch, log_prob: Tensor, value: Tensor, next_value: Tensor) -> Rollout:
        """The values are the critic's, standardised."""
        value, next_value = self.returns.restore(value), self.returns.restore(next_value)
        advantage = gae(
            self.with_entropy(window, log_prob), value, next_value, self.gamma, self.config.gae_lambda
        )
        self.returns.observe(value + advantage)
        value_target = self.returns(value + advantage)
        return Rollout(window.obs, window.action, log_prob, standardised(advantage), value_target)

    def with_entropy(self, window: Batch, log_prob: Tensor) -> Batch:
        temperature = self.config.temperature
        return window._replace(reward=window.reward - temperature * log_prob) if temperature else window

    def critic_loss(self, rollout: Rollout) -> Tensor:
        return (self.standardised_value(rollout.obs) - rollout.value_target).square().mean()

    def actor_loss(self, rollout: Rollout, penalty: Penalty = no_penalty) -> tuple[Tensor, Metrics]:
        distribution = self.policy(rollout.obs)
        log_ratio = distribution.log_prob(rollout.action) - rollout.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.config.clip_range, 1 + self.config.clip_range)
        surrogate = torch.minimum(ratio * rollout.advantage, clipped * rollout.advantage).mean()
        entropy = distribution.entropy().mean()
        diagnostics = {"entropy": entropy.detach(), "kl": (ratio - 1 - log_ratio).detach().mean()}
        loss = penalty(rollout.obs, distribution) - surrogate - self.config.entropy_weight * entropy
        return loss, diagnostics

    def update(self, rollout: Rollout, lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        """One step of each network on a minibatch."""
        critic_loss = self.critic_loss(rollout)
        self.critic_optimizer.minimize(critic_loss, lr)

        actor_loss, diagnostics = self.actor_loss(rollout, penalty)
        self.actor_optimizer.minimize(actor_loss, lr)
        return {"critic_loss": critic_loss.detach(), "actor_loss": actor_loss.detach(), **diagnostics}


def gae(window: Batch, value: Tensor, next_value: Tensor, gamma: float, lam: float) -> Tensor:
    """Advantages for a [T, N] window. A time limit cuts the sum, but bootstraps from the true successor."""
    advantage = window.reward + gamma * (1 - window.terminated) * next_value - value
    decay = gamma * lam * (1 - window.terminated) * (1 - window.truncated)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += decay[t] * advantage[t + 1]
    return advantage


def standardised(advantage: Tensor) -> Tensor:
    return (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)


class VariancePPO(PPO):
    """A second head predicts the variance of the return, and each advantage is divided by its deviation.

    That variance is a value too, of the squared TD errors at the discount gamma^2 (Sherstan et al., 2018).
    A `value_target` here holds the targets of both heads.
    """

    critic_outputs = 2

    def moments(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the standardised return."""
        mean, spread = self.critic(self.actor.normalizer(obs)).unbind(-1)
        return mean, F.softplus(spread) + LEAST_VARIANCE

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.moments(obs)[0]

    def targets(self, window: Batch, log_prob: Tensor, value: Tensor, next_value: Tensor) -> Rollout:
        variance, next_variance = (
            self.moments(obs)[1] * self.returns.scale.square() for obs in (window.obs, window.next_obs)
        )
        value, next_value = self.returns.restore(value), self.returns.restore(next_value)
        window, lam = self.with_entropy(window, log_prob), self.config.gae_lambda
        advantage = gae(window, value, next_value, self.gamma, lam)
        squared_errors = window._replace(reward=gae(window, value, next_value, self.gamma, lam=0).square())
        variance_target = variance + gae(squared_errors, variance, next_variance, self.gamma**2, lam)
        self.returns.observe(value + advantage)
        both = self.returns(value + advantage), variance_target / self.returns.scale.square()
        scaled = standardised(advantage / (variance + VARIANCE_FLOOR * variance.mean()).sqrt())
        return Rollout(window.obs, window.action, log_prob, scaled, torch.stack(both, dim=-1))

    def critic_loss(self, rollout: Rollout) -> Tensor:
        """The variance's term is a Gaussian's negative log-likelihood, weighted not to drown the mean's.

        The weight is the variance itself (beta-NLL at 1; Seitzer et al., 2022), which moves no minimum.
        """
        (mean, variance), targets = self.moments(rollout.obs), rollout.value_target.unbind(-1)
        likelihood = variance.detach() * (variance.log() + targets[1] / variance) / 2
        return ((mean - targets[0]).square() + likelihood).mean()


class RecurrentPPO(PPO):
    """For an actor with memory. The critic has its own. An entry of its rollouts is a sequence, [steps, ...].

    There, each observation is followed by whether its episode ends, and by both states before it.
    """

    carried: Tensor  # both states as the next rollout begins, [2, n_envs, size]

    def __init__(self, actor: Actor, config: PPOConfig, gamma: float) -> None:
        super().__init__(actor, config, gamma)
        assert actor.memory
        self.critic_memory = actor.new_memory()
        self.memories: tuple[Memory, Memory] = actor.memory, self.critic_memory
        self.critic_optimizer = Adam(self.critic, self.critic_memory, max_grad_norm=config.max_grad_norm)
        self.minibatch_size = max(config.batch_size // config.sequence_steps, 1)
        self.register_buffer("carried", torch.zeros(2, config.n_envs, actor.config.memory))

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(self._states(ACTOR, obs))

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.critic(self._states(CRITIC, obs)).squeeze(-1)

    @torch.no_grad()
    def rollout(self, window: Batch) -> Rollout:
        """The weights have not changed since the actor collected, so its states can be found again."""
        seen, ended = self.actor.normalizer(window.obs), torch.maximum(window.terminated, window.truncated)
        after = torch.stack(
            [
                memory.unroll(seen, ended, state)
                for memory, state in zip(self.memories, self.carried, strict=True)
            ]
        )
        passed_on = after * (1 - ended).unsqueeze(-1)
        before = torch.cat([self.carried[:, None], passed_on[:, :-1]], dim=1)
        self.carried.copy_(passed_on[:, -1])

        beyond = self.critic_memory(self.actor.normalizer(window.next_obs), after[CRITIC])
        values = (self.critic(state).squeeze(-1) for state in (after[CRITIC], beyond))
        rollout = self.targets(window, self.actor(after[ACTOR]).log_prob(window.action), *values)
        rollout = rollout._replace(obs=torch.cat([window.obs, ended.unsqueeze(-1), *before], dim=-1))

        # A last sequence that would fall short begins earlier.
        total, length = len(ended), min(self.config.sequence_steps, len(ended))
        steps = torch.arange(0, total, length).clamp(max=total - length)[:, None] + torch.arange(length)
        return Rollout(*(field[steps].transpose(1, 2).flatten(0, 1) for field in rollout))

    def _states(self, whose: int, sequences: Tensor) -> Tensor:
        size = self.actor.config.memory
        obs, ended, *before = sequences.transpose(0, 1).split([self.actor.obs_size, 1, size, size], dim=-1)
        states = self.memories[whose].unroll(self.actor.normalizer(obs), ended.squeeze(-1), before[whose][0])
        return states.transpose(0, 1)

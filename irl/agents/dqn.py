"""DQN (Mnih et al., 2015), with double and soft Q-learning as settings."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from irl.agents.off_policy import OffPolicyAgent, OffPolicyLearner, td_loss
from irl.cloning.prior import BCRegularizer
from irl.compile.burst import Burst
from irl.config.agents import DQNConfig
from irl.context import Context
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.distributions import Categorical
from irl.replay.n_steps import NStepBatch


class DQNAgent(OffPolicyAgent):
    def learner(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> Learner:
        return QLearner(context, signal, regularizer)


class QLearner(OffPolicyLearner):
    def __init__(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> None:
        super().__init__(context, signal, regularizer, "agent")
        self.dqn = DQN(context.actor, context.config.dqn)
        self.modules = {self.name: self.dqn, **self.modules}
        self.step = context.compile(self._step, "dqn", self.calls)

    def update(self, steps: range) -> Metrics:
        if not (due := self.context.updates_due(steps, self.config.updates_per_step)):
            return {}
        lr = self.context.learning_rate(self.config, steps)
        metrics = {"lr": lr}
        with Burst(self.context.run_burst) as burst:
            for number, sample in zip(due, self.sampler.draw(len(due)), strict=True):
                metrics |= self.sampler.feed(burst, self.step, sample, self.regularizer.sample(), lr)
                if (period := self.dqn.config.target_period) and (number + 1) % period == 0:
                    burst.catch_up()
                    self.dqn.update_targets(1)
        return metrics

    def _step(
        self, windows: Tensor, expert_rows: Tensor, lr: Tensor, weights: Tensor | None = None
    ) -> Metrics:
        batch, metrics = self.n_step_batch(windows)
        return metrics | self.dqn.update(batch, lr, weights, partial(self.regularizer.loss, expert_rows))


class DQN(nn.Module):
    """Q is a state's value plus an advantage, as in dueling networks.

    The actor's logits are that advantage, so it is cloned and saved like any other policy.
    """

    def __init__(self, actor: Actor, config: DQNConfig) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        self.value = actor.new_ensemble(1, [*config.critic_hidden, 1], normed=config.critic_norm)
        self.target_value = copy.deepcopy(self.value).requires_grad_(False)
        self.target_actor = actor.target_network()
        self.optimizer = Adam(self.actor, self.value)

    def q_values(self, value: nn.Module, obs: Tensor, policy: Categorical) -> Tensor:
        """[B, actions]. The value is their maximum, or at a temperature their soft maximum."""
        logits, temperature = policy.log_probs, self.config.temperature
        advantage = temperature * logits if temperature else logits - logits.amax(-1, keepdim=True)
        return value(self.actor.normalizer(obs)).squeeze(0) + advantage

    @torch.no_grad()
    def next_value(self, obs: Tensor) -> Tensor:
        target = self.target_actor(obs)
        q = self.q_values(self.target_value, obs, target)
        chooser = self.actor(obs) if self.config.double else target
        if not self.config.temperature:
            return (chooser.mode() * q).sum(-1)
        return (chooser.log_probs.exp() * q).sum(-1) + self.config.temperature * chooser.entropy()

    def loss(
        self, batch: NStepBatch, weights: Tensor | None = None, penalty: Penalty = no_penalty
    ) -> tuple[Tensor, Metrics]:
        policy = self.actor(batch.obs)
        q = (self.q_values(self.value, batch.obs, policy) * batch.action).sum(-1)
        loss, metrics = td_loss(q[None], self.next_value(batch.next_obs), batch, weights)
        return loss + penalty(batch.obs, policy), metrics

    def update(
        self, batch: NStepBatch, lr: Tensor, weights: Tensor | None = None, penalty: Penalty = no_penalty
    ) -> Metrics:
        loss, metrics = self.loss(batch, weights, penalty)
        self.optimizer.minimize(loss, lr)
        self.update_targets(self.config.tau)
        return metrics

    def update_targets(self, tau: float) -> None:
        polyak_update(self.target_value, self.value, tau)
        polyak_update(self.target_actor, self.actor, tau)

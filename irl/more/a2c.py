"""The plain policy gradients, which take one step on each of PPO's rollouts.

REINFORCE (Williams, 1992) measures returns against a constant, and advantage actor-critic (A2C; Mnih et al.,
2016) against a critic.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from irl.agents.ppo import OnPolicyAgent, gae, standardised
from irl.cloning.prior import BCRegularizer
from irl.config.more import A2CConfig, PGConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Signal
from irl.nets.actor import Actor, Penalty, no_penalty
from irl.nets.normalizer import Normalizer


class PGAgent(OnPolicyAgent):
    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        regularizer, config = BCRegularizer(context), context.config.agent_settings
        kind = A2C if isinstance(config, A2CConfig) else PG
        agent = kind(context.actor, config, context.config.gamma)
        return [PGLearner(agent, context, signal, regularizer), regularizer]


class PGLearner(Learner):
    name = "agent"

    def __init__(
        self, agent: "PG", context: Context[Any], signal: Signal, regularizer: BCRegularizer
    ) -> None:
        assert signal.reward
        self.agent, self.context, self.reward, self.regularizer = agent, context, signal.reward, regularizer
        self.modules = {self.name: agent}
        rollouts = context.budget / (agent.config.n_envs * agent.config.rollout_steps)
        self.step = context.compile(self._step, "pg", rollouts)

    def update(self, steps: range) -> Metrics:
        batch, config = self.context.latest(len(steps)), self.agent.config
        with torch.no_grad():
            batch = batch._replace(reward=self.reward(batch))
            targets = (each.flatten() for each in self.agent.targets(batch.unflatten(-1, config.n_envs)))
        lr = self.context.learning_rate(config, steps)
        metrics = self.step(self.regularizer.sample(), lr, batch.obs, batch.action, *targets)
        return {"reward": batch.reward.mean(), **metrics, "lr": lr}

    def _step(self, expert_rows: Tensor, lr: Tensor, *rollout: Tensor) -> Metrics:
        return self.agent.update(rollout, lr, partial(self.regularizer.loss, expert_rows))


class PG(nn.Module):
    def __init__(self, actor: Actor, config: PGConfig, gamma: float) -> None:
        super().__init__()
        self.actor, self.config, self.gamma = actor, config, gamma
        self.actor_optimizer = Adam(actor, max_grad_norm=config.max_grad_norm)

    def targets(self, window: Batch) -> tuple[Tensor, ...]:
        """The advantages of a [T, N] window.

        The baseline is the constant that solves the Bellman equation on average. It also stands for the rest
        of a return that the window or a time limit cuts short.
        """
        baseline = window.reward.mean() / (1 - self.gamma * (1 - window.terminated.mean()))
        return (standardised(gae(window, baseline, baseline, self.gamma, lam=1)),)

    def actor_loss(
        self, obs: Tensor, action: Tensor, advantage: Tensor, penalty: Penalty = no_penalty
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the policy's entropy."""
        policy = self.actor(obs)
        entropy = policy.entropy().mean()
        objective = (policy.log_prob(action) * advantage).mean() + self.config.entropy_weight * entropy
        return penalty(obs, policy) - objective, entropy.detach()

    def update(self, rollout: Sequence[Tensor], lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        """`rollout` holds the observations, the actions and their `targets`."""
        obs, action, advantage, *_ = rollout
        loss, entropy = self.actor_loss(obs, action, advantage, penalty)
        self.actor_optimizer.minimize(loss, lr)
        return {"actor_loss": loss.detach(), "entropy": entropy}


class A2C(PG):
    config: A2CConfig

    def __init__(self, actor: Actor, config: A2CConfig, gamma: float) -> None:
        super().__init__(actor, config, gamma)
        self.critic = actor.new_head(config.critic_hidden, 1)
        self.returns = Normalizer(1)  # the critic predicts standardised returns, as PPO's does
        self.critic_optimizer = Adam(self.critic, max_grad_norm=config.max_grad_norm)

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.critic(self.actor.normalizer(obs)).squeeze(-1)

    def targets(self, window: Batch) -> tuple[Tensor, ...]:
        """The advantages, and the critic's targets."""
        value, next_value = (
            self.returns.restore(self.standardised_value(obs)) for obs in (window.obs, window.next_obs)
        )
        advantage = gae(window, value, next_value, self.gamma, self.config.gae_lambda)
        self.returns.observe(value + advantage)
        # By the returns' deviation and not their own, which would blow up mere noise once the task is solved.
        return advantage / self.returns.scale, self.returns(value + advantage)

    def critic_loss(self, obs: Tensor, value_target: Tensor) -> Tensor:
        return (self.standardised_value(obs) - value_target).square().mean()

    def update(self, rollout: Sequence[Tensor], lr: Tensor, penalty: Penalty = no_penalty) -> Metrics:
        obs, *_, value_target = rollout
        loss = self.critic_loss(obs, value_target)
        self.critic_optimizer.minimize(loss, self.config.critic_lr_ratio * lr)
        return {"critic_loss": loss.detach(), **super().update(rollout, lr, penalty)}

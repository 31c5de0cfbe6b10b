"""A user's own method, agent and discriminator functions."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import nn

from irl.extend import Adam, Agent, BCRegularizer, Collection, Learner, Method, Signal


def hinge(expert_logits, policy_logits):
    return (1 - expert_logits).relu().mean() + (1 + policy_logits).relu().mean()


def squashed(logits):
    return 3 + logits.tanh()


def with_dropout(size):
    return nn.Sequential(nn.Linear(size, 6), nn.Dropout(0.2), nn.Tanh(), nn.Linear(6, 1))


FUNCTIONS = {"loss": hinge, "reward": squashed, "network": with_dropout}


class Density(Method):
    """Rewards what an autoencoder of the demos reconstructs well."""

    width: Annotated[int, Meta(ge=1)] = 4

    preset = {"gamma": 0.9}  # noqa: RUF012, as users write it

    def build(self, context):
        learner = Autoencoding(context, self.width)
        return Signal(lambda batch: -learner.error(batch.obs), [learner])


class Autoencoding(Learner):
    name = "density"

    def __init__(self, context, width):
        self.context, size = context, context.actor.obs_size
        self.net = nn.Sequential(nn.Linear(size, width), nn.Tanh(), nn.Linear(width, size))
        self.optimizer = Adam(self.net)
        self.step = context.compile(self.fit, "density")

    def error(self, obs):
        return (self.net(obs) - obs).square().mean(-1)

    def fit(self, rows, lr):
        loss = self.error(self.context.unpack(rows).obs).mean()
        self.optimizer.minimize(loss, lr)
        return {"loss": loss.detach()}

    def update(self, steps):
        return self.step(self.context.sample_demos(8), torch.tensor(0.01))


class Weighted(Agent):
    """Reward-weighted regression on single steps."""

    n_envs: int = 2

    def collection(self, config):
        return Collection(burst_steps=2, warmup=10)

    def learners(self, context, signal):
        regularizer = BCRegularizer(context)
        return [Regression(context, signal.reward, regularizer), regularizer]


class Regression(Learner):
    name = "agent"

    def __init__(self, context, reward, regularizer):
        self.context, self.reward, self.regularizer = context, reward, regularizer
        self.optimizer, self.step = Adam(context.actor), context.compile(self.fit)

    def fit(self, rows, expert_rows):
        batch = self.context.unpack(rows)
        weights, policy = self.reward(batch).detach().softmax(0), self.context.actor(batch.obs)
        loss = self.regularizer.loss(expert_rows, batch.obs, policy) - weights @ policy.log_prob(batch.action)
        self.optimizer.minimize(loss, torch.tensor(1e-3))
        return {"loss": loss.detach()}

    def update(self, steps):
        if self.context.updates_due(steps, per_step=1):
            return self.step(self.context.sample_replay(8), self.regularizer.sample())

"""When each learner is due, and what it is fed. Sampling stays here, outside the compiled steps.

An update is called after every round with the env steps that the round covered. It keeps no state.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from irl.agents.cloning import Cloning
from irl.agents.ppo import PPO
from irl.agents.sac import SAC
from irl.config.schema import CloningConfig, DiscriminatorConfig, PPOConfig, SACConfig
from irl.core.batch import Batch
from irl.core.compiler import Backend
from irl.core.optim import scheduled
from irl.core.protocols import Metrics, Reward
from irl.nets.actor import Actor
from irl.nets.distributions import SquashedGaussian
from irl.replay.buffer import Replay
from irl.rewards.discriminator import Discriminator
from irl.training import steps

Update = Callable[[range], Metrics]

# The actor's normaliser takes in new observations about this often, in env steps.
NORMALIZER_PERIOD = 1000


@dataclass(frozen=True)
class Supplies:
    """What the updates of a run draw on."""

    replay: Replay
    demos: Replay | None
    rng: np.random.Generator
    backend: Backend
    budget: int  # env steps in the whole run
    warmup: int  # env steps before the first update

    def updates_due(self, covered: range, per_step: float) -> int:
        before, after = (int(per_step * max(0, step - self.warmup)) for step in (covered.start, covered.stop))
        return after - before

    def demo_rows(self, count: int) -> Tensor:
        return self.demos.sample(count, self.rng) if self.demos and count else torch.empty(0)


def passes_multiple(covered: range, period: int | None) -> bool:
    """Whether a round reached a new multiple of the period; never, for None."""
    return period is not None and covered.stop // period > covered.start // period


def off_policy(agent: SAC, reward: Reward, cloning: CloningConfig, supplies: Supplies) -> Update:
    """Uniform samples of the whole replay."""
    config, rng = agent.config, supplies.rng
    module = steps.OffPolicyStep(agent, reward, cloning.weight)
    step = supplies.backend.prepare(module, "sac", config.updates_per_step * supplies.budget)
    noise_shape = (2, config.batch_size, agent.actor.spaces.action_size)

    def update_once(lr: Tensor) -> Metrics:
        rows, noise = supplies.replay.sample(config.batch_size, rng), SquashedGaussian.noise(rng, noise_shape)
        return step(rows, noise, _cloning_rows(cloning, supplies), lr)

    return _at_ratio(update_once, config, supplies)


def on_policy(agent: PPO, reward: Reward, cloning: CloningConfig, supplies: Supplies) -> Update:
    """Several passes over the round that has just been collected."""
    config, actor = agent.config, agent.actor
    module = steps.OnPolicyStep(agent, cloning.weight)
    step = supplies.backend.prepare(module, "ppo", supplies.budget * config.epochs / config.batch_size)

    def update(covered: range) -> Metrics:
        rows = supplies.replay.latest(len(covered)).to(actor.device)
        batch = steps.rewarded(Batch.unpack(rows, actor.spaces.obs_size), reward)
        rollout = agent.rollout(Batch(*(field.unflatten(0, (-1, config.n_envs)) for field in batch)))
        lr = _rate(config, covered, supplies)
        # A last minibatch that falls short wraps around, since a step has fixed shapes.
        shape = (math.ceil(len(rows) / config.batch_size), config.batch_size)
        for _ in range(config.epochs):
            for picks in torch.from_numpy(np.resize(supplies.rng.permutation(len(rows)), shape)):
                metrics = step(_cloning_rows(cloning, supplies), lr, *(field[picks] for field in rollout))
        return {"reward": batch.reward.mean(), **metrics, "lr": lr}

    return update


def adversarial(discriminator: Discriminator, actor: Actor, supplies: Supplies) -> Update:
    """Equal samples of the demos and the replay."""
    config, rng = discriminator.config, supplies.rng
    module = steps.DiscriminatorStep(discriminator, actor)
    step = supplies.backend.prepare(module, "discriminator", config.updates_per_step * supplies.budget)

    def update_once(lr: Tensor) -> Metrics:
        size = config.batch_size
        mix = torch.from_numpy(rng.random(size, dtype=np.float32))
        return step(supplies.demo_rows(size), supplies.replay.sample(size, rng), mix, lr)

    return _at_ratio(update_once, config, supplies)


def warm_start(learner: Cloning, config: CloningConfig, supplies: Supplies) -> Update:
    """All of cloning's updates at once."""
    step = supplies.backend.prepare(steps.CloningStep(learner), "cloning", config.steps)
    lr = torch.tensor(config.lr)

    def update(covered: range) -> Metrics:
        for _ in range(config.steps):
            metrics = step(supplies.demo_rows(config.batch_size), lr)
        return metrics

    return update


def running_statistics(actor: Actor, round_steps: int, supplies: Supplies) -> Update:
    """Fits the actor's normaliser to its own experience, where there are no demos to fit it to."""
    period = math.ceil(NORMALIZER_PERIOD / round_steps) * round_steps

    def update(covered: range) -> Metrics:
        if passes_multiple(covered, period):
            actor.normalizer.observe(Batch.unpack(supplies.replay.latest(period), actor.spaces.obs_size).obs)
        return {}

    return update


def _at_ratio(
    update_once: Callable[[Tensor], Metrics], config: SACConfig | DiscriminatorConfig, supplies: Supplies
) -> Update:
    def update(covered: range) -> Metrics:
        metrics, lr = {}, _rate(config, covered, supplies)
        for _ in range(supplies.updates_due(covered, config.updates_per_step)):
            metrics = update_once(lr) | {"lr": lr}
        return metrics

    return update


def _rate(config: SACConfig | PPOConfig | DiscriminatorConfig, covered: range, supplies: Supplies) -> Tensor:
    return torch.tensor(scheduled(config.lr, config.lr_schedule, covered.start, supplies.budget))


def _cloning_rows(cloning: CloningConfig, supplies: Supplies) -> Tensor:
    return supplies.demo_rows(cloning.batch_size if cloning.weight else 0)

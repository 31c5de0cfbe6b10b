"""When each learner is due, and what it is fed. Sampling stays here, outside the compiled steps.

An update is called after every round with the env steps that the round covered. It keeps no state.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from irl.agents.cloning import Cloning, Guidance
from irl.agents.ppo import PPO
from irl.agents.sac import SAC
from irl.config.schema import CloningConfig, DiscriminatorConfig, FIRLConfig, PPOConfig, SACConfig
from irl.core.batch import Batch
from irl.core.compiler import Backend
from irl.core.optim import scheduled
from irl.core.protocols import Metrics, Reward
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from irl.rewards.discriminator import Discriminator
from irl.rewards.firl import FIRL
from irl.rewards.maxent import ExactMaxEnt
from irl.training import steps

Update = Callable[[range], Metrics]

# The actor's normaliser takes in new observations about this often, in env steps.
NORMALIZER_PERIOD = 1000


@dataclass(frozen=True)
class Supplies:
    """What the updates of a run draw on."""

    replay: Replay
    demos: Replay | None
    obs_size: int
    rng: np.random.Generator
    backend: Backend
    budget: int  # env steps in the whole run
    warmup: int  # env steps before the first update

    def updates_due(self, covered: range, per_step: float) -> range:
        """The numbers of the updates that a round has earned."""
        before, after = (int(per_step * max(0, step - self.warmup)) for step in (covered.start, covered.stop))
        return range(before, after)

    def latest(self, count: int) -> Batch:
        return Batch.unpack(self.replay.latest(count).to(self.backend.device), self.obs_size)

    def demo_rows(self, count: int) -> Tensor:
        return self.demos.sample(count, self.rng) if self.demos and count else torch.empty(0)


def passes_multiple(covered: range, period: int | None) -> bool:
    """Whether a round reached a new multiple of the period; never, for None."""
    return period is not None and covered.stop // period > covered.start // period


def in_bursts(update: Update, period: int) -> Update:
    """Save an update up for `period` env steps, so that envs and networks each stay in the cache longer."""
    return lambda covered: {} if covered.stop % period else update(range(covered.stop - period, covered.stop))


def off_policy(agent: SAC, reward: Reward, guidance: Guidance, supplies: Supplies) -> Update:
    """Samples of the whole replay. A burst's are drawn together, which costs little more than one."""
    config, rng, backend = agent.config, supplies.rng, supplies.backend
    planned = config.updates_per_step * supplies.budget
    critic_step = backend.prepare(steps.CriticStep(agent, reward), "critic", planned)
    actor_step = backend.prepare(steps.ActorStep(agent, guidance), "actor", planned)

    def update(covered: range) -> Metrics:
        due = supplies.updates_due(covered, config.updates_per_step)
        if not due:
            return {}
        shape = len(due), config.batch_size
        batches = supplies.replay.sample_windows(shape, rng, config.recency, config.n_steps, config.n_envs)
        noises = agent.actor.noise(rng, (2, *shape))
        lr = _rate(config, covered, supplies)
        metrics = {"lr": lr}
        for number, windows, critic_noise, actor_noise in zip(due, batches, *noises, strict=True):
            metrics |= critic_step(windows, critic_noise, lr)
            if number % config.actor_period == 0:
                metrics |= actor_step(windows[0], actor_noise, _cloning_rows(guidance, supplies), lr)
        return metrics

    return update


def on_policy(agent: PPO, reward: Reward, guidance: Guidance, supplies: Supplies) -> Update:
    """Several passes over the round that has just been collected."""
    config = agent.config
    module = steps.OnPolicyStep(agent, guidance)
    step = supplies.backend.prepare(module, "ppo", supplies.budget * config.epochs / config.batch_size)

    def update(covered: range) -> Metrics:
        batch = steps.rewarded(supplies.latest(len(covered)), reward)
        rollout = agent.rollout(batch.unflatten(-1, config.n_envs))
        lr = _rate(config, covered, supplies)
        # A last minibatch that falls short wraps around, since a step has fixed shapes.
        shape = (math.ceil(len(covered) / config.batch_size), config.batch_size)
        for _ in range(config.epochs):
            order = torch.from_numpy(np.resize(supplies.rng.permutation(len(covered)), shape))
            for minibatch in zip(*(field[order] for field in rollout), strict=True):
                metrics = step(_cloning_rows(guidance, supplies), lr, *minibatch)
        return {"reward": batch.reward.mean(), **metrics, "lr": lr}

    return update


def adversarial(discriminator: Discriminator, actor: Actor | None, supplies: Supplies) -> Update:
    """Equal samples of the demos and the replay, and for three ways, of a box around the demos."""
    config, rng, size = discriminator.config, supplies.rng, discriminator.config.batch_size
    module = steps.DiscriminatorStep(discriminator, actor)
    step = supplies.backend.prepare(module, "discriminator", config.updates_per_step * supplies.budget)

    def box() -> Tensor:
        sample = rng.uniform(-config.uniform_range, config.uniform_range, (size, discriminator.net.g_size))
        return torch.from_numpy(sample).float()

    def update(covered: range) -> Metrics:
        metrics, lr = {}, _rate(config, covered, supplies)
        for _ in supplies.updates_due(covered, config.updates_per_step):
            mix = torch.from_numpy(rng.random(size, dtype=np.float32))
            sides = supplies.demo_rows(size), supplies.replay.sample(size, rng, config.memory)
            metrics = step(*sides, mix, lr, *([box()] if config.three_way else [])) | {"lr": lr}
        return metrics

    return update


def marginal_matching(learner: FIRL, n_envs: int, supplies: Supplies) -> Update:
    """Equally many trajectories of the demos and of the newest replay."""
    config, rng, demos, replay = learner.config, supplies.rng, supplies.demos, supplies.replay
    step = supplies.backend.prepare(
        steps.FIRLStep(learner), "firl", config.updates_per_step * supplies.budget
    )
    assert demos

    def update(covered: range) -> Metrics:
        due, lr = supplies.updates_due(covered, config.updates_per_step), _rate(config, covered, supplies)
        shape = len(due), config.trajectories
        shown = demos.sample_windows(shape, rng, 1, config.horizon, 1)
        played = replay.sample_windows(shape, rng, 1, config.horizon, n_envs, config.memory)
        metrics = {}
        for sides in zip(shown, played, strict=True):
            mix = torch.from_numpy(rng.random(config.horizon * config.trajectories, dtype=np.float32))
            metrics = step(*sides, mix, lr)
        return metrics

    return update


def exact_maxent(learner: ExactMaxEnt, lr: float) -> Update:
    """All of its updates at once. Each solves the MDP, which reads values and so cannot be compiled."""

    def update(covered: range) -> Metrics:
        iterations = learner.config.iterations
        for number in range(iterations):
            metrics = learner.update(torch.tensor(scheduled(lr, "linear", number, iterations)))
        return metrics

    return update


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
            actor.normalizer.observe(supplies.latest(period).obs)
        return {}

    return update


def _rate(
    config: SACConfig | PPOConfig | DiscriminatorConfig | FIRLConfig, covered: range, supplies: Supplies
) -> Tensor:
    return torch.tensor(scheduled(config.lr, config.lr_schedule, covered.start, supplies.budget))


def _cloning_rows(guidance: Guidance, supplies: Supplies) -> Tensor:
    return supplies.demo_rows(guidance.config.batch_size if guidance.config.weight else 0)

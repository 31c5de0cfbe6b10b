"""What each learner is fed. Sampling stays here, outside the compiled steps."""

import math

import numpy as np
import torch
from torch import Tensor

from irl.agents.cloning import Cloning, Guidance
from irl.agents.dqn import DQN
from irl.agents.model_fitting import ModelFitting
from irl.agents.ppo import PPO
from irl.agents.sac import SAC
from irl.agents.td3 import TD3
from irl.config.methods import CloningConfig
from irl.core.batch import REWARD, Batch
from irl.core.optim import scheduled
from irl.core.protocols import Metrics, Paying, Reward
from irl.errors import TrainingError
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from irl.replay.sampler import Sampler
from irl.rewards.discriminator import Discriminator
from irl.rewards.firl import FIRL
from irl.rewards.maxent import ExactMaxEnt
from irl.training import steps
from irl.training.supplies import Supplies, Update, passes_multiple

# The actor's normaliser takes in new observations about this often, in steps.
NORMALIZER_PERIOD = 1000


def actor_critic(
    agent: SAC | TD3, reward: Reward, guidance: Guidance, sampler: Sampler, supplies: Supplies
) -> Update:
    """Samples of the whole replay. The actor learns from every `actor_period`-th."""
    config, planned = agent.config, agent.config.updates_per_step * supplies.budget
    critic_step = supplies.backend.prepare(steps.CriticStep(agent, reward), "critic", planned)
    actor_step = supplies.backend.prepare(steps.ActorStep(agent, guidance), "actor", planned)

    def update(covered: range) -> Metrics:
        if not (due := supplies.updates_due(covered, config.updates_per_step)):
            return {}
        samples = sampler.draw(len(due))
        noises = agent.actor.noise(supplies.rng, (2, len(due), config.batch_size))
        metrics = {"lr": (lr := supplies.rate(config, covered))}
        for number, sample, critic_noise, actor_noise in zip(due, samples, *noises, strict=True):
            metrics |= sampler.feed(sample, critic_step, critic_noise, lr)
            if number % config.actor_period == 0:
                metrics |= actor_step(sample.windows[0], actor_noise, _cloning_rows(guidance, supplies), lr)
        return metrics

    return update


def q_learning(
    agent: DQN, reward: Reward, guidance: Guidance, sampler: Sampler, supplies: Supplies
) -> Update:
    config, module = agent.config, steps.QLearningStep(agent, reward, guidance)
    step = supplies.backend.prepare(module, "dqn", config.updates_per_step * supplies.budget)

    def update(covered: range) -> Metrics:
        if not (due := supplies.updates_due(covered, config.updates_per_step)):
            return {}
        metrics = {"lr": (lr := supplies.rate(config, covered))}
        for sample in sampler.draw(len(due)):
            metrics |= sampler.feed(sample, step, _cloning_rows(guidance, supplies), lr)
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
        lr = supplies.rate(config, covered)
        # A last minibatch that falls short wraps around, since a step has fixed shapes.
        entries = len(rollout.obs)
        shape = math.ceil(entries / agent.minibatch_size), agent.minibatch_size
        for _ in range(config.epochs):
            order = torch.from_numpy(np.resize(supplies.rng.permutation(entries), shape))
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
        metrics, lr = {}, supplies.rate(config, covered)
        for _ in supplies.updates_due(covered, config.updates_per_step):
            mix = torch.from_numpy(rng.random(size, dtype=np.float32))
            sides = supplies.demo_rows(size), supplies.own_rows(size, config.memory)
            metrics = step(*sides, mix, lr, *([box()] if config.three_way else [])) | {"lr": lr}
        return metrics

    return update


def marginal_matching(learner: FIRL, supplies: Supplies) -> Update:
    """Equally many trajectories of the demos and of the newest replay."""
    config, rng, demos, replay = learner.config, supplies.rng, supplies.demos, supplies.replay
    step = supplies.backend.prepare(
        steps.FIRLStep(learner), "firl", config.updates_per_step * supplies.budget
    )
    assert demos

    def update(covered: range) -> Metrics:
        due, lr = supplies.updates_due(covered, config.updates_per_step), supplies.rate(config, covered)
        shape = len(due), config.trajectories
        shown = demos.windows(demos.draw(shape, rng), config.horizon)
        played = replay.windows(replay.draw(shape, rng, last=config.memory), config.horizon)
        metrics = {}
        for sides in zip(shown, played, strict=True):
            mix = torch.from_numpy(rng.random(config.horizon * config.trajectories, dtype=np.float32))
            metrics = step(*map(torch.from_numpy, sides), mix, lr)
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


def dynamics(fitting: ModelFitting, warmup: int, fits_reward: bool, supplies: Supplies) -> Update:
    """Retrains as the warm-up ends, and regularly after. Each member has its own resample of replay."""
    model, config, replay, rng = fitting.model, fitting.model.config, supplies.replay, supplies.rng
    planned = config.updates * supplies.budget / config.every
    step = supplies.backend.prepare(steps.ModelStep(fitting), "model", planned)

    def rows_at(positions: np.ndarray) -> Tensor:
        rows = replay[positions]
        if not fits_reward:  # the env's reward must not leak into a run that has another
            rows[..., REWARD] = 0
        return torch.from_numpy(rows)

    def update(covered: range) -> Metrics:
        since = range(covered.start - warmup, covered.stop - warmup)
        if since.stop < 0 or not passes_multiple(since, config.every):
            return {}
        unseen = replay.newest(replay.added - int(model.causes.count))
        model.observe(Batch.unpack(rows_at(unseen).to(supplies.backend.device), model.spaces))
        if config.from_scratch:
            fitting.restart(rng)
        resamples = replay.draw((config.members, len(replay)), rng)
        for number in range(config.updates):
            picks = rng.integers(len(replay), size=(config.members, config.batch_size))
            lr = torch.tensor(scheduled(config.lr, "linear", number, config.updates))
            metrics = step(rows_at(np.take_along_axis(resamples, picks, axis=1)), lr)
        return metrics

    return update


def repaying(pay: Paying, replay: Replay) -> Update:
    """A function's reward replaces the env's in the newest rows, before anything learns from them."""

    def update(covered: range) -> Metrics:
        newest = replay.newest(len(covered))
        pay(rows := replay[newest])
        if not np.isfinite(rows[:, REWARD]).all():
            raise TrainingError("The reward function gave a value that is not finite for a real transition.")
        replay[newest] = rows
        return {"reward": torch.tensor(rows[:, REWARD].mean())}

    return update


def requiring_rewards(replay: Replay) -> Update:
    def update(covered: range) -> Metrics:
        if np.isnan(replay[replay.newest(len(covered))][:, REWARD]).any():
            raise TrainingError("The env gave no reward, or NaN, and this run has no other. Pass --reward.")
        return {}

    return update


def running_statistics(actor: Actor, round_steps: int, supplies: Supplies) -> Update:
    """Fits the actor's normaliser to its own experience, where there are no demos to fit it to."""
    period = math.ceil(NORMALIZER_PERIOD / round_steps) * round_steps

    def update(covered: range) -> Metrics:
        if passes_multiple(covered, period):
            actor.normalizer.observe(supplies.latest(period).obs)
        return {}

    return update


def _cloning_rows(guidance: Guidance, supplies: Supplies) -> Tensor:
    return supplies.demo_rows(guidance.config.batch_size if guidance.config.weight else 0)

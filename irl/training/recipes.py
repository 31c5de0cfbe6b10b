"""Puts a run together. The source of reward and the agent are chosen independently."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from irl.agents.averaging import Averaging
from irl.agents.cloning import Cloning, Guidance
from irl.agents.ppo import PPO
from irl.agents.sac import SAC
from irl.config.schema import CloningConfig, Config, ImitationConfig
from irl.core.batch import Batch
from irl.core.compiler import Backend
from irl.core.protocols import Reward
from irl.core.seeding import draw_seed, stream
from irl.demos.expert import ExpertData
from irl.envs.collector import Collector
from irl.envs.factory import EnvFactory
from irl.envs.stepping import FlatEnv
from irl.errors import InputError
from irl.nets.acting import Acting
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from irl.rewards.discriminator import Discriminator
from irl.rewards.matching import MeanMatching
from irl.rewards.network import RewardNet
from irl.training import updates
from irl.training.loop import Training
from irl.training.steps import env_reward

log = logging.getLogger(__name__)

NO_CLONING = CloningConfig(steps=0, weight=0)


@dataclass(frozen=True)
class AgentRecipe:
    """What the loop must know of an agent."""

    build: Callable[[Actor], nn.Module]
    feed: Callable[..., updates.Update]
    n_envs: int
    round_steps: int
    replay_size: int
    warmup: int = 0
    calm_share: float = 0.0
    burst_steps: int | None = None  # between updates, where they do not follow every round


def agent_recipe(config: Config) -> AgentRecipe:
    sac, ppo, gamma = config.sac, config.ppo, config.gamma
    if config.agent == "ppo":
        rollout = ppo.n_envs * ppo.rollout_steps
        return AgentRecipe(
            lambda actor: PPO(actor, ppo, gamma), updates.on_policy, ppo.n_envs, rollout, rollout
        )
    return AgentRecipe(
        lambda actor: SAC(actor, sac, gamma),
        updates.off_policy,
        n_envs=sac.n_envs,
        round_steps=sac.n_envs,
        replay_size=sac.replay_size,
        warmup=sac.warmup_steps,
        calm_share=sac.calm_share,
        burst_steps=sac.n_envs * sac.burst_steps,
    )


def budget(config: Config) -> int:
    """The env steps that a run takes: the envs move together, and never exceed `steps`."""
    return config.steps - config.steps % agent_recipe(config).n_envs


def reinforcement(config: Config, env: EnvFactory, reward: Reward = env_reward) -> Training:
    """Learning from a given reward: the env's, or a frozen one."""
    with _seeded_weights(config.seed):
        training = _without_learners(config, env, demos=None)
        _add_agent(training, config, reward, NO_CLONING)
    # After the agent, so that PPO's targets use the statistics that its policy acted with.
    update_steps = agent_recipe(config).burst_steps or training.round_steps
    training.updates["normalizer"] = updates.running_statistics(
        training.actor, update_steps, training.supplies
    )
    _add_averaging(training, config)
    return _ready(training, config)


def imitation(config: ImitationConfig, env: EnvFactory, expert: ExpertData) -> Training:
    """Cloning first, then a discriminator and an agent in turn."""
    expert_obs = Batch.unpack(expert.rows, env.spaces.obs_size).obs
    with _seeded_weights(config.seed):
        training = _without_learners(config, env, Replay.holding(expert.rows))
        actor, supplies = training.actor, training.supplies
        actor.normalizer.observe(expert_obs)
        if config.cloning.steps:
            training.learners["cloning"] = cloning = Cloning(actor)
            training.warm_starts["cloning"] = updates.warm_start(cloning, config.cloning, supplies)
        if config.method != "bc":
            training.learned_reward = reward = RewardNet(env.spaces, config.discriminator, config.gamma)
            reward.normalizer.observe(expert_obs)
            discriminator = Discriminator(reward, config.discriminator, expert.end_rate)
            training.learners["discriminator"] = discriminator
            training.updates["discriminator"] = updates.adversarial(discriminator, actor, supplies)
            _add_agent(training, config, _with_matching(training, config, reward), config.cloning)
            _add_averaging(training, config)
    return _ready(training, config)


def _without_learners(config: Config, env: EnvFactory, demos: Replay | None) -> Training:
    recipe = agent_recipe(config)
    if 0 < config.steps < recipe.n_envs:
        raise InputError(f"{config.steps} steps are too few for {recipe.n_envs} envs to take one each.")
    if 0 < config.steps <= recipe.warmup:
        log.warning(
            "All %d steps fall within the warm-up of %d, so the agent will not learn.",
            config.steps,
            recipe.warmup,
        )
    actor = Actor(env.spaces, config.policy)
    row_size = Batch.row_size(env.spaces.obs_size, env.spaces.action_size)
    supplies = updates.Supplies(
        replay=Replay(min(recipe.replay_size, config.steps), row_size),
        demos=demos,
        obs_size=env.spaces.obs_size,
        rng=stream(config.seed, "updates"),
        backend=Backend(_device(config.device), config.compile),
        budget=budget(config),
        warmup=recipe.warmup,
    )
    acting = Acting(actor, supplies.backend, supplies.budget / recipe.n_envs, recipe.calm_share)
    collector = Collector(partial(FlatEnv, env, config.workers), recipe.n_envs, acting, config.seed)
    return Training(actor, actor, collector, supplies, recipe.round_steps)


def _add_agent(training: Training, config: Config, reward: Reward, cloning: CloningConfig) -> None:
    recipe = agent_recipe(config)
    training.learners["agent"] = agent = recipe.build(training.actor)
    training.learners["guidance"] = guidance = Guidance(training.actor, cloning)
    training.updates["agent"] = recipe.feed(agent, reward, guidance, training.supplies)
    if anchor := guidance.anchor:
        training.warm_starts["anchor"] = lambda covered: anchor.keep_cloned()
        training.updates["anchor"] = lambda covered: anchor.fade(training.supplies.latest(len(covered)))
    if isinstance(reward, nn.Module):
        training.learners["reward"] = reward


def _with_matching(training: Training, config: ImitationConfig, reward: RewardNet) -> Reward:
    if not config.matching.weight:
        return reward
    matching, latest = MeanMatching(reward, config.matching), training.supplies.latest
    training.updates["matching"] = lambda covered: matching.update(latest(len(covered)), covered.stop)
    return matching


def _add_averaging(training: Training, config: Config) -> None:
    if config.averaging:
        training.learners["averaging"] = averaging = Averaging(training.actor, config.averaging)
        training.warm_starts["averaging"] = training.updates["averaging"] = averaging.update
        training.policy = averaging.average


def _ready(training: Training, config: Config) -> Training:
    if period := agent_recipe(config).burst_steps:
        training.updates = {
            name: updates.in_bursts(update, period) for name, update in training.updates.items()
        }
    training.learners.to(training.supplies.backend.device)
    return training


@contextmanager
def _seeded_weights(seed: int) -> Iterator[None]:
    """Networks draw their first weights from torch's global stream, which is put back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(draw_seed(stream(seed, "weights")))
        yield


def _device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return device

"""Puts a run together. The source of reward and the agent are chosen independently."""

import copy
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from irl.core.protocols import Metrics, Reward
from irl.core.runtime import seeded_weights
from irl.core.seeding import stream
from irl.demos.expert import ExpertData
from irl.envs.collector import Collector
from irl.envs.factory import EnvFactory
from irl.envs.stepping import FlatEnv
from irl.errors import InputError
from irl.nets.acting import Acting
from irl.nets.actor import Actor
from irl.replay.buffer import Replay
from irl.rewards.discriminator import Discriminator
from irl.rewards.firl import FIRL
from irl.rewards.matching import MeanMatching
from irl.rewards.maxent import ExactMaxEnt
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
    with seeded_weights(config.seed):
        training = _without_learners(config, env, demos=None)
        _add_agent(training, config, reward, NO_CLONING)
    _add_running_statistics(training, config)
    _add_averaging(training, config)
    return _ready(training, config)


def imitation(config: ImitationConfig, env: EnvFactory, expert: ExpertData) -> Training:
    """Cloning first, then a learned reward and an agent in turn."""
    shown = Batch.unpack(expert.rows, env.spaces.obs_size)
    with seeded_weights(config.seed):
        training = _without_learners(config, env, Replay.holding(expert.rows))
        if config.method == "maxent" and config.offline:
            _add_exact_maxent(training, config, env, shown)
            return _ready(training, config)
        if config.method != "smm":  # whose points may lack columns that the actor needs
            training.actor.normalizer.observe(shown.obs)
        if config.cloning.steps:
            training.learners["cloning"] = cloning = Cloning(training.actor)
            training.warm_starts["cloning"] = updates.warm_start(cloning, config.cloning, training.supplies)
        if config.method != "bc":
            training.learned_reward = reward = _add_reward(training, config, shown, expert.end_rate)
            _add_agent(training, config, _with_matching(training, config, reward), config.cloning)
            if config.method == "smm":
                _add_running_statistics(training, config)
            _add_averaging(training, config)
    return _ready(training, config)


def _add_reward(training: Training, config: ImitationConfig, shown: Batch, end_rate: float) -> RewardNet:
    """A discriminator, which is the reward itself, or for f-IRL guides one."""
    actor, supplies = training.actor, training.supplies
    net = RewardNet(actor.spaces, config.discriminator, config.gamma)
    net.normalizer.observe(shown.obs)
    training.learners["discriminator"] = discriminator = Discriminator(net, config.discriminator, end_rate)
    training.updates["discriminator"] = updates.adversarial(discriminator, actor, supplies)
    if config.method != "firl":
        return net
    training.learners["firl"] = firl = FIRL(copy.deepcopy(net), net, config.firl)
    training.updates["firl"] = updates.marginal_matching(firl, agent_recipe(config).n_envs, supplies)
    return firl.net


def _add_exact_maxent(training: Training, config: ImitationConfig, env: EnvFactory, shown: Batch) -> None:
    """The reward first. The actor then clones that reward's soft-optimal policy, in every state."""
    assert env.mdp
    training.learned_reward = net = RewardNet(env.spaces, config.discriminator, config.gamma)
    training.learners["maxent"] = maxent = ExactMaxEnt(net, env.mdp, shown, config.maxent)
    training.learners["cloning"] = cloning = Cloning(training.actor)

    def clone(covered: range) -> Metrics:
        taught = replace(training.supplies, demos=Replay.holding(maxent.teaching().pack()))
        return updates.warm_start(cloning, config.cloning, taught)(covered)

    training.warm_starts |= {
        "maxent": updates.exact_maxent(maxent, config.discriminator.lr),
        "cloning": clone,
    }


def _add_running_statistics(training: Training, config: Config) -> None:
    """After the agent, so that PPO's targets use the statistics that its policy acted with."""
    recipe = agent_recipe(config)
    period = recipe.burst_steps or recipe.round_steps
    training.updates["normalizer"] = updates.running_statistics(training.actor, period, training.supplies)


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


def _device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return device

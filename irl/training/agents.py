"""Adds the policy optimizer that the settings name. It does not know where its reward comes from."""

import logging
from dataclasses import replace

import msgspec
from torch import nn

from irl.agents.cloning import Guidance
from irl.agents.dqn import DQN
from irl.agents.model_fitting import ModelFitting
from irl.agents.planner import PlannedActing, Planner, Planning
from irl.agents.ppo import PPO
from irl.agents.recurrent_ppo import RecurrentPPO
from irl.agents.sac import SAC
from irl.agents.td3 import TD3
from irl.config.agents import DQNConfig, MPCConfig, PPOConfig, SACConfig, TD3Config
from irl.config.methods import CloningConfig
from irl.config.schema import Config
from irl.core.protocols import Paying, Reward
from irl.envs.factory import EnvFactory
from irl.envs.goals import EnvGoalRules
from irl.nets.actor import Actor
from irl.nets.dynamics import Dynamics
from irl.replay.hindsight import Hindsight
from irl.replay.sampler import Sampler
from irl.rewards.novelty import Novelty
from irl.rewards.saved import FrozenReward
from irl.training import updates
from irl.training.assembly import has_start
from irl.training.loop import Training
from irl.training.steps import env_reward
from irl.training.supplies import Update

log = logging.getLogger(__name__)


def add_agent(
    training: Training,
    config: Config,
    env: EnvFactory,
    reward: Reward,
    cloning: CloningConfig,
    replays_demos: bool = False,
    pay: Paying | None = None,
) -> None:
    supplies, learners, plain = training.supplies, training.learners, reward
    if config.novelty.weight:
        reward = novelty = Novelty(reward, training.actor, config.novelty)
        training.updates["novelty"] = lambda covered: novelty.update(
            supplies.latest(len(covered)), covered.stop, supplies.rng
        )
    actors = [training.actor]
    if config.has_critic:
        hindsight = _hindsight(training, config, env, plain is env_reward)
        guidance = Guidance(training.actor, cloning)
        learners["agent"], training.updates["agent"] = _learner(
            training, config, guidance, reward, hindsight, replays_demos
        )
        learners["guidance"] = guidance
        if anchor := guidance.anchor:
            training.warm_starts["anchor"] = lambda covered: anchor.keep_cloned()
            training.updates["anchor"] = lambda covered: anchor.fade(supplies.latest(len(covered)))
        for number in range(2, config.hybrid.agents + 1) if config.has_planner else ():
            actors.append(training.actor.sibling())
            unanchored = Guidance(actors[-1], msgspec.structs.replace(cloning, anchor_weight=0))
            learners[f"agent{number}"], training.updates[f"agent{number}"] = _learner(
                training, config, unanchored, reward, hindsight
            )
    if config.has_planner:
        advised = config.agent == "hybrid" or has_start(config)
        _add_planner(training, config, reward, plain, pay, actors if advised else [])
    if isinstance(reward, nn.Module):
        learners["reward"] = reward


def _learner(
    training: Training,
    config: Config,
    guidance: Guidance,
    reward: Reward,
    hindsight: Hindsight | None,
    replays_demos: bool = False,
) -> tuple[nn.Module, Update]:
    actor, supplies, settings = guidance.actor, training.supplies, config.agent_settings
    assert not isinstance(settings, MPCConfig)
    if isinstance(settings, PPOConfig):
        ppo = (RecurrentPPO if actor.memory else PPO)(actor, settings, config.gamma)
        return ppo, updates.on_policy(ppo, reward, guidance, supplies)
    demos = supplies.demos if replays_demos else None
    sampler = Sampler(
        supplies.replay, settings, supplies.rng, supplies.augment, supplies.priorities, hindsight, demos
    )
    if isinstance(settings, DQNConfig):
        dqn = DQN(actor, settings, config.gamma)
        return dqn, updates.q_learning(dqn, reward, guidance, sampler, supplies)
    assert isinstance(settings, SACConfig | TD3Config)
    agent = (
        SAC(actor, settings, config.gamma)
        if isinstance(settings, SACConfig)
        else TD3(actor, settings, config.gamma)
    )
    return agent, updates.actor_critic(agent, reward, guidance, sampler, supplies)


def _add_planner(
    training: Training,
    config: Config,
    reward: Reward,
    plain: Reward,
    pay: Paying | None,
    proposers: list[Actor],
) -> None:
    """Training plans on `reward`. The saved policy leaves out all that only serves exploring."""
    if config.agent == "hybrid" and 0 < config.steps < config.mpc.warmup_steps:
        log.warning(
            "The run ends within mpc.warmup_steps, %d, so it will never plan.", config.mpc.warmup_steps
        )
    supplies, model = training.supplies, Dynamics(training.actor.spaces, config.model)
    training.learners["model"] = fitting = ModelFitting(model)
    training.learners["actor"] = training.actor  # which under mpc no other learner may hold
    training.updates["model"] = updates.dynamics(
        fitting, config.mpc.warmup_steps, plain is env_reward, supplies
    )

    planning = Planning(model, reward, config.mpc, config.gamma, proposers, pay)
    collector = training.collector
    collector.follow(PlannedActing(Planner(planning, supplies.backend, supplies.budget), collector.policy))
    training.planning = replace(
        planning,
        reward=FrozenReward(training.learned_reward) if training.learned_reward else plain,
        config=msgspec.structs.replace(config.mpc, disagreement=0),
    )


def _hindsight(training: Training, config: Config, env: EnvFactory, rewarded: bool) -> Hindsight | None:
    if not (share := config.replay.hindsight):
        return None
    return Hindsight(training.supplies.replay, env.spaces, share, EnvGoalRules(env, rewarded))

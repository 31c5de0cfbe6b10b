"""Puts a run together. The source of reward and the agent are chosen independently."""

import copy
from dataclasses import replace
from functools import partial

from irl.agents.cloning import Cloning
from irl.config.methods import CloningConfig
from irl.config.schema import Config, ImitationConfig
from irl.core.batch import Batch
from irl.core.protocols import Controller, Metrics, Paying, Reward
from irl.core.runtime import seeded_weights
from irl.core.table import Table
from irl.demos.expert import ExpertData
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.nets.encoders import Encoding, OwnEncoder
from irl.replay.buffer import Replay
from irl.rewards.discriminator import Discriminator
from irl.rewards.firl import FIRL
from irl.rewards.matching import MeanMatching
from irl.rewards.maxent import ExactMaxEnt
from irl.rewards.network import RewardNet
from irl.rewards.sqil import demo_reward
from irl.training import dagger, updates
from irl.training.agents import add_agent
from irl.training.assembly import add_averaging, add_running_statistics, ready, without_learners
from irl.training.loop import Training
from irl.training.steps import env_reward

NO_CLONING = CloningConfig(steps=0, weight=0)


def reinforcement(
    config: Config,
    env: EnvFactory,
    reward: Reward = env_reward,
    encoder: OwnEncoder | None = None,
    pay: Paying | None = None,
) -> Training:
    """Learning from a given reward: the env's, a frozen one, or what `pay` puts in the env's place."""
    if pay and (config.replay.hindsight or config.policy.action_repeat > 1):
        raise InputError(
            "A reward function pays single steps as they happened, so it cannot be combined with "
            "replay.hindsight or policy.action_repeat."
        )
    with seeded_weights(config.seed):
        training = without_learners(config, env, Encoding(config.encoder, encoder), demos=None)
        if pay:
            training.updates["pay"] = updates.repaying(pay, training.supplies.replay)
        elif reward is env_reward:
            training.updates["rewards"] = updates.requiring_rewards(training.supplies.replay)
        add_agent(training, config, env, reward, NO_CLONING, pay=pay)
    add_running_statistics(training, config)
    add_averaging(training, config)
    return ready(training, config)


def imitation(
    config: ImitationConfig,
    env: EnvFactory,
    expert: ExpertData,
    encoder: OwnEncoder | None = None,
    teacher: Controller | None = None,
) -> Training:
    """Cloning first, then a learned reward and an agent in turn. DAgger asks `teacher` instead."""
    with seeded_weights(config.seed):
        encoding = Encoding(config.encoder, encoder)
        training = without_learners(config, env, encoding, Replay.holding(expert.table, env.spaces.tasks))
        if config.method == "maxent" and config.offline:
            _add_exact_maxent(training, config, env, Batch.unpack(expert.rows, env.spaces))
            return ready(training, config)
        if config.method != "smm":  # whose points may lack columns that the actor needs
            for obs in expert.observations(env.spaces):
                training.actor.normalizer.observe(obs)
        if config.cloning.steps:
            training.learners["cloning"] = cloning = Cloning(training.actor)
            training.warm_starts["cloning"] = updates.warm_start(cloning, config.cloning, training.supplies)
        if config.method == "dagger":
            assert teacher
            _add_dagger(training, config, teacher)
        elif config.method == "sqil":
            reward = partial(demo_reward, gamma=config.gamma)
            add_agent(training, config, env, reward, config.cloning, replays_demos=True)
        elif config.method != "bc":
            training.learned_reward = net = _add_reward(training, config, expert)
            add_agent(training, config, env, _with_matching(training, config, net), config.cloning)
    if config.method == "smm":
        add_running_statistics(training, config)
    if not config.offline:
        add_averaging(training, config)
    return ready(training, config)


def _add_reward(training: Training, config: ImitationConfig, expert: ExpertData) -> RewardNet:
    """A discriminator, which is the reward itself, or for f-IRL guides one."""
    actor, supplies = training.actor, training.supplies
    net = RewardNet(actor.spaces, config.discriminator, config.gamma, actor.encoding)
    for obs in expert.observations(actor.spaces):
        net.normalizer.observe(obs[:, -actor.spaces.obs_size :])
    training.learners["discriminator"] = discriminator = Discriminator(
        net, config.discriminator, expert.end_rate
    )
    training.updates["discriminator"] = updates.adversarial(discriminator, actor, supplies)
    if config.method != "firl":
        return net
    training.learners["firl"] = firl = FIRL(copy.deepcopy(net), net, config.firl)
    training.updates["firl"] = updates.marginal_matching(firl, supplies)
    return firl.net


def _with_matching(training: Training, config: ImitationConfig, reward: RewardNet) -> Reward:
    if not config.matching.weight:
        return reward
    matching, latest = MeanMatching(reward, config.matching), training.supplies.latest
    training.updates["matching"] = lambda covered: matching.update(latest(len(covered)), covered.stop)
    return matching


def _add_exact_maxent(training: Training, config: ImitationConfig, env: EnvFactory, shown: Batch) -> None:
    """The reward first. The actor then clones that reward's soft-optimal policy, in every state."""
    assert env.mdp
    net = RewardNet(env.spaces, config.discriminator, config.gamma, training.actor.encoding)
    training.learned_reward = net
    training.learners["maxent"] = maxent = ExactMaxEnt(net, env.mdp, shown, config.maxent)
    training.learners["cloning"] = cloning = Cloning(training.actor)

    def clone(covered: range) -> Metrics:
        taught = Replay.holding(Table.holding(maxent.teaching().pack().numpy()))
        return updates.warm_start(cloning, config.cloning, replace(training.supplies, demos=taught))(covered)

    training.warm_starts |= {
        "maxent": updates.exact_maxent(maxent, config.discriminator.lr),
        "cloning": clone,
    }


def _add_dagger(training: Training, config: ImitationConfig, teacher: Controller) -> None:
    training.learners["dagger"] = cloning = Cloning(training.actor)
    training.updates["labels"] = dagger.labelling(teacher, training.supplies)
    training.updates["dagger"] = dagger.aggregated_cloning(cloning, config, training.supplies)

"""Can the frozen reward teach a fresh agent, with no demos and no cloning?"""

import logging
from contextlib import suppress
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from irl.config.default import PolicyConfig
from irl.config.fields import Settings
from irl.config.layers import merge
from irl.config.presets import FROM_SCRATCH, WIDE_NETWORKS
from irl.config.resolve import expert_presets, for_short_run, resolve_expert
from irl.config.schema import Config, EvalConfig
from irl.config.traits import Traits
from irl.config.validation import validate
from irl.core.batch import Batch
from irl.core.credentials import supplying
from irl.core.origin import Origin, References
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import Controller
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.families import changed_kwargs
from irl.envs.gate import Gate
from irl.errors import InputError
from irl.evaluation.rollouts import (
    Episode,
    as_demos,
    outcomes,
    play,
    play_at_random,
    success_rate,
    successes,
    task_count,
    true_returns,
)
from irl.io.progress import progress_bar
from irl.methods.fixed_reward import FixedReward
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import ENV_REWARD, reward_to_train_on
from irl.policies.kinds import policy_of
from irl.policies.trained import TrainedPolicy
from irl.recovery.correlations import episode_returns
from irl.rewards.saved import RewardFunction
from irl.training.building import build_trainer
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

SUCCESS_EPISODES = 100  # at most
EVALUATION_SHARE = 0.2  # of an agent's training steps, which those may take
RANDOM_EPISODES = EvalConfig().random_episodes  # for a run that played none


def changed_env(named: EnvSource | None, kwargs: dict[str, Any] | None, own: EnvFactory) -> EnvFactory:
    """An env that the reward fits. The run's kwargs are tried where it does not without them."""
    if named is None and not isinstance(own.source, str):
        raise InputError("The run's env is a factory, which takes no kwargs. Pass another as transfer_env.")
    if named is None or (isinstance(named, str) and same_id(named, own.id)):
        own.gate.require_open("The fresh agent of a transfer")
        if own.keeper:
            raise InputError(
                "A transfer needs a second env, and the run has one. Name it with --transfer-env."
            )
    with supplying({} if named else own.secrets):  # which go to no other env unasked
        env = choose_env(named or own.source, kwargs if named else changed_kwargs(own.kwargs, kwargs))
    if env.spaces.description != own.spaces.description and own.kwargs and isinstance(named, str):
        with suppress(InputError):
            env = choose_env(named, changed_kwargs(own.kwargs, kwargs))
    own.spaces.require_same(env.spaces, "The reward", flag="--transfer-env")
    if not env.simulated:  # it may be the device under another name
        own.gate.require_open("The fresh agent of a transfer")
    env.spaces, env.gate = env.spaces.coded_as(own.spaces), Gate()
    return env


def retraining_study(
    config: Config,
    env: EnvFactory,
    learned: RewardFunction,
    imitator: TrainedPolicy,
    controls: bool,
    changed: bool,
    plugins: Plugins,
) -> dict[str, Any]:
    """The imitator's demos give the scale; in a `changed` env, the true reward's agent does."""
    env.spaces = env.spaces.with_offset(learned.spaces.offset)
    frozen = reward_to_train_on(learned, None, env, config.gamma)
    teachers = {"learned_reward": (config, frozen)}
    if controls or changed:
        teachers["true_reward"] = _as_expert(config, env.traits), ENV_REWARD
    if controls:
        teachers["constant_reward"] = config, FixedReward(_constant)
    network = learned.net.encoding.own
    policies = {
        name: fresh_agent(name.replace("_", " "), env, *teacher, network, plugins)[1]
        for name, teacher in teachers.items()
    }
    agents: dict[str, dict[str, Any]] = {}
    with env.make() as world:
        for name, policy in (policies | {"imitating_policy": imitator}).items():
            played = _evaluated(policy, world, config, env.time_limit)
            returns = episode_returns(as_demos(played), np.arange(len(played)), learned, None, env.time_limit)
            learned_return, true_return = returns.mean(1).tolist()
            agents[name] = _success(played) | {"learned_return": learned_return, "return": true_return}
        random = list(play_at_random(env, world, config.eval.random_episodes or RANDOM_EPISODES))
    chance = float(true_returns(random).mean())
    agents["random_policy"] = _success(random) | {"learned_return": None, "return": chance}
    references = imitator.origin.references
    if changed:  # an agent that did no better than chance would turn the scale upside down
        references = References(chance, max(agents["true_reward"]["return"], chance))
    for row in agents.values():
        row["score"] = references.score(row["return"]) if references else None
    setting = {"env": env.name, "env_kwargs": env.kwargs, "agent": config.agent, "steps": config.steps}
    return setting | {"agents": agents}


def _evaluated(policy: Controller, env: gym.Env, config: Config, time_limit: int) -> list[Episode]:
    """A rate of success needs more episodes than a return, and gets them for a share of the training."""
    least, tasks = config.eval.episodes, task_count(env)
    episodes = list(play(policy, env, least, config.seed, "evaluation"))
    affordable = int(EVALUATION_SHARE * config.steps / (time_limit * tasks))
    more = min(SUCCESS_EPISODES, affordable) - least
    if more > 0 and success_rate(episodes) is not None:
        episodes += play(policy, env, more, config.seed, "success")
    return episodes


def _success(episodes: list[Episode]) -> dict[str, Any]:
    rate, interval = None, None
    if sample := successes(outcomes(episodes)):
        rate, *interval = sample.estimate()
    return {"success_rate": rate, "success_interval": interval, "episodes": len(episodes)}


def expert_config(run: Config, env: EnvFactory, settings: Settings) -> Config:
    """The defaults of `irl expert`, for a policy that sees and acts as the run's does."""
    policy = {name: getattr(run.policy, name) for name in ("frames", "memory", "action_repeat")}
    return resolve_expert(merge({"policy": policy}, settings), env.traits)


def fresh_agent(
    label: str,
    env: EnvFactory,
    config: Config,
    reward: FixedReward,
    network: OwnEncoder | None = None,
    plugins: Plugins = NO_PLUGINS,
) -> tuple[Trainer, Controller]:
    log.info("Training a fresh agent in %s on the %s.", env.name, label)
    related = bool(reward.staged) and not network and config.policy.agents == "joint"
    encoder = replace(config.encoder, pretrained=False, related=related)  # it has nothing but the reward
    config = replace(config, encoder=encoder)
    config = validate(merge(msgspec.to_builtins(config), for_short_run(config)), Config)
    trainer = build_trainer(config, env, reward, encoder=network, plugins=plugins)
    with progress_bar(label, config.steps, "step") as bar:
        for steps in trainer.rounds():
            bar.update(len(steps))
    return trainer, policy_of(trainer, Origin(), config.eval.episodes * env.time_limit)


def _as_expert(config: Config, task: Traits) -> Config:
    """With the discount and exploration of `irl expert`, so that the control is not a weak one."""
    layers = [layer.settings for layer in expert_presets(config, task)]
    if config.policy.hidden != PolicyConfig().hidden:  # chosen networks serve every agent of the study
        layers = [settings for settings in layers if settings is not WIDE_NETWORKS]
    no_prior = {"sac": {"prior_std": 0.0}}  # it came with the learned reward
    return validate(merge(msgspec.to_builtins(config), FROM_SCRATCH, no_prior, *layers), Config)


def _constant(batch: Batch) -> Tensor:
    return torch.ones_like(batch.reward)

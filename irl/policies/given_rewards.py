"""A reward that the user gives in place of the env's: a learned one, or a function."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from irl.config import presets
from irl.config.fields import Settings
from irl.config.schema import Config
from irl.core.batch import REWARD, Batch, pixel_columns
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.protocols import Reward, State
from irl.core.spaces import Spaces
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.naming import FROM_PYTHON, name_of, require_harmless
from irl.methods.fixed_reward import FixedReward
from irl.nets.encoders import OwnEncoder
from irl.rewards import additive
from irl.rewards.features import FeatureNet
from irl.rewards.formula import FormulaReward, named_formula
from irl.rewards.saved import (
    FrozenReward,
    RewardFunction,
    of_transitions,
    read_reward,
    restored_reward,
    reward_state,
)

RewardSource = PathLike | RewardFunction | Callable[..., Any]

ENV_REWARD = FixedReward()


def frozen_state(reward: Reward) -> State | None:
    """A learned reward is stored whole, so that nothing depends on its file."""
    return reward_state(reward.net) if isinstance(reward, FrozenReward) else None


def restored_frozen(state: State, network: OwnEncoder | None, plugins: Plugins = NO_PLUGINS) -> FixedReward:
    own = state["kind"] != additive.KIND and state["encoder"].get("own")
    return FixedReward(FrozenReward(restored_reward(state, network if own else None, plugins)))


def given_reward(given: RewardSource | None, saved: str | None, spaces: Spaces, gamma: float) -> FixedReward:
    """The user's, or else the one that a file names, for an agent whose `spaces` are settled."""
    return _for_agent(_named_reward(given, saved, NO_PLUGINS), spaces, gamma)


def reward_to_train_on(
    given: RewardSource | None,
    saved: str | None,
    env: EnvFactory,
    gamma: float,
    plugins: Plugins = NO_PLUGINS,
) -> FixedReward:
    """For a new agent. If a learned reward reads actions, the env's spaces take on its coding of them."""
    source = _named_reward(given, saved, plugins)
    if isinstance(source, RewardFunction) and source.spaces.backbone:
        env.spaces = env.spaces.seeing(source.spaces.backbone)
    if isinstance(source, RewardFunction) and _reads_actions(source):
        source.spaces.require_same(env.spaces, "The reward")
        if env.gate.open and not source.spaces.inferred:  # neither a device's range nor an env's may change
            env.spaces = env.spaces.coded_as(source.spaces)
    return _for_agent(source, env.spaces, gamma)


def settings_for(given: RewardSource | None, saved: str | None, plugins: Plugins = NO_PLUGINS) -> Settings:
    """A distilled reward knows how far to look ahead. An ending's worth holds for that discount alone."""
    source = _named_reward(given, saved, plugins)
    if not isinstance(source, RewardFunction):
        return {}
    net, steady = source.net, {"sac": {"horizon_steps": 0}}
    if not isinstance(net, additive.AdditiveReward):
        return steady | {"gamma": presets.EXPERT["gamma"]}
    if net.has_stages:
        exploring = {"sac": steady["sac"] | presets.LASTING_NOISE}  # or it would never chance on a grasp
        return exploring | {"gamma": source.gamma, "encoder": {"related": True}}
    sac = {"prior_std": net.action_rms}
    if net.terminations.worst_logit:
        sac |= steady["sac"]
    return {"gamma": source.gamma, "sac": sac}


def _named_reward(
    given: RewardSource | None, saved: str | None, plugins: Plugins
) -> RewardFunction | Callable[..., Any] | str | None:
    """A file is read, and a function stays as it was given. One that only a file names is never run."""
    if given is None:
        if saved is None:
            return None
        return read_reward(Path(require_harmless(saved, "reward")), None, plugins)
    if isinstance(given, str) and ":" in given and not Path(given).exists():
        return given
    if isinstance(given, str | os.PathLike):
        return read_reward(Path(given), None, plugins)
    return given


def _for_agent(
    source: RewardFunction | Callable[..., Any] | str | None, spaces: Spaces, gamma: float
) -> FixedReward:
    if source is None:
        return ENV_REWARD
    if not isinstance(source, RewardFunction):
        formula = FormulaReward(named_formula(source, "reward"), name_of(source), spaces)
        # A first call finds a faulty function at once.
        formula(np.zeros((2, len(pixel_columns(spaces, frames=1))), np.float32))
        return FixedReward(row_reward=formula)
    of_transitions(source).spaces.require_same(spaces, "The reward")
    theirs, ours = source.spaces.backbone, spaces.backbone
    if not (theirs.sees_as(ours) if theirs else ours is None):
        raise InputError("The reward and the agent see the env's images through different encoders.")
    net = copy.deepcopy(source.net)
    net.normalizer.rebase(net.spaces, spaces)
    net.spaces = spaces
    net.gamma = gamma  # what a termination is worth depends on the agent's discount
    if isinstance(net, FeatureNet):  # it takes the env's own units, whatever the coding
        return FixedReward(row_reward=_Recoded(FrozenReward(net), spaces))
    if _reads_actions(source) and not source.spaces.coding.codes_as(spaces.coding):
        return FixedReward(row_reward=_Recoded(FrozenReward(net), source.spaces))
    return FixedReward(FrozenReward(net))


def _reads_actions(reward: RewardFunction) -> bool:
    return reward.net.config.inputs == "state-action"


@dataclass(frozen=True)
class _Recoded:
    """Rewards packed rows, whose actions it first puts into the coding of the spaces that it `learned` in."""

    reward: FrozenReward
    learned: Spaces
    name: str = FROM_PYTHON

    @torch.no_grad()
    def __call__(self, rows: np.ndarray) -> None:
        spaces = self.reward.net.spaces
        batch = Batch.unpack(torch.from_numpy(rows), spaces)
        raw = spaces.decode_action(batch.action.numpy())
        action = torch.from_numpy(self.learned.encode_action(raw))
        rows[:, REWARD] = self.reward(batch._replace(action=action)).numpy()


def resumed_reward(
    given: RewardSource | None,
    config: Config,
    frozen: State | None,
    spaces: Spaces,
    network: OwnEncoder | None,
    plugins: Plugins,
) -> FixedReward:
    """`frozen` is the learned reward that the checkpoint holds, if any. Only a function is given again."""
    if given is not None and (frozen or not config.reward):
        raise InputError("--reward is for a run that was given a reward function, and this run was not.")
    if frozen:
        return restored_frozen(frozen, network, plugins)
    reward = given_reward(given, config.reward, spaces, config.gamma)
    # A function that was passed from Python has no name to compare.
    names = {config.reward, getattr(reward.row_reward, "name", None)}
    if config.reward and (not reward.row_reward or (len(names) > 1 and FROM_PYTHON not in names)):
        raise InputError(f"The run's reward is the function {config.reward}, and cannot become another.")
    return reward

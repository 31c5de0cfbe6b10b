"""A learned reward as users hold it, its file, and an env that gives it."""

import copy
import multiprocessing
from collections.abc import Callable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from irl.compile.serving import Served
from irl.config.agents import EncoderConfig
from irl.config.default import RewardConfig
from irl.config.layers import dotted
from irl.core.batch import Batch
from irl.core.motion import Motion
from irl.core.plugins import NO_PLUGINS, Plugins, require_plugins, take_plugins
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.io.saving import StateFormat, rebuild, require_kind, tensors_of
from irl.nets.encoders import Encoding, OwnEncoder
from irl.rewards import additive, motion
from irl.rewards.additive import AdditiveReward
from irl.rewards.features import FEATURES_KIND, Feature, FeatureNet
from irl.rewards.motion import MotionNet, window_batch
from irl.rewards.network import RewardNet
from irl.summaries import Summarised, on_spaces

REWARD_FORMAT = StateFormat("irl-reward", version=5)
KIND = "discriminator"
REWARD_FILE = "reward.safetensors"
REWARD_KIND = REWARD_FORMAT.kind("a reward file")


class FrozenReward(nn.Module):
    """The part of a reward network that can be taken away, as a reward for another agent."""

    def __init__(self, net: RewardNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, batch: Batch) -> Tensor:
        return self.net(batch, shaped=False)


class RewardFunction(Summarised):
    """A learned reward on raw values. For AIRL it is `g`, without the shaping."""

    action_repeat = 1  # the env steps of a transition, as it was learned
    learns_in: int | None = None  # the id of the process that updates it, if it is not frozen

    def __init__(self, net: RewardNet, env_id: str | None = None) -> None:
        self.net, self.spaces, self.gamma, self.env_id = net, net.spaces, net.gamma, env_id

    @torch.no_grad()
    def __call__(self, obs: Any, action: Any, next_obs: Any, terminated: Any = False) -> np.ndarray:
        """One reward for each transition. Where `terminated`, the absorbing state's value is added."""
        batch, shape = self.batch(obs, action, next_obs, terminated)
        return self.net(batch, shaped=False).numpy().reshape(shape)

    def save(self, path: PathLike) -> None:
        """Write a reward file, which `irl.load_reward` reads. It replaces only an earlier reward file."""
        save_reward(self.net, self.env_id, claim(path, REWARD_KIND, force=True), self.action_repeat)

    def summary(self) -> str:
        return on_spaces(self, self.env_id, f"reads {self.net.config.inputs}", f"gamma {self.gamma:g}")

    def batch(self, obs: Any, action: Any, next_obs: Any, terminated: Any) -> tuple[Batch, tuple[int, ...]]:
        """Raw transitions as a flat batch, and the batch shape that they had."""
        *vectors, ends = self.encoded(obs, action, next_obs, terminated)
        flat = [*(own.reshape(-1, own.shape[-1]) for own in vectors), ends.ravel()]
        return transitions(*map(torch.from_numpy, flat)), ends.shape

    def of_single_steps(self) -> Callable[..., float]:
        """The same reward, several times quicker."""
        return _SingleSteps(self)

    def encoded(self, obs: Any, action: Any, next_obs: Any, terminated: Any) -> list[np.ndarray]:
        obs, next_obs = self.spaces.encode_obs(obs), self.spaces.encode_obs(next_obs)
        if action is None and self.net.config.inputs != "state-action":
            action = np.zeros((*obs.shape[:-1], self.spaces.action_size), np.float32)
        else:
            action = self.spaces.encode_action(action)
        ends, shape = np.asarray(terminated, np.float32), obs.shape[:-1]
        if not (shape == action.shape[:-1] == next_obs.shape[:-1] and ends.shape in ((), shape)):
            found = [shape, action.shape[:-1], next_obs.shape[:-1], ends.shape]
            raise InputError(f"obs, action, next_obs and terminated must share a batch shape; found {found}.")
        return [obs, action, next_obs, np.full(shape, ends)]


def transitions(obs: Tensor, action: Tensor, next_obs: Tensor, terminated: Tensor) -> Batch:
    unused = torch.zeros_like(terminated)
    return Batch(obs, action, next_obs, unused, terminated, unused)


class _SingleSteps:
    def __init__(self, reward: RewardFunction) -> None:
        self.reward, self.step = reward, Served(_RewardStep(reward.net), "reward")

    def __call__(self, *raw: Any) -> float:
        return self.step(*self.reward.encoded(*raw))["reward"].item()


class _RewardStep(nn.Module):
    def __init__(self, net: RewardNet) -> None:
        super().__init__()
        self.net = net

    @torch.no_grad()
    def forward(self, *one: Tensor) -> dict[str, Tensor]:
        return {"reward": self.net(transitions(*(field[None] for field in one)), shaped=False)}


class MotionReward(RewardFunction):
    """The style reward of windows of motion. `motion` says what their frames are made of."""

    def __init__(self, net: MotionNet, env_id: str | None = None) -> None:
        super().__init__(net, env_id)
        self.motion = net.motion

    @torch.no_grad()
    def __call__(self, windows: Any, *others: Any) -> np.ndarray:
        """One reward for each window, [..., frames, columns], whose oldest frame comes first."""
        wanted = self.motion.frames, self.motion.size
        if others or np.shape(windows)[-2:] != wanted:
            raise InputError(
                f"This reward takes one array of windows of motion, whose shape ends in {wanted}."
            )
        flat = torch.tensor(np.asarray(windows, np.float32)).reshape(-1, self.spaces.obs_size)
        return self.net(window_batch(flat, torch.zeros(len(flat)))).numpy().reshape(np.shape(windows)[:-2])


class FeatureReward(RewardFunction):
    """The sum of each weight times its feature."""

    net: FeatureNet

    def __call__(self, obs: Any, action: Any, next_obs: Any, terminated: Any = False) -> np.ndarray:
        self.batch(obs, action, next_obs, terminated)  # which checks their shapes
        return self.net.of_raw(obs, action, next_obs, terminated)

    def of_single_steps(self) -> Callable[..., Any]:
        return self

    def summary(self) -> str:
        terms = (f"{weight:.3g} {name}" for name, weight in self.net.weights.items())
        return on_spaces(self, self.env_id, " + ".join(terms))


class LearnedReward(gym.Wrapper):
    """An env whose reward is a learned one. The env's own is kept in `info["true_reward"]`."""

    def __init__(self, env: gym.Env, reward: RewardFunction) -> None:
        super().__init__(env)
        spaces = Spaces(env.observation_space, env.action_space)
        of_transitions(reward).spaces.require_same(spaces, "The reward")
        if reward.action_repeat > 1 and reward.net.config.inputs == "state-next":
            raise InputError(
                f"This reward compares observations that are {reward.action_repeat} steps apart, so it "
                "cannot pay single steps. Call it yourself on such pairs, or learn it without action repeat."
            )
        self._reward, self._pay = reward, reward.of_single_steps()
        self._obs: Any = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        parent = multiprocessing.parent_process()
        if parent and parent.pid == self._reward.learns_in:
            raise InputError(
                "This env is in a subprocess, with a copy of the reward that never learns. Keep it in the "
                "process that calls `update`, or wrap it in a saved reward from `irl.load_reward`."
            )
        obs, info = self.env.reset(**kwargs)
        self._obs = copy.deepcopy(obs)  # some envs reuse one array
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, true_reward, terminated, truncated, info = self.env.step(action)
        reward = float(self._pay(self._obs, action, obs, terminated))
        self._obs = copy.deepcopy(obs)
        return obs, reward, terminated, truncated, {**info, "true_reward": true_reward}


def save_reward(net: RewardNet, env_id: str | None, path: Path, action_repeat: int = 1) -> None:
    header = {"env_id": env_id, "action_repeat": action_repeat}
    REWARD_FORMAT.write(path, header | reward_state(net))


def reward_state(net: RewardNet) -> State:
    if isinstance(net, AdditiveReward | FeatureNet):
        return net.contents()
    config = RewardConfig(**{name: getattr(net.config, name) for name in RewardConfig.__struct_fields__})
    # Spectral norm is folded into plain weights, so that the file holds none of torch's private names.
    if config.norm == "spectral":
        config = msgspec.structs.replace(config, norm="none")
    with torch.random.fork_rng(devices=[]):
        names = tensors_of(RewardNet(net.spaces, config, net.gamma, net.encoding, net.plugins))
    weights = {name: attrgetter(name)(net).detach().cpu().numpy() for name in names}
    header = {"kind": KIND, "spaces": net.spaces.state(), "gamma": net.gamma}
    if isinstance(net, MotionNet):
        header |= {"kind": motion.KIND, "motion": net.motion}
    return header | {"network": config, "encoder": net.encoding.config, "weights": weights}


def restored_reward(saved: State, network: OwnEncoder | None, plugins: Plugins = NO_PLUGINS) -> RewardNet:
    if saved["kind"] == additive.KIND:
        return AdditiveReward.restored(saved)
    spaces = Spaces.restored(saved["spaces"])
    config = msgspec.convert(saved["network"], RewardConfig)
    require_plugins(dotted({"discriminator": saved["network"]}), plugins)
    if saved["kind"] == motion.KIND:
        frames = msgspec.convert(saved["motion"], Motion)
        return rebuild(lambda: MotionNet(frames, config, saved["gamma"], plugins), saved["weights"])
    encoding = Encoding(msgspec.convert(saved["encoder"], EncoderConfig), network)
    return rebuild(lambda: RewardNet(spaces, config, saved["gamma"], encoding, plugins), saved["weights"])


def load_reward(
    source: PathLike,
    *,
    network: OwnEncoder | None = None,
    discriminator: Mapping[Any, Any] | None = None,
    features: Mapping[str, Feature] | None = None,
) -> RewardFunction:
    """The reward in a run folder or a reward file. One that was learned from clips is a `MotionReward`.

    `network`, and the functions in `discriminator`, are those that the run was given, if any. The
    functions in `features` are those that `irl.infer_reward` was given.
    """
    _, plugins = take_plugins({"discriminator": discriminator})
    return read_reward(Path(source), network, plugins, features)


def of_transitions(reward: RewardFunction) -> RewardFunction:
    if isinstance(reward, MotionReward):
        raise InputError("This reward is of windows of motion, and only one of transitions can be used here.")
    return reward


def read_reward(
    path: Path, network: OwnEncoder | None, plugins: Plugins, functions: Mapping[str, Feature] | None = None
) -> RewardFunction:
    if path.is_dir():
        path = path / REWARD_FILE
        if not path.exists():
            raise InputError(
                f"{path.parent} holds no {REWARD_FILE}. Experts, bc, dagger and sqil learn no reward, "
                "and a method of your own saves none."
            )
    with REWARD_FORMAT.read(path) as saved:
        require_kind(path, saved, KIND, additive.KIND, motion.KIND, FEATURES_KIND)
        if saved["kind"] == FEATURES_KIND:
            return FeatureReward(FeatureNet.restored(saved, functions or {}), saved["env_id"])
        net, env_id = restored_reward(saved, network, plugins), saved["env_id"]
        reward = MotionReward(net, env_id) if isinstance(net, MotionNet) else RewardFunction(net, env_id)
        reward.action_repeat = int(saved["action_repeat"])
    return reward

"""Stand-ins for Isaac Lab and ManiSkill. They keep those libraries' rules, and have none of their physics.

An observation holds the episode's age and the robot's position, so a step across a reset shows at once.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import WrapperSpec
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

LIMIT = 6


class Carts:
    """Each cart is pushed along a line, and has arrived once it is past 1."""

    def __init__(self, count, device):
        self.age = torch.zeros(count, dtype=torch.long, device=device)
        self.position = torch.zeros(count, device=device)
        self.rng = np.random.default_rng()

    def place(self, envs, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.age[envs] = 0
        self.position[envs] = torch.tensor(self.rng.uniform(0, 1, len(envs))).to(self.position)

    def push(self, action):
        if action.shape != (len(self.age), 1):
            raise ValueError(f"The actions have the shape {tuple(action.shape)}.")
        self.position += 0.1 + 0.05 * action[:, 0].tanh()
        self.age += 1

    @property
    def arrived(self):
        return self.position > 1

    def seen(self):
        return torch.stack([self.age.float(), self.position], 1)


@dataclass
class IsaacLabConfig:
    scene: SimpleNamespace = field(default_factory=lambda: SimpleNamespace(num_envs=3))
    sim: SimpleNamespace = field(default_factory=lambda: SimpleNamespace(device="cpu"))
    compute_final_obs: bool = True  # Isaac Lab's default is False, which `OlderIsaacLab` stands for too


class IsaacLab(gym.Env):
    """Isaac Lab's `ManagerBasedRLEnv` and `DirectRLEnv`.

    It is a `gym.Env` that steps a batch of tensors, and resets those that end within the same step. Its flags
    and its info are the same objects at every step. A process can hold only one.
    """

    is_vector_env, max_episode_length = True, LIMIT
    metadata: ClassVar = {"render_modes": [None], "autoreset_mode": AutoresetMode.SAME_STEP}
    running = False

    def __init__(self, cfg, render_mode=None, **entry_points):
        if IsaacLab.running:
            raise RuntimeError("There is a simulation context already.")
        IsaacLab.running, self.cfg, self.num_envs = True, cfg, cfg.scene.num_envs
        self.carts, self.extras = Carts(self.num_envs, cfg.sim.device), {}
        self.terminated, self.timed_out = self.carts.arrived, self.carts.arrived
        self.termination_manager = SimpleNamespace(
            active_terms=["time_out", "success"], get_term={"success": self.terminated}.get
        )
        groups = {"policy": Box(-np.inf, np.inf, (2,)), "critic": Box(-np.inf, np.inf, (4,))}
        self.single_observation_space, self.single_action_space = Dict(groups), Box(-np.inf, np.inf, (1,))
        self.observation_space = batch_space(groups["policy"], self.num_envs)  # as in the direct workflow
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, seed=None, options=None):
        self.carts.place(torch.arange(self.num_envs), seed)  # all of them, whatever the options say
        return self._groups(), self.extras

    def step(self, action):
        assert IsaacLab.running
        self.carts.push(action.to(self.cfg.sim.device))
        self.terminated[:], self.timed_out[:] = self.carts.arrived, self.carts.age >= LIMIT
        reward = self.carts.position.clone()
        ended = (self.terminated | self.timed_out).nonzero()[:, 0]
        if len(ended):
            self._before_reset()
            self.carts.place(ended)
        return self._groups(), reward, self.terminated, self.timed_out, self.extras

    def close(self):
        IsaacLab.running = False

    def _before_reset(self):
        if self.cfg.compute_final_obs:
            self.extras["final_obs"] = self._groups()

    def _groups(self):
        self.extras["amp_obs"] = self.carts.seen()
        return {"policy": self.carts.seen(), "critic": self.carts.seen().repeat(1, 2)}


class OlderIsaacLab(IsaacLab):
    """The releases that name no autoreset mode, and never give an episode's last observation."""

    metadata: ClassVar = {"render_modes": [None]}

    def _before_reset(self):
        pass


class ManiSkill(gym.Env):
    """ManiSkill's `BaseEnv`. It steps a batch of tensors, even of one, and neither truncates nor resets."""

    metadata: ClassVar = {"render_modes": []}

    def __init__(self, num_envs=1, device="cpu"):
        self.num_envs, self.device, self.carts = num_envs, torch.device(device), Carts(num_envs, device)
        self.single_observation_space, self.single_action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        batched = batch_space(self.single_action_space, num_envs)
        self.action_space = batched if num_envs > 1 else self.single_action_space

    @property
    def elapsed_steps(self):
        return self.carts.age

    def reset(self, seed=None, options=None):
        self.carts.place((options or {}).get("env_idx", torch.arange(self.num_envs)), seed)
        return self.carts.seen(), {"success": self.carts.arrived}

    def step(self, action):
        self.carts.push(torch.as_tensor(action, device=self.device).reshape(self.num_envs, -1))
        arrived, info = self.carts.arrived, {"success": self.carts.arrived}
        return self.carts.seen(), self.carts.position.clone(), arrived, torch.zeros_like(arrived), info


class ManiSkillTimeLimit(gym.Wrapper):
    """ManiSkill's own wrapper, which takes the place of Gymnasium's and is no subclass of it."""

    def __init__(self, env, max_episode_steps):
        super().__init__(env.env)
        self._max_episode_steps = env._max_episode_steps

    def step(self, action):
        obs, reward, terminated, _, info = self.env.step(action)
        return obs, reward, terminated, self.unwrapped.elapsed_steps >= self._max_episode_steps, info


class ManiSkillVectorEnv(VectorEnv):
    """`ManiSkillVectorEnv`. It writes its mode into the class of its env, even if it is told not to reset."""

    def __init__(self, env, auto_reset=True):
        self._env, self.auto_reset, self.spec, self.metadata = env, auto_reset, env.spec, env.metadata
        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            setattr(self, name, env.get_wrapper_attr(name))

    @property
    def unwrapped(self):
        return self._env.unwrapped

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed=seed, options=options)

    def step(self, actions):
        obs, reward, terminated, truncated, info = self._env.step(actions)
        if self.auto_reset and (terminated | truncated).any():
            final = {"final_observation": obs, "final_info": info}
            obs, info = self.reset(options={"env_idx": (terminated | truncated).nonzero()[:, 0]})
            info |= final
        return obs, reward, terminated, truncated, info


class ManiSkillAsPlainEnv(gym.Wrapper):
    """`CPUGymWrapper`, which makes an ordinary env of a batch of one."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = env.unwrapped.single_observation_space

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options=options)[0][0].numpy(), {}

    def step(self, action):
        *values, info = self.env.step(action)
        return *(each[0].numpy() for each in values), {"success": bool(info["success"])}


for lab in (IsaacLab, OlderIsaacLab):
    config = {"env_cfg_entry_point": f"{__name__}:IsaacLabConfig"}
    gym.register(f"{lab.__name__}-v0", lab, disable_env_checker=True, kwargs=config)
gym.register(
    "ManiSkill-v0",
    ManiSkill,
    max_episode_steps=LIMIT,
    disable_env_checker=True,
    additional_wrappers=(
        WrapperSpec("ManiSkillTimeLimit", f"{__name__}:ManiSkillTimeLimit", {"max_episode_steps": LIMIT}),
    ),
)

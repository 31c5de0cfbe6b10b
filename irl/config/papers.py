"""The published settings, which `paper` lays in place of the tuned presets. See docs/papers.md.

A figure is the paper's, or that of its authors' code where the paper gives none.
"""

import math

from msgspec import Struct

from irl.config.fields import Settings
from irl.config.presets import AMP as AMP_OBJECTIVE
from irl.config.presets import NO_CLONING


class Paper(Struct, frozen=True):
    settings: Settings
    agent: str | None = None  # the one that a method's paper uses
    with_agent: Settings = {}  # what that paper chose for this pair, which holds for no other agent


# What the defaults add to every paper, turned off.
PLAIN: Settings = {"gamma": 0.99, "averaging": 0, "policy": {"initial_std": 1.0}, "encoder": {"shift": 0}}
PLAIN_IMITATION: Settings = {
    "relations": "none",
    "discriminator": {"absorbing": False, "penalty_weight": 0, "lr_schedule": "constant"}
    | {"logit_clamp": 1000, "log_prob_clamp": 1e30},
    **NO_CLONING,
}
_PLAIN_REPLAY = {
    "critic_norm": False,
    "lr_schedule": "constant",
    "n_steps": 1,
    "recency": 1,
    "burst_steps": 1,
}
_PLAIN_TD3 = _PLAIN_REPLAY | {"critic_hidden": [400, 300], "lr": 1e-3, "saturation_weight": 0}

# Haarnoja et al., 2018, arXiv:1812.05905
SAC = Paper(
    {
        "steps": 1_000_000,
        "policy": {"hidden": [256, 256]},
        "sac": _PLAIN_REPLAY
        | {"critic_hidden": [256, 256], "batch_size": 256, "lr": 3e-4, "tau": 0.005, "actor_period": 1}
        | {"initial_temperature": 1.0},
    }
)

# Schulman et al., 2017, arXiv:1707.06347
PPO = Paper(
    {
        "steps": 1_000_000,
        "ppo": {"n_envs": 1, "rollout_steps": 2048, "batch_size": 64, "max_grad_norm": 1e30}
        | {"lr": 3e-4, "lr_schedule": "constant"},
    }
)

# Fujimoto, van Hoof and Meger, 2018, arXiv:1802.09477
TD3 = Paper(
    {
        "steps": 1_000_000,
        "policy": {"hidden": [400, 300]},
        "td3": _PLAIN_TD3 | {"batch_size": 100, "tau": 0.005},
        "exploration": {"std": 0.1, "random_share": 0, "uniform_steps": 1000},
    }
)

# Lillicrap et al., 2016, arXiv:1509.02971
DDPG = Paper(
    {
        "steps": 1_000_000,
        "policy": {"hidden": [400, 300]},
        "ddpg": _PLAIN_TD3 | {"batch_size": 64, "tau": 0.001, "actor_lr": 1e-4, "warmup_steps": 64},
        # Its sigma of 0.2 is that of one step, and `std` is where the noise settles.
        "exploration": {"noise": "ou", "pull": 0.15, "std": 0.2 / math.sqrt(1 - 0.85**2), "random_share": 0},
    }
)

# Mnih et al., 2015, Nature 518. Its code copies the target every 10,000 steps.
DQN = Paper(
    {
        "steps": 50_000_000,
        "policy": {"hidden": [512]},
        "dqn": _PLAIN_REPLAY
        | {"critic_hidden": [512], "batch_size": 32, "lr": 2.5e-4, "updates_per_step": 0.25}
        | {"warmup_steps": 50_000, "double": False, "tau": 0, "target_period": 2500},
        "exploration": {"uniform_steps": 50_000, "random_steps": 1_000_000, "random_share": 0.1},
    }
)

# Ho and Ermon, 2016, arXiv:1606.03476. PPO stands in for TRPO, on the 5000-step batches of its classic
# tasks. The discriminator takes one step on each.
GAIL = Paper(
    {"discriminator": {"reward": "softplus", "hidden": [100, 100]}},
    agent="ppo",
    with_agent={
        "steps": 1_500_000,
        "gamma": 0.995,
        "policy": {"hidden": [100, 100]},
        "ppo": {"critic_hidden": [100, 100], "gae_lambda": 0.97, "n_envs": 8, "rollout_steps": 625},
        "discriminator": {"batch_size": 5000, "updates_per_step": 1 / 5000, "lr": 0.01},
    },
)

# Fu, Luo and Levine, 2018, arXiv:1710.11248. The reward is f - log pi, and the agent adds the second
# term, with the weight of the experiments and not the derivation's 1. PPO stands in for TRPO, on the
# 2000-step batches of its pendulum.
AIRL = Paper(
    {
        "discriminator": {"shaped": True, "inputs": "state", "network": "linear"}
        | {"hidden": [32, 32], "activation": "relu"},
        "ppo": {"temperature": 0.1},
        "sac": {"initial_temperature": 0.1, "learn_temperature": False},
    },
    agent="ppo",
    with_agent={
        "steps": 400_000,
        "policy": {"hidden": [32, 32], "activation": "relu"},
        "ppo": {"n_envs": 8, "rollout_steps": 250, "kept_rollouts": 20},
        "discriminator": {"batch_size": 32, "updates_per_step": 100 / 2000},
    },
)

# Ghasemipour, Zemel and Gu, 2019, arXiv:1911.02256. Its loss is half of ours, so its penalty counts twice.
# A temperature of 1 / c is its reward scale c. It searches both for each task. Its code makes 100 updates
# after each 1000 steps.
FAIRL = Paper(
    {
        "discriminator": {
            "reward": "fairl",
            "hidden": [128, 128],
            "logit_clamp": 10,
            "penalty_weight": 2 * 0.1,
        }
    },
    agent="sac",
    with_agent={
        "steps": 16_200_000,
        "sac": {"initial_temperature": 1 / 128, "learn_temperature": False}
        | {"burst_steps": 1000, "updates_per_step": 0.1, "warmup_steps": 5000, "replay_size": 20_000},
        "discriminator": {"batch_size": 256, "updates_per_step": 0.1, "lr": 3e-4},
    },
)

# Kostrikov et al., 2019, arXiv:1809.02925
DAC = Paper(
    {"discriminator": {"hidden": [100, 100], "absorbing": True, "penalty_weight": 10.0}},
    agent="td3",
    with_agent={
        "td3": {"actor_lr_schedule": "step", "max_grad_norm": 40.0},
        "discriminator": {"batch_size": 100, "updates_per_step": 1.0},
    },
)

# Peng et al., 2021, arXiv:2104.02180. Its penalty of 10 is halved in its loss. Adam stands in for its SGD.
AMP = Paper(
    AMP_OBJECTIVE
    | {"discriminator": AMP_OBJECTIVE["discriminator"] | {"hidden": [1024, 512], "penalty_weight": 5.0}},
    agent="ppo",
    with_agent={
        "steps": 100_000_000,
        "policy": {"hidden": [1024, 512], "activation": "relu"},
        "ppo": {"critic_hidden": [1024, 512], "n_envs": 16, "rollout_steps": 256, "kept_rollouts": 24}
        | {"batch_size": 256, "epochs": 1, "clip_range": 0.02, "lr": 5e-5},
        "discriminator": {"batch_size": 256, "updates_per_step": 1 / 256, "lr": 1e-5},
    },
)

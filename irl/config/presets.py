"""How kinds of job and of task depart from the default settings."""

from typing import Any

Settings = dict[str, Any]

NO_CLONING: Settings = {"cloning": {"steps": 0, "weight": 0}}

# A smooth network carries its few demos over to a new goal or start, where ReLUs go astray.
CLONING: Settings = {"policy": {"activation": "silu"}}
RESTARTS: Settings = {"restarts": 12}

# What lets the default method reach the demos' level and stay there. A zero-centred penalty lets the
# reward's slope vanish as the policy nears the demos. The worst ending is as bad as the worst state, so
# that no fall is a way out.
STEADY: Settings = {
    "gamma": 0.98,
    "averaging": 5000,
    "cloning": RESTARTS,
    "discriminator": {"reward": "asinh", "penalty": "zero-centred", "penalty_weight": 0.3}
    | {"endings": True, "absorbing_clamp": 10.0},
    "sac": {"centering": True, "critic_scale": 5.0, "backup_entropy": False},
}

# An env's own reward is sparser than a discriminator's, so it needs a longer horizon and more exploring.
EXPERT: Settings = {"gamma": 0.99, "policy": {"initial_std": 1.0}}

# GAIL, AIRL and FAIRL pull more gently than the default, whose anchor would hold them to a poor clone.
LIGHT_ANCHOR: Settings = {"cloning": {"anchor_weight": 10.0, **RESTARTS}}

# With less noise than this, a hopper settles for standing still or for one long dive.
STEADY_EXPERT: Settings = {
    "averaging": 5000,
    "sac": {"centering": True, "critic_scale": 10.0, "backup_entropy": False, "tau": 0.02}
    | {"target_entropy": -0.25, "calm_share": 0},
}

# Convolutions cost a hundred times what a vector's layers do, and a frame takes that much more memory.
_FRUGAL = {"batch_size": 32, "n_steps": 1, "updates_per_step": 0.5, "replay_size": 100_000}
IMAGES: Settings = dict.fromkeys(("sac", "td3", "ddpg", "dqn"), _FRUGAL)
IMITATING_IMAGES: Settings = {
    **IMAGES,
    "discriminator": {"batch_size": 32},
    "cloning": {"batch_size": 32, "lr": 1e-3},  # at the usual rate, a CNN sometimes learns nothing
}

FAMILY: Settings = {"policy": {"task_heads": True}}

SEVERAL_AGENTS: Settings = {"policy": {"agents": "separate"}}

POINT_SETS: Settings = {
    "discriminator": {"inputs": "state", "absorbing": False, "updates_per_step": 1, "lr_schedule": "linear"}
}

WITHOUT_ACTIONS: Settings = {"discriminator": {"inputs": "state-next"}, **NO_CLONING}

# Its reward is never negative, so an early end is its own penalty, and there is no absorbing state.
AMP: Settings = {
    "task_weight": 0.5,
    "discriminator": {"inputs": "state-next", "loss": "least-squares", "reward": "amp", "absorbing": False}
    | {"penalty": "r1", "penalty_weight": 5.0, "activation": "relu"},
    **NO_CLONING,
}

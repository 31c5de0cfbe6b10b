"""How kinds of job and of task depart from the default settings."""

from typing import Any

Settings = dict[str, Any]

NO_MATCHING: Settings = {"matching": {"weight": 0}}
NO_CLONING: Settings = {"cloning": {"steps": 0, "weight": 0}}

# An env's own reward is sparser than a discriminator's, so it needs a longer horizon and more exploring.
EXPERT: Settings = {"gamma": 0.99, "policy": {"initial_std": 1.0}}

# Convolutions cost a hundred times what a vector's layers do, and a frame takes that much more memory.
_FRUGAL = {"batch_size": 32, "n_steps": 1, "updates_per_step": 0.5, "replay_size": 100_000}
IMAGES: Settings = dict.fromkeys(("sac", "td3", "ddpg", "dqn"), _FRUGAL)
IMITATING_IMAGES: Settings = {
    **IMAGES,
    "discriminator": {"batch_size": 32},
    "cloning": {"batch_size": 32},
    **NO_MATCHING,
}

FAMILY: Settings = {"policy": {"task_heads": True}}
# One mean over all tasks says nothing of any of them.
IMITATING_FAMILY: Settings = {**FAMILY, **NO_MATCHING}

POINT_SETS: Settings = {
    "discriminator": {"inputs": "state", "absorbing": False, "updates_per_step": 1, "lr_schedule": "linear"}
}

WITHOUT_ACTIONS: Settings = {"discriminator": {"inputs": "state-next"}, **NO_CLONING}

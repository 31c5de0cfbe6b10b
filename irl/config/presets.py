"""How kinds of job and of task depart from the default. `resolve.py` lays them in order."""

from irl.config.fields import Settings
from irl.config.layers import merge

NO_CLONING: Settings = {"cloning": {"steps": 0, "weight": 0}}

# The mean reward of a policy that begins at random is far from zero, and keeps moving.
FROM_SCRATCH: Settings = {"sac": {"centering": True}}
UNCLONED: Settings = {"policy": {"activation": "relu"}, **FROM_SCRATCH}  # SiLU is there for the clone

# SAC's own targets and DAC's own discriminator: what the default adds to each is turned off.
PLAIN_SAC: Settings = {"sac": {"centering": False, "backup_entropy": True}}
PLAIN_DISCRIMINATOR: Settings = {
    "discriminator": {
        "reward": "logit",
        "penalty": "two-sided",
        "penalty_weight": 1.0,
        "endings": False,
        "absorbing_clamp": 5.0,
    }
}

# A first layer that is narrower than the observation has to drop some of it. With no clone to start
# from, narrow networks also settle on a poor gait of many joints.
MANY_COLUMNS = 64
WIDE_NETWORKS: Settings = {"policy": {"hidden": [128, 128]}, "sac": {"critic_hidden": [128, 128]}}
# So many columns give the policy away until late, so its mean reward is far from zero even from a clone.
# It also needs more practice at setting off than whole episodes give. A smaller body loses time by that.
WIDE_BODY: Settings = merge(WIDE_NETWORKS, FROM_SCRATCH) | {"cloning": {"cut_episodes": True}}

# Noise in many joints adds up, until the critics never see the states that the saved policy is in.
MANY_JOINTS = 4
CALM_EPISODES: Settings = {"sac": {"calm_share": 0.5}}

# An env's own reward is sparser than a discriminator's, so it needs a longer horizon and more exploring.
EXPERT: Settings = {"gamma": 0.99, "policy": {"initial_std": 1.0}}

# Where steps are short, white noise cancels out before it has moved anything, and a second is many steps.
# A hopper that looks so far from the start settles for standing still, and one that never does, for a dive.
FAST_FPS = 100
LASTING_NOISE: Settings = {"noise_correlation": 0.8}
FAST_ENV: Settings = {"gamma": 0.995, "sac": {"horizon_steps": 50_000, **LASTING_NOISE}}

# Convolutions cost a hundred times what a vector's layers do, and a frame takes that much more memory.
_FRUGAL = {"batch_size": 32, "n_steps": 1, "updates_per_step": 0.5, "replay_size": 100_000}
IMAGES: Settings = dict.fromkeys(("sac", "td3", "ddpg", "dqn"), _FRUGAL)
IMITATING_IMAGES: Settings = {
    **IMAGES,
    "discriminator": {"batch_size": 32},
    "cloning": {"batch_size": 32, "lr": 1e-3},  # at the usual rate, a CNN sometimes learns nothing
}

# A base takes the place of the clone, as the policy's start and as its anchor while the critic is young.
# A controller pushes back against a small correction, which then cannot move where it settles.
CORRECTING: Settings = {"policy": {"correction": 0.5, "activation": "silu"}}
BASE_ANCHOR: Settings = {"steps": 0, "anchor_episodes": 12.0}

# A flow's error on held-out episodes stops falling long before its play stops improving.
PEOPLE: Settings = {
    "policy": {"head": "flow", "whitened": True, "frames": 2, "hidden": [256, 256, 256]},
    "cloning": {"batch_size": 256, "lr": 2e-3},
    "validation": {"share": 0.0},
    "relations": "none",
}
# The reward can hardly tell such a clone from its demos, so a correction that was let go would follow noise.
CORRECTING_PEOPLE: Settings = {"cloning": {"weight": 0.0, "anchor_weight": 10.0, "anchor_episodes": None}}

FAMILY: Settings = {"policy": {"task_heads": True}}

SEVERAL_AGENTS: Settings = {"policy": {"agents": "separate"}}

POINT_SETS: Settings = {
    "discriminator": {"inputs": "state", "absorbing": False, "updates_per_step": 1, "lr_schedule": "linear"}
}

WITHOUT_ACTIONS: Settings = {"discriminator": {"inputs": "state-next"}, **NO_CLONING}

# Its reward is never negative, so an early end is its own penalty, and there is no absorbing state.
# The paper's penalty, of 5, leaves the reward nearly flat on frames that are narrower than a whole body's.
AMP: Settings = {
    "task_weight": 0.5,
    "discriminator": {"inputs": "state-next", "loss": "least-squares", "reward": "amp", "absorbing": False}
    | {"penalty": "r1", "penalty_weight": 0.5, "activation": "relu"},
    **NO_CLONING,
}

"""How each job, agent and method departs from the schema's defaults, which are `dac` with SAC."""

from typing import Any

Settings = dict[str, Any]

# They train no noise, so a sample from their actor would mean nothing.
DETERMINISTIC: Settings = {"policy": {"state_dependent_std": False, "deterministic": True}}

AGENTS: dict[str, Settings] = {
    "sac": {},
    "ppo": {
        "steps": 300_000,
        "averaging": 0,
        "policy": {"activation": "tanh", "initial_std": 0.5, "state_dependent_std": False},
    },
    "td3": DETERMINISTIC,
    "ddpg": DETERMINISTIC,
    "dqn": DETERMINISTIC,
    "mpc": {"steps": 10_000, "averaging": 0, "eval": {"episodes": 5}},
    "hybrid": {"steps": 10_000, "eval": {"episodes": 5}, "hybrid": {"warmup_steps": 200}},
}
SOFT_DQN: Settings = {"policy": {"deterministic": False}}

# An env's own reward is sparser than a discriminator's, so it needs a longer horizon and more exploring.
EXPERT: Settings = {"gamma": 0.99, "policy": {"initial_std": 1.0}}

_PLAIN_SAC = {"lr_schedule": "constant", "target_entropy": -1.0, "calm_share": 0}
EXPERT_BY_AGENT: dict[str, Settings] = {
    "sac": {"sac": _PLAIN_SAC},
    "hybrid": {"hybrid": _PLAIN_SAC},
    "mpc": {},
    "ppo": {},
    "td3": {"exploration": {"random_steps": 2000}},
    "ddpg": {"exploration": {"random_steps": 2000}},
    "dqn": {"exploration": {"random_steps": 10_000}},
}

NO_MATCHING: Settings = {"matching": {"weight": 0}}
NO_CLONING: Settings = {"cloning": {"steps": 0, "weight": 0}}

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

IMITATION_BY_AGENT: dict[str, Settings] = {
    "ppo": {
        "discriminator": {"updates_per_step": 0.05, "lr_schedule": "constant"},
        "cloning": {"weight": 1.0, "anchor_weight": 0},
        **NO_MATCHING,
    },
    "mpc": NO_MATCHING,
    "hybrid": NO_MATCHING,
}

METHODS: dict[str, Settings] = {
    "gail": {"discriminator": {"reward": "softplus"}, **NO_MATCHING},
    # The agent's entropy term stands in for the -log pi of AIRL's reward.
    "airl": {"discriminator": {"shaped": True}, "ppo": {"entropy_weight": 0.01}, **NO_MATCHING},
    # The formula peaks at h = -1, so the learner stays where the logit is about -1. Only a sharp
    # discriminator puts that close to the demos, and the floor keeps it from being repelled there.
    # Far away the formula is nearly flat, so the learner has to explore more.
    "fairl": {
        "discriminator": {
            "reward": "fairl",
            "reward_floor": 0,
            "penalty_weight": 0.003,
            "lr": 3e-3,
            "activation": "relu",
        },
        "policy": {"initial_std": 1.0},
        **NO_MATCHING,
    },
    "dac": {},
    "w1": {"discriminator": {"loss": "wasserstein", "penalty_weight": 10.0}, **NO_MATCHING},
    # A free-form reward is right only where the learner has been, and a fresh agent goes elsewhere. One
    # hill slopes towards the demos everywhere. Cloning would hide the bad states that set its slopes.
    "concave": {
        "discriminator": {
            "network": "concave",
            "inputs": "state",
            "penalty": "one-sided",
            "logit_clamp": 30,
            "lr": 3e-3,
        },
        "policy": {"initial_std": 1.0},
        **NO_CLONING,
        **NO_MATCHING,
    },
    "firl": {"discriminator": {"inputs": "state", "memory": 5000}, **NO_MATCHING},
    # Sampled, its gradient is that of a critic's loss on fresh rollouts. The penalty is only a prior.
    "maxent": {
        "discriminator": {
            "inputs": "state",
            "loss": "wasserstein",
            "memory": 5000,
            "penalty": "zero-centred",
            "penalty_weight": 0.1,
            "lr": 3e-4,
            "updates_per_step": 0.05,
        },
        **NO_MATCHING,
    },
    # Shapes have fine detail, and a short horizon keeps the policy from settling on the best-paid spot.
    "smm": {
        "gamma": 0.9,
        "discriminator": {
            "inputs": "state",
            "activation": "relu",
            "penalty": "zero-centred",
            "penalty_weight": 0.001,
        },
        "policy": {"initial_std": 1.0, "activation": "relu", "state_dependent_std": True},
        "ppo": {"entropy_weight": 0.01},
        **NO_CLONING,
        **NO_MATCHING,
    },
    "bc": {},
    "dagger": {"steps": 10_000},
    "sqil": {},
}


# A table of rewards, in the units of a soft-optimal agent at temperature 1.
EXACT_MAXENT: Settings = {
    "discriminator": {"hidden": [], "lr": 0.05, "logit_clamp": 1000, "absorbing": False},
    "cloning": {"lr": 3e-3},
}

# No step starts from a terminal state, so a reward on states alone could not tell a goal from a pit.
PAID_ON_ARRIVAL: Settings = {"discriminator": {"inputs": "state-next"}}

POINT_SETS: Settings = {
    "discriminator": {"inputs": "state", "absorbing": False, "updates_per_step": 1, "lr_schedule": "linear"}
}

WITHOUT_ACTIONS: Settings = {"discriminator": {"inputs": "state-next"}, **NO_CLONING}

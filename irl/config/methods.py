"""The methods: a row for each, which holds only what defines it, and the sections of those that have one."""

from typing import Annotated, Any, Literal

from msgspec.structs import replace

from irl.config import papers, presets
from irl.config.agents import SINGLE_STEPS
from irl.config.fields import (
    SCHEDULE,
    BatchSize,
    Count,
    Discount,
    Fraction,
    Positive,
    Ratio,
    Schedule,
    Section,
    Settings,
    Span,
    Weight,
    Widths,
    at_most,
    doc,
)
from irl.config.rows import Need, Row

Divergence = Literal["forward-kl", "reverse-kl", "js"]


def _adversarial(paper: papers.Paper | None, **preset: Any) -> Row:
    return Row("irl.methods.adversarial:Adversarial", offers=("discriminator",), preset=preset, paper=paper)


# A reward that is never negative makes a fall cheap, so the default's anchor would hold it to a poor clone.
_LIGHT_ANCHOR = {"cloning": {"anchor_weight": 10.0}}

DAC = _adversarial(papers.DAC)
GAIL = replace(_adversarial(papers.GAIL, discriminator={"reward": "softplus"}), on_demos=_LIGHT_ANCHOR)
# The agent's entropy term stands in for the -log pi of AIRL's reward. That reward must be linear for its
# shaping to telescope, so a tighter bound makes a fall cost what it does under DAC's asinh.
AIRL = _adversarial(
    papers.AIRL,
    discriminator={"shaped": True, "reward": "logit", "absorbing_clamp": 5.0},
    ppo={"entropy_weight": 0.01},
)
# The formula peaks at h = -1, so the policy stays where the logit is about -1. Only a sharp
# discriminator puts that close to the demos, and the floor keeps it from being repelled there.
FAIRL = replace(
    _adversarial(papers.FAIRL, discriminator={"reward": "fairl", "reward_floor": 0, "penalty_weight": 0.003}),
    on_demos=_LIGHT_ANCHOR,
    alone={"discriminator": {"activation": "relu", "lr": 3e-3}},
)
AMP = _adversarial(papers.AMP, **presets.AMP)
# WGAN-GP's critic, whose output is the reward.
W1 = _adversarial(
    None,
    discriminator={"loss": "wasserstein", "reward": "logit", "penalty": "two-sided", "penalty_weight": 10.0},
)
# A free-form reward is right only where the policy has been, and a fresh agent goes elsewhere. One
# hill slopes towards the demos everywhere. Cloning would hide the bad states that set its slopes.
# With the default's SAC, the reward is less like the true one, and some fresh agents learn nothing from it.
CONCAVE = _adversarial(
    None,
    discriminator={"network": "concave", "inputs": "state", "reward": "logit", "logit_clamp": 30}
    | {"penalty": "one-sided", "lr": 3e-3},
    policy={"initial_std": 1.0},
    **presets.PLAIN_SAC,
    **presets.NO_CLONING,
)
# Shapes have fine detail, and a short horizon keeps the policy from settling on the best spot.
# To spread over a target, it needs the reward of its own last rollout, and so an on-policy agent.
SMM = Row(
    "irl.methods.adversarial:StateMarginalMatching",
    needs=("points",),
    offers=("discriminator",),
    preset={
        "gamma": 0.9,
        "discriminator": {
            "inputs": "state",
            "reward": "logit",
            "activation": "relu",
            "penalty_weight": 0.001,
        },
        "policy": {"initial_std": 1.0, "activation": "relu", "state_dependent_std": True},
        "ppo": {"entropy_weight": 0.01},
        **presets.NO_CLONING,
    },
    agent="ppo",
)
SQIL = Row("irl.methods.sqil:SQIL", needs=("actions", "replay"))

# f-IRL and MaxEnt IRL learn one plain function of the state, from the policy's recent steps.
_STATE_REWARD: Settings = {"inputs": "state", "reward": "logit", "endings": False, "memory": 5000}
_ONE_REWARD = {
    "learns one plain reward": {f"discriminator.{name}": False for name in ("shaped", "three_way", "endings")}
}


class FIRLConfig(Section, frozen=True):
    divergence: Annotated[Divergence, doc("f-divergence between the state marginals")] = "reverse-kl"
    horizon: Annotated[Span, doc("steps in a trajectory")] = 16
    trajectories: Annotated[Count, at_most(100_000), doc("of each side in an update")] = 16
    memory: Annotated[Count, doc("draw policy trajectories from the last N env steps")] = 5000
    penalty_weight: Annotated[Weight, doc("weight of the reward's squared gradient norm")] = 0.1
    lr: Annotated[Positive, doc("learning rate of the reward")] = 3e-4
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Ratio, doc("updates of the reward for each env step")] = 0.05


FIRL = Row(
    "irl.methods.firl:FIRL",
    offers=("discriminator",),
    # With the default's penalty, discount and SAC, some fresh agents learn nothing from its reward.
    preset={
        "gamma": 0.97,
        "discriminator": presets.PLAIN_DISCRIMINATOR["discriminator"] | _STATE_REWARD,
        **presets.PLAIN_SAC,
    },
    fixes=_ONE_REWARD | {"reads a density ratio from its discriminator": {"discriminator.loss": "logistic"}},
)


class MaxEntConfig(Section, frozen=True):
    exact: Annotated[bool | None, doc("solve the MDP; by default where it is finite")] = None
    iterations: Annotated[Count, at_most(10_000_000), doc("gradient steps of the exact method")] = 500
    prior_std: Annotated[Positive, doc("std of its Gaussian prior on the reward's weights")] = 3.0


# Sampled, its gradient is that of a critic's loss on fresh rollouts. The penalty is only a prior.
_SAMPLED: Settings = {"loss": "wasserstein", "penalty_weight": 0.1, "lr": 3e-4, "updates_per_step": 0.05}
MAXENT = replace(_adversarial(None, discriminator=_STATE_REWARD | _SAMPLED), fixes=_ONE_REWARD)
# A table of rewards, in the units of a soft-optimal agent at temperature 1.
EXACT_MAXENT = Row(
    "irl.methods.maxent:ExactMaxEnt",
    needs=("actions",),
    offers=("discriminator", "policy", "offline"),
    preset={
        "gamma": 0.97,  # at which the bundled gridworld's expert is soft-optimal
        "discriminator": _STATE_REWARD | {"hidden": [], "lr": 0.05, "logit_clamp": 1000, "absorbing": False},
        "cloning": {"lr": 3e-3, "lr_schedule": "constant"},
    },
    fixes=_ONE_REWARD | {"solves single steps when it is exact": SINGLE_STEPS},
)


class ValidationConfig(Section, frozen=True):
    """Early stopping of bc."""

    share: Annotated[Discount | None, doc("of the episodes that bc holds out; 0.1 with no env")] = None
    every: Annotated[Count, doc("updates between measurements of validation_error")] = 250
    patience: Annotated[Count, doc("stop after this many measurements in which it does not fall")] = 8


class AdvantageWeightingConfig(Section, frozen=True):
    """What the methods that learn from the demos' rewards share."""

    beta: Annotated[Weight, doc("inverse temperature, per deviation of the advantages")] = 2.0
    max_weight: Annotated[Positive, doc("bound on a transition's weight")] = 5.0
    return_weighting: Annotated[
        Weight, doc("log of how much more often the best episode is drawn than the worst")
    ] = 5.0
    critic_hidden: Annotated[Widths, doc("widths of the value networks' hidden layers")] = (64, 64)
    batch_size: Annotated[BatchSize, doc("transitions in an update")] = 256
    lr: Annotated[Positive, doc("learning rate")] = 3e-3
    lr_schedule: Annotated[Schedule, doc("its schedule, over the updates")] = "linear"


class MARWILConfig(AdvantageWeightingConfig, frozen=True):
    n_steps: Annotated[Count, doc("most steps in a return, after which it bootstraps")] = 1000


class IQLConfig(AdvantageWeightingConfig, frozen=True):
    expectile: Annotated[Discount, doc("of the Q-values that V fits; 0.5 is SARSA")] = 0.7
    tau: Annotated[Fraction, doc("Polyak averaging rate of the target critics")] = 0.02
    n_steps: Annotated[Count, doc("length of the n-step return")] = 5


def _offline(code: str, *needs: Need, **preset: Any) -> Row:
    policy = {"hidden": [128, 128], "activation": "silu", "initial_std": 0.3, "state_dependent_std": False}
    return Row(
        code,
        needs=("actions", *needs),
        offers=("policy", "offline", "updates"),
        preset={"steps": 20_000, "gamma": 0.99, "averaging": 1000, "policy": policy, **preset},
        fixes={"holds no action, but can predict a policy.chunk": {"policy.action_repeat": 1}},
        agent="sac",
    )


BC = Row("irl.cloning.bc:BC", needs=("actions",), offers=("policy", "offline"))  # the warm start alone
VALIDATED_BC = _offline(
    "irl.cloning.bc:ValidatedBC", cloning={"batch_size": 128, "lr": 3e-3}, log={"every": 250}
)
MARWIL = _offline("irl.methods.marwil:MARWIL", "rewards")
IQL = _offline("irl.methods.iql:IQL", "rewards", steps=30_000)


class DAggerConfig(Section, frozen=True):
    round_steps: Annotated[Count, doc("env steps between rounds of labelling and cloning")] = 250
    updates_per_step: Annotated[Ratio, doc("updates for each env step")] = 8.0


DAGGER = Row(
    "irl.methods.dagger:DAgger",
    needs=("actions", "expert"),
    offers=("policy",),
    preset={"steps": 10_000},
    fixes={"labels every step": {"policy.action_repeat": 1, "subsample": 1}},
    agent="sac",
)


class IDQLConfig(Section, frozen=True):
    expectile: Annotated[Discount, doc("of the Q-values that V fits; 0.5 is SARSA")] = 0.9
    batch_size: Annotated[BatchSize, doc("chunks in an update")] = 256
    updates_per_step: Annotated[Ratio, doc("updates for each env step")] = 0.25
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "linear"


IDQL = Row(
    "irl.methods.idql:IDQL",
    needs=("actions", "destination", "vectors", "continuous", "one task", "plain envs"),
    offers=("policy",),
    preset={
        "averaging": 0,
        "policy": presets.PEOPLE["policy"] | {"chunk": 8, "played": 4, "draws": 16},
        "cloning": presets.PEOPLE["cloning"] | {"steps": 20_000},
        "relations": "none",
    },
    fixes={
        "chooses among the chunks of a whitened flow": {
            "policy.head": "flow",
            "policy.whitened": True,
            "policy.action_repeat": 1,
            "policy.agents": "joint",
            "subsample": 1,
        },
        "learns its own clone": {"start.actor": None},
    },
    agent="sac",
)


MAIN_METHODS = {
    "gail": GAIL,
    "airl": AIRL,
    "fairl": FAIRL,
    "dac": DAC,
    "amp": AMP,
    "w1": W1,
    "concave": CONCAVE,
    "firl": FIRL,
    "maxent": MAXENT,
    "smm": SMM,
    "bc": BC,
    "marwil": MARWIL,
    "iql": IQL,
    "idql": IDQL,
    "dagger": DAGGER,
    "sqil": SQIL,
}

"""Settings of the methods other than the default."""

from typing import Annotated, Literal

from irl.config.default import CloningConfig as CloningConfig
from irl.config.default import DiscriminatorConfig as DiscriminatorConfig
from irl.config.default import Inputs as Inputs
from irl.config.default import Norm as Norm
from irl.config.default import Penalty as Penalty
from irl.config.default import RewardConfig as RewardConfig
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
    Span,
    Weight,
    Widths,
    at_most,
    doc,
)

Divergence = Literal["forward-kl", "reverse-kl", "js"]


class FIRLConfig(Section, frozen=True):
    divergence: Annotated[Divergence, doc("f-divergence between the state marginals")] = "reverse-kl"
    horizon: Annotated[Span, doc("steps in a trajectory")] = 16
    trajectories: Annotated[
        Count, at_most(100_000), doc("expert trajectories in an update, and as many policy ones")
    ] = 16
    memory: Annotated[Count, doc("draw policy trajectories from the last N env steps")] = 5000
    penalty_weight: Annotated[Weight, doc("weight of the reward's squared gradient norm")] = 0.1
    lr: Annotated[Positive, doc("learning rate of the reward")] = 3e-4
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Ratio, doc("updates of the reward for each env step")] = 0.05


class MaxEntConfig(Section, frozen=True):
    exact: Annotated[bool | None, doc("solve the MDP, with no env steps; by default where it is finite")] = (
        None
    )
    iterations: Annotated[Count, at_most(10_000_000), doc("gradient steps of the exact method")] = 500
    prior_std: Annotated[Positive, doc("std of its Gaussian prior on the reward's weights")] = 3.0


class ValidationConfig(Section, frozen=True):
    """Early stopping of bc."""

    share: Annotated[Discount | None, doc("share of the episodes that bc holds out; 0.1 without an env")] = (
        None
    )
    every: Annotated[Count, doc("updates between measurements of validation_error")] = 250
    patience: Annotated[Count, doc("stop after this many measurements in which it does not fall")] = 8


class AdvantageWeightingConfig(Section, frozen=True):
    """What the methods that learn from the demos' rewards share."""

    beta: Annotated[
        Weight, doc("inverse temperature, per deviation of the advantages; 0 is plain cloning")
    ] = 2.0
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
    expectile: Annotated[
        Discount, doc("of the Q-values that V fits; 0.5 is SARSA, and near 1 Q-learning")
    ] = 0.7
    tau: Annotated[Fraction, doc("Polyak averaging rate of the target critics")] = 0.02
    n_steps: Annotated[Count, doc("length of the n-step return")] = 5


class DAggerConfig(Section, frozen=True):
    round_steps: Annotated[Count, doc("env steps between rounds of labelling and cloning")] = 250
    updates_per_step: Annotated[Ratio, doc("updates for each env step")] = 8.0


class MatchingConfig(Section, frozen=True):
    weight: Annotated[Weight, doc("weight of the feature-matching reward on the mean state; try 3")] = 0.0
    memory: Annotated[Count, doc("env steps over which the policy's mean state is taken")] = 10_000
    delay: Annotated[Count, doc("env steps before it starts, and as many to reach full weight")] = 30_000

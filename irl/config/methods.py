"""Settings of the ways to learn from demos: rewards, discriminators and cloning."""

from typing import Annotated, Literal

from irl.config.fields import (
    OWN,
    SCHEDULE,
    Activation,
    BatchSize,
    Count,
    Discount,
    Fraction,
    Logit,
    Natural,
    Positive,
    Ratio,
    Schedule,
    Section,
    Signed,
    Span,
    Weight,
    Widths,
    at_most,
    doc,
    one_of,
)

Norm = Literal["none", "batch", "layer", "spectral"]
Inputs = Literal["state-action", "state", "state-next"]
Network = one_of(["mlp", "residual", "concave", "linear"], OWN)
Loss = one_of(["logistic", "wasserstein", "least-squares"], OWN)
Formula = one_of(["logit", "softplus", "asinh", "log-d", "fairl", "amp", "constant"], OWN)
Penalty = Literal["two-sided", "one-sided", "zero-centred", "r1"]
Divergence = Literal["forward-kl", "reverse-kl", "js"]


class RewardConfig(Section, frozen=True):
    """What a reward network computes. Reward files store these."""

    inputs: Annotated[Inputs, doc("what the reward depends on")] = "state-action"
    columns: Annotated[tuple[Natural, ...], doc("observation columns to use; none means all")] = ()
    network: Annotated[str, Network, doc("architecture")] = "mlp"
    hidden: Annotated[Widths, doc("widths of the hidden layers or residual blocks")] = (64, 64)
    activation: Annotated[Activation, doc("activation function")] = "tanh"
    norm: Annotated[Norm, doc("normalisation inside the network")] = "none"
    shaped: Annotated[bool, doc("AIRL's structure: g + gamma V(s') - V(s) - log pi")] = False
    three_way: Annotated[bool, doc("add a class of uniform samples; the reward is 0 where it wins")] = False
    reward: Annotated[str, Formula, doc("formula that turns the logit into a reward")] = "logit"
    logit_clamp: Annotated[Logit, doc("bound on the logit that enters the formula")] = 10.0
    reward_floor: Annotated[Signed | None, doc("lower bound on the reward")] = None
    absorbing: Annotated[bool, doc("reward the absorbing state after a termination, as DAC does")] = True
    endings: Annotated[bool, doc("tell terminations that are like the demos' from all others")] = False


class DiscriminatorConfig(RewardConfig, frozen=True):
    """With how it is trained."""

    frames: Annotated[
        Count | None,
        at_most(1000),
        doc("read windows of this many frames of motion, in place of transitions"),
    ] = None
    info: Annotated[str | None, doc("read the frames from this entry of the env's info")] = None
    loss: Annotated[str, Loss, doc("objective; logistic is binary cross-entropy")] = "logistic"
    absorbing_clamp: Annotated[Logit, doc("usual bound on the absorbing state's logit")] = 5.0
    log_prob_clamp: Annotated[Positive, doc("bound on the log pi in AIRL's logit")] = 3.0
    penalty: Annotated[Penalty, doc("gradient penalty; two-sided is WGAN-GP's, r1 AMP's")] = "two-sided"
    penalty_weight: Annotated[Weight, doc("weight of the gradient penalty")] = 1.0
    batch_size: Annotated[BatchSize, doc("size of the expert batch, and of the policy batch")] = 128
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Ratio, doc("updates for each env step")] = 0.25
    memory: Annotated[Count | None, doc("draw policy batches from the last N env steps; by default all")] = (
        None
    )
    uniform_range: Annotated[Positive, doc("half-width of the three-way box, in the target's deviations")] = (
        3.0
    )

    @property
    def reads_windows(self) -> bool:
        return bool(self.frames or self.info)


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


class CloningConfig(Section, frozen=True):
    steps: Annotated[
        Natural, at_most(10_000_000), doc("updates of behavioural cloning (BC) pretraining; 0 turns it off")
    ] = 2000
    weight: Annotated[Weight, doc("weight of the BC regulariser in the actor's loss; 0 turns it off")] = 5.0
    anchor_weight: Annotated[
        Weight, doc("weight of the anchor, a penalty towards the BC policy; 0 turns it off")
    ] = 100.0
    anchor_episodes: Annotated[
        Positive | None, doc("make it uniform, and fade by 1/e in this many episodes per action dimension")
    ] = None
    batch_size: Annotated[BatchSize, doc("demo transitions in an update")] = 64
    lr: Annotated[Positive, doc("learning rate of BC pretraining")] = 5e-3
    lr_schedule: Annotated[Schedule, doc("its schedule, over the updates")] = "linear"
    restarts: Annotated[Natural, doc("further clones to try in the env, if the first falls early")] = 0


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

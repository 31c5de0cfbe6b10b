"""Settings of the policy, and of the agents that optimize it."""

from typing import Annotated, Literal

from irl.config.fields import (
    SCHEDULE,
    Activation,
    Count,
    Discount,
    Fraction,
    Natural,
    Positive,
    Recency,
    Schedule,
    Section,
    Signed,
    Weight,
    doc,
)

Trunk = Literal["shared", "mixture", "orthogonal"]


class PolicyConfig(Section, frozen=True):
    hidden: Annotated[tuple[Count, ...], doc("widths of the hidden layers")] = (64, 64)
    activation: Annotated[Activation, doc("nonlinearity")] = "relu"
    initial_std: Annotated[Positive, doc("action noise at the start, before squashing")] = 0.3
    state_dependent_std: Annotated[bool, doc("let the noise depend on the observation")] = True
    deterministic: Annotated[
        bool, doc("never sample its actions when it is used; on for td3, ddpg and dqn")
    ] = False
    frames: Annotated[Count, doc("observations that it sees at once, the newest last")] = 1
    memory: Annotated[Natural, doc("size of a recurrent state, for ppo; 0 turns it off")] = 0
    action_repeat: Annotated[Count, doc("env steps for which each action is held")] = 1
    trunk: Annotated[Trunk, doc("for several tasks: one network, or a mixture of experts")] = "shared"
    experts: Annotated[Count, doc("networks in that mixture")] = 4
    task_heads: Annotated[bool, doc("give each task an output layer of its own")] = False


class EncoderConfig(Section, frozen=True):
    """What comes before each network. Policy and reward files store these."""

    channels: Annotated[tuple[Count, ...], doc("of an image's convolutions, which each halve its sides")] = (
        16,
        32,
        32,
    )
    features: Annotated[Count, doc("numbers that an image is reduced to")] = 32
    shift: Annotated[Natural, doc("pixels by which replayed images are moved at random")] = 1
    own: Annotated[bool, doc("is set where a torch module was passed from Python, as `network`")] = False


class OffPolicyConfig(Section, frozen=True):
    """What the agents that learn from replay share."""

    critic_hidden: Annotated[tuple[Count, ...], doc("widths of the critics' hidden layers")] = (64, 64)
    batch_size: Annotated[Count, doc("transitions in an update")] = 128
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    tau: Annotated[Fraction, doc("how far the target networks move in an update")] = 0.01
    updates_per_step: Annotated[Positive, doc("updates of the critics for each env step")] = 1.0
    n_steps: Annotated[Count, doc("rewards in a target, before it bootstraps")] = 3
    recency: Annotated[Recency, doc("1 samples replay evenly; more favours the newest transitions")] = 2.5
    burst_steps: Annotated[Count, doc("steps of each env between bursts of updates")] = 20
    warmup_steps: Annotated[Natural, doc("env steps before the first update")] = 1000
    replay_size: Annotated[Count, doc("transitions kept")] = 1_000_000
    n_envs: Annotated[Count, doc("envs stepped side by side")] = 1


Critics = Annotated[Count, doc("critics in the ensemble")]
ActorPeriod = Annotated[Count, doc("updates of the critics for each one of the actor")]
TargetNoise = Annotated[Weight, doc("deviation of the noise on the target's action")]


class SACConfig(OffPolicyConfig, frozen=True):
    critics: Critics = 2
    actor_period: ActorPeriod = 2
    initial_temperature: Annotated[Positive, doc("weight of the entropy at the start")] = 0.1
    target_entropy: Annotated[Signed, doc("entropy to hold, per dimension of a continuous action")] = -0.75
    discrete_entropy: Annotated[Fraction, doc("entropy to hold, as a share of a uniform choice's")] = 0.5
    calm_share: Annotated[Fraction, doc("share of episodes that are collected without noise")] = 0.5


class HybridConfig(SACConfig, frozen=True):
    """SAC's, for the agents that advise the planner."""

    agents: Annotated[Count, doc("SAC agents that propose plans")] = 1


class MPCConfig(Section, frozen=True):
    """The planner of mpc and hybrid. Policy files store these."""

    horizon: Annotated[Count, doc("steps in a plan")] = 20
    candidates: Annotated[Count, doc("plans that are tried in an iteration")] = 64
    elites: Annotated[Count, doc("the best of them, to which the next distribution is fitted")] = 8
    iterations: Annotated[Count, doc("of the cross-entropy method, for each action")] = 3
    warm_start: Annotated[bool, doc("begin from what is left of the last plan")] = True
    std: Annotated[Positive, doc("spread of the first candidates, where actions span -1 to 1")] = 0.6
    smoothness: Annotated[Discount, doc("correlation of that noise from one step to the next")] = 0.7
    proposal_share: Annotated[Fraction, doc("share of the first candidates that policies propose")] = 0.25
    disagreement: Annotated[Weight, doc("reward in training for where the model's members differ")] = 0.0
    action_noise: Annotated[Weight, doc("deviation of the noise on planned actions in training")] = 0.1
    warmup_steps: Annotated[Count, doc("env steps before the first plan")] = 200


class ModelConfig(Section, frozen=True):
    """The dynamics that mpc and hybrid learn. Policy files store these."""

    members: Annotated[Count, doc("networks in the ensemble")] = 4
    hidden: Annotated[tuple[Count, ...], doc("widths of their hidden layers")] = (64, 64)
    sampled: Annotated[bool, doc("plan on samples of the predicted noise, and not on the means")] = False
    every: Annotated[Count, doc("env steps between retrainings")] = 100
    updates: Annotated[Count, doc("updates in a retraining")] = 400
    from_scratch: Annotated[bool, doc("start each retraining from new weights")] = False
    batch_size: Annotated[Count, doc("transitions for each member in an update")] = 128
    lr: Annotated[Positive, doc("learning rate, which falls to zero in each retraining")] = 3e-3


class StartConfig(Section, frozen=True):
    actor: Annotated[str | None, doc("start from the weights of this run or policy file")] = None
    critic: Annotated[str | None, doc("start from the critics in this run's checkpoint")] = None


class TD3Config(OffPolicyConfig, frozen=True):
    critics: Critics = 2
    actor_period: ActorPeriod = 2
    target_noise: TargetNoise = 0.2
    target_noise_clip: Annotated[Weight, doc("bound on that noise")] = 0.5
    saturation_weight: Annotated[Weight, doc("weight of the squared action before squashing")] = 0.01


class DDPGConfig(TD3Config, frozen=True):
    critics: Critics = 1
    actor_period: ActorPeriod = 1
    target_noise: TargetNoise = 0.0


class DQNConfig(OffPolicyConfig, frozen=True):
    double: Annotated[bool, doc("let the learning network choose the target's action")] = True
    temperature: Annotated[Weight, doc("above 0 it is soft Q-learning, with this weight on entropy")] = 0.0


class ExplorationConfig(Section, frozen=True):
    """For td3, ddpg and dqn, whose policies have no noise of their own."""

    noise: Annotated[Literal["gaussian", "ou"], doc("independent, or Ornstein-Uhlenbeck")] = "gaussian"
    std: Annotated[Weight, doc("its deviation, where actions span -1 to 1")] = 0.2
    pull: Annotated[Fraction, doc("share of Ornstein-Uhlenbeck noise that fades in a step")] = 0.15
    random_share: Annotated[Fraction, doc("share of actions that are uniformly random")] = 0.02
    random_steps: Annotated[Natural, doc("env steps over which that share first falls from 1")] = 0


class ReplayConfig(Section, frozen=True):
    priority: Annotated[Fraction, doc("draw rows by this power of their last error; 0 turns it off")] = 0.0
    correction: Annotated[Fraction, doc("power of the importance weights that undo its bias")] = 0.5
    hindsight: Annotated[Fraction, doc("share of rows whose goal becomes one that was reached later")] = 0.0


class NoveltyConfig(Section, frozen=True):
    weight: Annotated[Weight, doc("first weight of the RE3 exploration bonus; 0 turns it off")] = 0.0
    half_life: Annotated[Count, doc("env steps in which that weight halves")] = 50_000
    neighbour: Annotated[Count, doc("measure the distance to the N-th nearest remembered state")] = 3
    memory: Annotated[Count, doc("states remembered, as an even sample of all that were visited")] = 256
    features: Annotated[Count, doc("size of the random embedding")] = 32


class PPOConfig(Section, frozen=True):
    critic_hidden: Annotated[tuple[Count, ...], doc("widths of the value network's hidden layers")] = (64, 64)
    batch_size: Annotated[Count, doc("transitions in an update")] = 256
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "linear"
    epochs: Annotated[Count, doc("passes over each rollout")] = 10
    clip_range: Annotated[Positive, doc("how far the probability ratio may leave 1")] = 0.2
    gae_lambda: Annotated[Fraction, doc("0 trusts the value network, 1 the sampled returns")] = 0.95
    entropy_weight: Annotated[Weight, doc("weight of the entropy bonus")] = 0.0
    max_grad_norm: Annotated[Positive, doc("gradients are scaled down to this norm")] = 0.5
    rollout_steps: Annotated[Count, doc("steps of each env in a rollout")] = 256
    sequence_steps: Annotated[Count, doc("steps through which a recurrent state is trained")] = 16
    n_envs: Annotated[Count, doc("envs stepped side by side")] = 8

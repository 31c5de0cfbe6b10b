"""The values of the default algorithm: `dac` under SAC, from a cloned policy. See docs/algorithm.md.

Every other method, agent and kind of task is a named layer over these, which `irl train --explain` shows.
"""

from typing import Annotated, Literal

from irl.config.fields import (
    OWN,
    SCHEDULE,
    Activation,
    BatchSize,
    Count,
    Discount,
    EnvCount,
    Fraction,
    Logit,
    Members,
    Natural,
    Positive,
    Ratio,
    Recency,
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

Head = Literal["gaussian", "mixture", "flow"]
Trunk = Literal["shared", "mixture", "orthogonal"]
Agents = Literal["joint", "separate", "shared"]
Norm = Literal["none", "batch", "layer", "spectral"]
Inputs = Literal["state-action", "state", "state-next"]
Network = one_of(["mlp", "residual", "concave", "linear"], OWN)
Loss = one_of(["logistic", "wasserstein", "least-squares"], OWN)
Formula = one_of(["logit", "softplus", "asinh", "log-d", "fairl", "amp", "constant"], OWN)
Penalty = Literal["two-sided", "one-sided", "zero-centred", "r1"]

# Other agents give these other defaults.
Critics = Annotated[Members, doc("Q-networks in the ensemble; 2 is clipped double Q")]
ActorPeriod = Annotated[Count, doc("critic updates per actor update (policy delay)")]
BackupEntropy = Annotated[bool, doc("add the entropy bonus to the critics' targets")]


class TrainingConfig(Section, frozen=True):
    """Those of a run's settings that are in no section, and shape what is learned."""

    steps: Annotated[Natural, doc("env steps to learn from, warm-up included; offline, updates")] = 100_000
    gamma: Annotated[Discount, doc("discount factor of the agent and the reward")] = 0.98
    averaging: Annotated[Natural, doc("env steps in the EMA of the saved policy; 0 is none")] = 30_000


class PolicyConfig(Section, frozen=True):
    hidden: Annotated[Widths, doc("widths of the hidden layers")] = (64, 64)
    # A smooth network carries its few demos over to a new goal or start, where ReLUs go astray.
    activation: Annotated[Activation, doc("activation function")] = "silu"
    initial_std: Annotated[Positive, doc("initial std of the actions, before the tanh")] = 0.3
    state_dependent_std: Annotated[bool, doc("let the std depend on the observation")] = True
    deterministic: Annotated[bool, doc("never sample actions; on for td3, ddpg and dqn")] = False
    head: Annotated[Head, doc("action distribution; all but gaussian learn offline")] = "gaussian"
    components: Annotated[Members, doc("Gaussians in the mixture head")] = 5
    flow_steps: Annotated[Span, doc("Euler steps from noise to an action in the flow head")] = 10
    chunk: Annotated[Span, doc("action chunking: actions that are predicted at once, and then played")] = 1
    played: Annotated[Natural, doc("of those, how many are played before it looks again; 0 is all")] = 0
    draws: Annotated[Members, doc("chunks that idql draws, of which its critic picks one")] = 1
    whitened: Annotated[bool, doc("whiten the flow's inputs, and let it predict what a line cannot")] = False
    angles: Annotated[tuple[Natural, ...], doc("observed columns that it then takes as angles")] = ()
    frames: Annotated[Span, doc("frame stacking: observations that the policy sees at once")] = 1
    memory: Annotated[Natural, at_most(16_384), doc("recurrent (GRU) state, for ppo; 0 is none")] = 0
    action_repeat: Annotated[Count, at_most(10_000), doc("frame skip: env steps per action")] = 1
    correction: Annotated[
        Fraction, doc("most that --base is corrected by, as a share of each action's range")
    ] = 0.0
    trunk: Annotated[Trunk, doc("multi-task network; orthogonal is MOORE's mixture")] = "shared"
    experts: Annotated[Members, doc("networks in the mixture of experts")] = 4
    task_heads: Annotated[bool, doc("give each task an output layer of its own")] = False
    agents: Annotated[Agents, doc("policies of a team; PettingZoo's default is separate")] = "joint"

    @property
    def played_steps(self) -> int:
        return min(self.played or self.chunk, self.chunk)


class CloningConfig(Section, frozen=True):
    steps: Annotated[Natural, at_most(10_000_000), doc("updates of behavioural cloning (BC)")] = 2000
    weight: Annotated[Weight, doc("weight of the BC regulariser in the actor's loss; 0 turns it off")] = 5.0
    anchor_weight: Annotated[Weight, doc("weight of the penalty towards the clone; 0 turns it off")] = 100.0
    anchor_episodes: Annotated[
        Positive | None, doc("make it uniform, and fade by 1/e in this many episodes per action dimension")
    ] = None
    batch_size: Annotated[BatchSize, doc("demo transitions in an update")] = 64
    lr: Annotated[Positive, doc("learning rate of BC pretraining")] = 5e-3
    lr_schedule: Annotated[Schedule, doc("its schedule, over the updates")] = "linear"
    restarts: Annotated[Natural, doc("further clones to try after an early fall")] = 12
    cut_episodes: Annotated[bool, doc("after those, cut most episodes well past the recent falls")] = False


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
    reward: Annotated[str, Formula, doc("formula that turns the logit into a reward")] = "asinh"
    logit_clamp: Annotated[Logit, doc("bound on the logit that enters the formula")] = 10.0
    reward_floor: Annotated[Signed | None, doc("lower bound on the reward")] = None
    absorbing: Annotated[bool, doc("reward the absorbing state after a termination, as DAC does")] = True
    # The worst ending is then as bad as the worst state, so that no fall is a way out.
    endings: Annotated[bool, doc("tell terminations that are like the demos' from all others")] = True


class DiscriminatorConfig(RewardConfig, frozen=True):
    """With how it is trained."""

    frames: Annotated[Count | None, at_most(1000), doc("read windows of this many frames of motion")] = None
    info: Annotated[str | None, doc("read the frames from this entry of the env's info")] = None
    loss: Annotated[str, Loss, doc("objective; logistic is binary cross-entropy")] = "logistic"
    absorbing_clamp: Annotated[Logit, doc("usual bound on the absorbing state's logit")] = 10.0
    log_prob_clamp: Annotated[Positive, doc("bound on the log pi in AIRL's logit")] = 3.0
    # A zero-centred penalty lets the reward's slope vanish as the policy nears the demos.
    penalty: Annotated[Penalty, doc("gradient penalty; two-sided is WGAN-GP's, r1 AMP's")] = "zero-centred"
    penalty_weight: Annotated[Weight, doc("weight of the gradient penalty")] = 0.3
    batch_size: Annotated[BatchSize, doc("size of the expert batch, and of the policy batch")] = 128
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Ratio, doc("updates for each env step")] = 0.25
    memory: Annotated[Count | None, doc("draw policy batches from the last N env steps only")] = None
    uniform_range: Annotated[Positive, doc("half-width of the three-way box, in deviations")] = 3.0

    @property
    def reads_windows(self) -> bool:
        return bool(self.frames or self.info)


class OffPolicyConfig(Section, frozen=True):
    """What the agents that learn from replay share."""

    critic_hidden: Annotated[Widths, doc("widths of the critics' hidden layers")] = (64, 64)
    critic_norm: Annotated[bool, doc("layer normalisation in the critics")] = True
    centering: Annotated[bool, doc("reward centering: learn values relative to the mean reward")] = False
    batch_size: Annotated[BatchSize, doc("transitions in an update")] = 128
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    tau: Annotated[Fraction, doc("Polyak averaging rate of the target networks")] = 0.01
    updates_per_step: Annotated[Ratio, doc("critic updates per env step (UTD ratio)")] = 1.0
    n_steps: Annotated[Span, doc("length of the n-step return")] = 3
    recency: Annotated[Recency, doc("1 samples replay uniformly; more favours recent transitions")] = 2.5
    burst_steps: Annotated[Count, at_most(1_000_000), doc("steps of each env between updates")] = 20
    warmup_steps: Annotated[Natural, doc("env steps before the first update")] = 1000
    replay_size: Annotated[Count, doc("capacity of the replay buffer, in transitions")] = 1_000_000
    n_envs: Annotated[EnvCount, doc("parallel envs")] = 1


class ActorCriticConfig(OffPolicyConfig, frozen=True):
    critics: Critics = 2
    horizon_steps: Annotated[Natural, doc("in which the discount grows from 0.9 to gamma; 0 is none")] = 0
    critic_scale: Annotated[Positive, doc("factor on the critics' outputs, for large values")] = 1.0
    actor_period: ActorPeriod = 2
    actor_lr: Annotated[Positive | None, doc("the actor's learning rate; by default lr")] = None
    actor_lr_schedule: Annotated[Schedule | None, doc("its schedule; by default lr_schedule")] = None


class SACConfig(ActorCriticConfig, frozen=True):
    learn_temperature: Annotated[bool, doc("tune the entropy coefficient to the target entropy")] = True
    initial_temperature: Annotated[Positive, doc("initial entropy coefficient (alpha)")] = 0.1
    target_entropy: Annotated[Signed, doc("target entropy per dimension of a continuous action")] = -1.0
    discrete_entropy: Annotated[Fraction, doc("target entropy, as a share of the maximum")] = 0.5
    backup_entropy: BackupEntropy = False
    calm_share: Annotated[Fraction, doc("share of episodes collected deterministically")] = 0.0
    noise_correlation: Annotated[Discount, doc("of the exploring noise, from step to step")] = 0.0
    prior_std: Annotated[Fraction, doc("of a Gaussian prior over actions; 0 for a uniform one")] = 0.0


# The algorithm's constants, which have no flags.

# Networks. Saved policies and rewards rely on the first two.
INPUT_CLIP = 10.0  # standardised inputs are clipped to this many deviations
LOG_STD_RANGE = (-5.0, 2.0)  # of the policy's noise
SPARSE_SHARE = 0.5  # a column that is zero in more of the demos' rows than this is sparse
SPARSE_REACH = 1 / 3  # the most that a sparse column departs from its mean, once scaled
OUTPUT_GAIN = 0.01  # on the first weights of the actor's last layer, so that it starts out centred
NARROW_ACTION = 0.125  # where the demos use less of its range than this, its noise is scaled to theirs

# Noise columns, which no network reads
LEAST_NOISE_ROWS = 100  # independent ones, from which a column is judged
PERSISTENT = 0.9  # a column's correlation with its next value, above which it is a state or a goal
RARE = 0.1  # a column that leaves its usual value in fewer rows than this holds events
CHANCE = 4.5  # standard errors within which a correlation is none
NEGLIGIBLE_USE = 1e-3  # of the actions' variance
LIKE_SIZE = 0.1  # of the smallest random input that is used, from which an unused one is kept too
EXTREME_ROWS, COINCIDENCE = 50, 1e-4  # at each end of a column, and how unlikely their errors have to be
PROBE_WIDTH, PROBE_UPDATES = 64, 500  # of the network that looks for other dependence
PROBE_BATCH_SIZE, PROBE_LR = 256, 1e-2

# Pauses, which the demos lose
PAUSE_STEP = 0.02  # of a column's briskest steps
JITTER = 8  # times its roughness where it is calmest, which covers a sensor's noise
CLEAR_TRAVEL = 5  # times that jitter, which a column has to travel in a window to show when it stands still
WANDERS = 2  # times further in a window than in a step, which mere noise does not go
ZIGZAG = 1.4  # second differences over first ones. White noise has 1.7, and smooth motion less than 1.
LEAST_NOISY_ROWS = 20  # with fewer in all, the two cannot be told apart
PAUSE_DRIFT = 3  # how many times further a still column may stray over many steps than in one
MOST_DRIFT = 0.1  # of its range. More is never standing still, however rough the column is.
MOTION_WINDOW = 10  # steps, over which these are measured
LEAST_PAUSE = 5  # steps
LEAST_ON_THE_WAY = 10  # a shorter stretch may be a turning point, unless the observation is exactly the same
GLITCH = 2  # steps, out and back, by which one odd row interrupts a stretch
SETTING_OFF = 50  # steps within which the observation has to answer the new action
FOLLOWS = 0.9  # the correlation with which an observed position follows its target

# Relations
STAGE_SHARE = 0.1  # of an episode, over which a tie has to hold
TIE = 0.6  # the most that a tied pair's difference varies, as a share of either column's deviation
UNLIKELY_TIE = 0.1  # the same for a pair that never meets, or that has unlike units
MOVING_TIE_SHARE = 0.25  # of those limits, where neither column is a place
GOAL_TIE_FACTOR = 3.0  # on those limits, between a group and a place that never moves
USUAL_SHARE, LEAST_USUAL = 0.6, 4  # of the episodes, from which it is judged where the demos end
STILL = 0.1  # a place at first moves less than this share of its spread over the episodes
NEGLIGIBLE_SPREAD = 0.05  # of a column's whole deviation
LEAST_SPREAD = 0.2  # of a group's largest deviation, by which any of its differences is scaled
DAMPING = 0.1  # the weight of a column that only tells episodes apart
SWINGS, SWING_SIZE = 8, 0.5  # a column that swings so often, by so many deviations each way, is not damped
AMPLE_EPISODES = 20  # so many are not memorised by an untied column, so its damping has faded
NEIGHBOURS = 4  # other episodes, from whose nearest rows a held-out one is predicted
CLEAR_GAIN = 0.5  # held-out episodes overrule a choice if the error falls to this share without it
MOST_ANGLES = 8  # that get a new seam
SEAM_GAIN = 0.8  # a seam is better than another if it brings a deviation, or an error, down to this share
DEMO_SHARE = 0.25  # of the agent's batches, as the default of `replay.demo_share`
INVERSE_HIDDEN = (64, 64)  # of the network that guesses the actions of demos that have none
MOVE_GAIN = 10.0  # on a step's change of the standardised state, as that network's input

# Optimisation
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
LR_HALVING_STEPS = 50_000  # the inverse schedule is 1 / (1 + step / this)
CENTERING_UPDATES = 100  # over which the mean reward is taken
FIRST_GAMMA = 0.9  # where the horizon grows
AVERAGING_SHARE = 0.1  # the actor improves fast at first, so its average spans at most this share of its past

# The anchor
ENSEMBLE_SIZE = 2
ENSEMBLE_FOLDS = 5  # each member is trained without one fold of the episodes
LONE_EPISODE_PARTS = 10  # which stand in for episodes where the demos have only one
HELD_OUT_ROWS = 2048  # the most on which a member is tested
NOISE_SHARE = 0.1  # of the held-out error that is the clone's fault. The rest is the demonstrator's noise.
LEAST_VARIANCE = 1e-5  # no clone is taken to be nearer to the expert than this
UNIT_VARIANCE = 7e-4  # at which each dimension of the action is held with `anchor_weight`
YOUNG_CRITIC_STEPS = 10_000  # per dimension of the action, in which the anchor falls to its lasting weight
LESSON_STEPS = 10  # per dimension of the action. A demo of so many lets a base's anchor fade by another 1/e.

# Takeovers
LEAD_UP_STEPS = 5  # of the policy before each, which are taken as its mistakes
MISTAKE_SHARE = 0.125  # of the discriminator's batch of the policy

# Terminations
END_RATE_UPDATES = 100  # terminations are rare, so the policy's rate is averaged over this many updates
FAR_POLICY_FACTOR = 2.0  # the absorbing logit may fall to this multiple of the policy's mean logit
ENDING_MARGIN = 2.0  # n draws miss 2 / (n + 1) of their distribution, so their box is that much wider
ENDING_SHARPNESS = 2.0  # an ending one deviation outside the box is 14% like the demos'

# Restarts
LASTING_SHARE = 0.5  # of the time limit. Demos that are shorter on average may end at their goal.
TRIAL_EPISODES = 2  # a clone has passed once it lasts this many time limits without a fall
MOST_TRIAL_STEPS = 2000  # or this many steps
MOST_TRIALS_TIME = 5  # a new clone undoes what the actor has learned, so all trials end within this many
PAST_FALLS = 1.5  # an episode is then cut at this multiple of the median length of recent ones that fell
WHOLE_SHARE = 0.125  # of the episodes are not, so that later falls are still found

"""The settings. One definition gives validation, the file format, the flags and their help."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Weight = Annotated[float, Meta(ge=0, le=1e30)]
Signed = Annotated[float, Meta(ge=-1e30, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Discount = Annotated[float, Meta(ge=0, lt=1)]
Recency = Annotated[float, Meta(ge=1, le=100)]
Logit = Annotated[float, Meta(gt=0, le=1e3)]

Method = Literal[
    "gail", "airl", "fairl", "dac", "w1", "concave", "firl", "maxent", "smm", "bc", "dagger", "sqil"
]
AgentName = Literal["sac", "ppo", "td3", "ddpg", "dqn", "mpc", "hybrid"]
Activation = Literal["relu", "tanh", "silu"]
Norm = Literal["none", "batch", "layer", "spectral"]
Schedule = Literal["constant", "linear", "inverse"]
Network = Literal["mlp", "residual", "concave"]
Inputs = Literal["state-action", "state", "state-next"]
Loss = Literal["logistic", "wasserstein"]
Formula = Literal["logit", "softplus", "log-d", "fairl", "constant"]
Penalty = Literal["two-sided", "one-sided", "zero-centred"]
Trunk = Literal["shared", "mixture", "orthogonal"]
Divergence = Literal["forward-kl", "reverse-kl", "js"]


def doc(text: str) -> Meta:
    return Meta(description=text)


SCHEDULE = doc("linear falls to zero at the last step; inverse to 1/2 at 50k steps, 1/3 at 100k, and so on")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings, in which a mistyped key is an error."""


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


class RewardConfig(Section, frozen=True):
    """What a reward network computes. Reward files store these."""

    inputs: Annotated[Inputs, doc("what the reward depends on")] = "state-action"
    columns: Annotated[tuple[Natural, ...], doc("observation columns to use; none means all")] = ()
    network: Annotated[Network, doc("architecture")] = "mlp"
    hidden: Annotated[tuple[Count, ...], doc("widths of the hidden layers or residual blocks")] = (64, 64)
    activation: Annotated[Activation, doc("nonlinearity")] = "tanh"
    norm: Annotated[Norm, doc("normalisation inside the network")] = "none"
    shaped: Annotated[bool, doc("AIRL's structure: g + gamma V(s') - V(s) - log pi")] = False
    three_way: Annotated[bool, doc("add a class of uniform samples, and pay 0 where it wins")] = False
    reward: Annotated[Formula, doc("formula that turns the logit into a reward")] = "logit"
    logit_clamp: Annotated[Logit, doc("bound on the logit that enters the formula")] = 10.0
    reward_floor: Annotated[Signed | None, doc("least that the formula may pay")] = None
    absorbing: Annotated[bool, doc("pay for the absorbing state that follows a termination")] = True


class DiscriminatorConfig(RewardConfig, frozen=True):
    """With how it is trained."""

    loss: Annotated[Loss, doc("objective")] = "logistic"
    absorbing_clamp: Annotated[Logit, doc("usual bound on the absorbing state's logit")] = 5.0
    log_prob_clamp: Annotated[Positive, doc("bound on the log pi in AIRL's logit")] = 3.0
    penalty: Annotated[Penalty, doc("form of the gradient penalty")] = "two-sided"
    penalty_weight: Annotated[Weight, doc("weight of the gradient penalty")] = 1.0
    batch_size: Annotated[Count, doc("transitions from each side in an update")] = 128
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Positive, doc("updates for each env step")] = 0.25
    memory: Annotated[Count | None, doc("draw the learner's rows from its last N steps; by default all")] = (
        None
    )
    uniform_range: Annotated[Positive, doc("half-width of the three-way box, in the target's deviations")] = (
        3.0
    )


class FIRLConfig(Section, frozen=True):
    divergence: Annotated[Divergence, doc("between the demos' states and the learner's")] = "reverse-kl"
    horizon: Annotated[Count, doc("steps in a trajectory")] = 16
    trajectories: Annotated[Count, doc("from each side in an update")] = 16
    memory: Annotated[Count, doc("draw the learner's trajectories from its last N steps")] = 5000
    penalty_weight: Annotated[Weight, doc("weight of the reward's squared slope")] = 0.1
    lr: Annotated[Positive, doc("learning rate of the reward")] = 3e-4
    lr_schedule: Annotated[Schedule, SCHEDULE] = "inverse"
    updates_per_step: Annotated[Positive, doc("updates of the reward for each env step")] = 0.05


class MaxEntConfig(Section, frozen=True):
    exact: Annotated[bool | None, doc("solve the MDP, with no env steps; by default where it is finite")] = (
        None
    )
    iterations: Annotated[Count, doc("gradient steps of the exact method")] = 500
    prior_std: Annotated[Positive, doc("spread of its Gaussian prior on the reward's weights")] = 3.0


class CloningConfig(Section, frozen=True):
    steps: Annotated[Natural, doc("updates of the warm start; 0 turns it off")] = 2000
    weight: Annotated[Weight, doc("weight of the cloning term in the actor's loss; 0 turns it off")] = 5.0
    anchor_weight: Annotated[Weight, doc("first weight of the pull to the cloned policy; 0 turns it off")] = (
        100.0
    )
    anchor_episodes: Annotated[Positive, doc("episodes per action dimension in which it falls to 1/e")] = 2.5
    batch_size: Annotated[Count, doc("demo transitions in an update")] = 64
    lr: Annotated[Positive, doc("learning rate of the warm start")] = 1e-3


class DAggerConfig(Section, frozen=True):
    round_steps: Annotated[Count, doc("env steps between rounds of labelling and cloning")] = 250
    updates_per_step: Annotated[Positive, doc("updates for each env step")] = 8.0


class MatchingConfig(Section, frozen=True):
    weight: Annotated[Weight, doc("reward for closing the gap to the demos' mean state; 0 turns it off")] = (
        3.0
    )
    memory: Annotated[Count, doc("env steps over which the learner's mean state is taken")] = 10_000
    delay: Annotated[Count, doc("env steps before it starts, and again until it is at full strength")] = (
        30_000
    )


class EvalConfig(Section, frozen=True):
    every: Annotated[Count | None, doc("env steps between evaluations; by default a tenth of the run")] = None
    episodes: Annotated[Count, doc("episodes in an evaluation")] = 10
    random_episodes: Annotated[Count, doc("episodes that measure the random policy, for the score")] = 20


class LogConfig(Section, frozen=True):
    every: Annotated[Count, doc("env steps between rows of training metrics")] = 1000
    tensorboard: Annotated[bool, doc("also write RUN/tensorboard")] = False
    wandb: Annotated[str | None, doc("also log to this Weights & Biases project")] = None


class CheckpointConfig(Section, frozen=True):
    seconds: Annotated[Positive, doc("least time between timed checkpoints")] = 60.0
    every: Annotated[Count | None, doc("also write one every N env steps")] = None


class WorkersConfig(Section, frozen=True):
    enabled: Annotated[bool, doc("step each env in a process of its own")] = False
    timeout: Annotated[Positive, doc("seconds to wait for a worker's answer")] = 300.0


Separator = Literal["tab", "semicolon", "comma", "bar", "space"]


class ReadConfig(Section, frozen=True):
    """How to read demos, where their file does not say."""

    observations: Annotated[tuple[str, ...], doc("keys or columns to join, in order; * matches any")] = ()
    next_observations: Annotated[tuple[str, ...], doc("the same for the observation after each step")] = ()
    actions: Annotated[tuple[str, ...], doc("the same for the action; none leaves it out")] = ()
    rewards: Annotated[str | None, doc("key or column of the reward")] = None
    terminated: Annotated[str | None, doc("key or column of the flag for a true end")] = None
    truncated: Annotated[str | None, doc("key or column of the flag for a time-out")] = None
    episode: Annotated[str | None, doc("key or column that says which episode a row is in")] = None
    horizon: Annotated[Count | None, doc("the recording's time limit: episodes time out after N steps")] = (
        None
    )
    split_at_jumps: Annotated[bool, doc("start an episode wherever the observation jumps")] = False
    separator: Annotated[Separator | None, doc("between the cells of a text file; by default found")] = None
    decimal: Annotated[Literal["point", "comma"] | None, doc("its decimal mark; by default found")] = None
    images: Annotated[bool, doc("keep images that stand beside other parts of the observation")] = False
    max_gb: Annotated[Positive, doc("refuse to read more gigabytes than this")] = 4.0


class Config(Section, frozen=True):
    """Settings of reinforcement learning on a given reward."""

    env: Annotated[str | None, doc("Gymnasium id, or module:Id; commas make a family of tasks")] = None
    env_kwargs: Annotated[dict[str, Any] | None, doc("arguments for gymnasium.make, as JSON")] = None
    test_env: Annotated[str | None, doc("a second env, in which the policy is only evaluated")] = None
    test_env_kwargs: Annotated[dict[str, Any] | None, doc("its arguments; alone, they change the env's")] = (
        None
    )
    agent: Annotated[AgentName | None, doc("by default sac, or ppo for discrete actions, memory or smm")] = (
        None
    )
    reward: Annotated[str | None, doc("for expert: a run's reward or module:callable, not the env's")] = None
    steps: Annotated[Natural, doc("env steps to learn from, warm-up included")] = 100_000
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    gamma: Annotated[Discount, doc("discount, for the agent and the reward alike")] = 0.97
    averaging: Annotated[
        Natural, doc("env steps over which the saved policy is averaged; 0 turns it off")
    ] = 2000
    threads: Annotated[Count, doc("CPU threads for torch")] = 1
    device: Annotated[str, doc("cpu, cuda or cuda:N")] = "cpu"
    compile: Annotated[Literal["auto", "always", "never"], doc("auto leaves short runs eager")] = "auto"
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    sac: SACConfig = field(default_factory=SACConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    td3: TD3Config = field(default_factory=TD3Config)
    ddpg: DDPGConfig = field(default_factory=DDPGConfig)
    dqn: DQNConfig = field(default_factory=DQNConfig)
    mpc: MPCConfig = field(default_factory=MPCConfig)
    hybrid: HybridConfig = field(default_factory=HybridConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    start: StartConfig = field(default_factory=StartConfig)
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    novelty: NoveltyConfig = field(default_factory=NoveltyConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    log: LogConfig = field(default_factory=LogConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    workers: WorkersConfig = field(default_factory=WorkersConfig)

    @property
    def agent_settings(self) -> OffPolicyConfig | PPOConfig | MPCConfig:
        return getattr(self, str(self.agent))

    @property
    def has_agent(self) -> bool:
        """Whether the policy learns from a reward, and not by cloning alone."""
        return True

    @property
    def has_critic(self) -> bool:
        return self.has_agent and self.agent != "mpc"

    @property
    def has_planner(self) -> bool:
        return self.has_agent and self.agent in ("mpc", "hybrid")


class ImitationConfig(Config, frozen=True):
    """Settings of learning from demonstrations."""

    demos: Annotated[str | None, doc("demo file, or one for each task; by default the bundled expert's")] = (
        None
    )
    method: Annotated[Method, doc("how the reward is learned; bc is cloning alone")] = "dac"
    expert: Annotated[str | None, doc("the policy that dagger asks; by default the env's bundled one")] = None
    episodes: Annotated[Count | None, doc("use the first N episodes; by default all")] = None
    subsample: Annotated[Count, doc("keep every K-th transition of each episode")] = 1
    discriminator: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
    matching: MatchingConfig = field(default_factory=MatchingConfig)
    dagger: DAggerConfig = field(default_factory=DAggerConfig)
    firl: FIRLConfig = field(default_factory=FIRLConfig)
    maxent: MaxEntConfig = field(default_factory=MaxEntConfig)
    read: ReadConfig = field(default_factory=ReadConfig)

    @property
    def offline(self) -> bool:
        """Whether the method takes no env steps."""
        return self.method == "bc" or (self.method == "maxent" and bool(self.maxent.exact))

    @property
    def has_agent(self) -> bool:
        return not self.offline and self.method != "dagger"


class FitConfig(Section, frozen=True):
    """Settings of fitting a discriminator to two sets of points."""

    method: Annotated[Literal["gail", "fairl", "dac", "w1"], doc("a preset of discriminator settings")] = (
        "dac"
    )
    steps: Annotated[Count, doc("updates")] = 4000
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    discriminator: DiscriminatorConfig = field(default_factory=DiscriminatorConfig)
    read: ReadConfig = field(default_factory=ReadConfig)

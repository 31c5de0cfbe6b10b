"""The agents: the sections of those other than SAC, the options that they share, and a row for each."""

from typing import Annotated, Literal

from msgspec.structs import replace

from irl.config import papers
from irl.config.default import (
    DEMO_SHARE,
    ActorCriticConfig,
    ActorPeriod,
    BackupEntropy,
    Critics,
    OffPolicyConfig,
    SACConfig,
)
from irl.config.fields import (
    SCHEDULE,
    BatchSize,
    Count,
    Discount,
    EnvCount,
    Fraction,
    Members,
    Natural,
    Positive,
    Schedule,
    Section,
    Settings,
    Span,
    Weight,
    Width,
    Widths,
    at_most,
    doc,
)
from irl.config.rows import Row

TargetNoise = Annotated[Weight, doc("std of the target policy smoothing noise")]


class EncoderConfig(Section, frozen=True):
    """What comes before each network. Policy and reward files store these."""

    channels: Annotated[Widths, doc("channels of the CNN's stride-2 layers")] = (16, 32, 32)
    features: Annotated[Width, doc("size of an image's embedding")] = 32
    shift: Annotated[Natural, at_most(128), doc("random shift augmentation (DrQ), in pixels")] = 1
    backbone: Annotated[str | None, doc("a frozen vision model: a Hugging Face name, or a folder")] = None
    own: bool = False  # set by irl when a `network` is passed from Python
    pretrained: bool = False  # set by irl with start.encoder: one frozen CNN serves all
    related: bool = False  # set by irl where the networks see relations between columns


class StartConfig(Section, frozen=True):
    actor: Annotated[str | None, doc("start from the weights of this run or policy file")] = None
    critic: Annotated[str | None, doc("start from the critics in this run's checkpoint")] = None
    encoder: Annotated[str | None, doc("see images through this file of `irl pretrain`")] = None
    cloning: Annotated[bool, doc("clone from that actor on; off for one learned offline")] = True


class ReplayConfig(Section, frozen=True):
    priority: Annotated[Fraction, doc("prioritized replay (PER) exponent alpha; 0 turns it off")] = 0.0
    correction: Annotated[Fraction, doc("PER's importance-sampling exponent beta")] = 0.5
    hindsight: Annotated[Fraction, doc("hindsight replay (HER): share of goals that are relabelled")] = 0.0
    demo_share: Annotated[Discount, doc("demos in a batch, where they show relations")] = DEMO_SHARE
    guessed: bool = False  # set by irl where the demos have no actions


class NoveltyConfig(Section, frozen=True):
    weight: Annotated[Weight, doc("initial weight of the RE3 exploration bonus; 0 turns it off")] = 0.0
    half_life: Annotated[Count, doc("env steps in which that weight halves")] = 50_000
    neighbour: Annotated[Count, doc("k of RE3's k-nearest-neighbour distance")] = 3
    memory: Annotated[Count, at_most(100_000), doc("sampled states that RE3 searches")] = 256
    features: Annotated[Width, doc("size of the random embedding")] = 32


class ExplorationConfig(Section, frozen=True):
    """For td3, ddpg and dqn, whose policies have no noise of their own."""

    noise: Annotated[Literal["gaussian", "ou"], doc("action noise; ou is Ornstein-Uhlenbeck")] = "gaussian"
    std: Annotated[Weight, doc("std of the action noise, where actions span -1 to 1")] = 0.2
    pull: Annotated[Fraction, doc("mean reversion (theta) of Ornstein-Uhlenbeck noise")] = 0.15
    random_share: Annotated[Fraction, doc("epsilon-greedy: final share of random actions")] = 0.02
    random_steps: Annotated[Natural, doc("env steps over which epsilon is annealed from 1")] = 0
    uniform_steps: Annotated[Natural, doc("env steps at the start in which every action is random")] = 0


SINGLE_STEPS: Settings = {"policy.frames": 1, "policy.action_repeat": 1}
# An agent that trains no noise has no use for a sample from its actor.
DETERMINISTIC: Settings = {"state_dependent_std": False, "deterministic": True}

SAC = Row(
    "irl.agents.sac:SACAgent",
    offers=("continuous", "discrete", "replay", "log_prob", "critic"),
    # With less noise than this, a hopper settles for standing still or for one long dive.
    on_rewards={
        "averaging": 5000,
        "sac": {"critic_scale": 10.0, "backup_entropy": False, "tau": 0.02, "target_entropy": -0.25},
    },
    paper=papers.SAC,
)


class PPOConfig(Section, frozen=True):
    critic_hidden: Annotated[Widths, doc("widths of the value network's hidden layers")] = (64, 64)
    batch_size: Annotated[BatchSize, doc("transitions in an update")] = 256
    lr: Annotated[Positive, doc("learning rate")] = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "linear"
    epochs: Annotated[Span, doc("passes over each rollout")] = 10
    clip_range: Annotated[Positive, doc("clipping range (epsilon) of the probability ratio")] = 0.2
    gae_lambda: Annotated[Fraction, doc("GAE's lambda: 0 is one-step TD, and 1 is Monte Carlo")] = 0.95
    entropy_weight: Annotated[Weight, doc("weight of the entropy bonus")] = 0.0
    temperature: Annotated[Weight, doc("weight of -log pi in the reward (maximum-entropy RL)")] = 0.0
    max_grad_norm: Annotated[Positive, doc("gradient clipping norm")] = 0.5
    rollout_steps: Annotated[Count, at_most(1_000_000), doc("steps of each env in a rollout")] = 256
    kept_rollouts: Annotated[Count, doc("latest rollouts from which a discriminator draws")] = 1
    variance_critic: Annotated[bool, doc("also predict the return's variance, and scale advantages")] = False
    sequence_steps: Annotated[Count, doc("length of truncated backpropagation (BPTT)")] = 16
    n_envs: Annotated[EnvCount, doc("parallel envs")] = 8


PPO = Row(
    "irl.agents.ppo:PPOAgent",
    offers=("continuous", "discrete", "factored", "log_prob", "memory", "critic"),
    preset={
        "steps": 300_000,
        "averaging": 0,
        "policy": {"activation": "tanh", "initial_std": 0.5, "state_dependent_std": False},
    },
    on_demos={
        "discriminator": {"updates_per_step": 0.05, "lr_schedule": "constant"},
        "cloning": {"weight": 1.0, "anchor_weight": 1.0},  # its loss is in other units than a critic's
    },
    paper=papers.PPO,
)


class TD3Config(ActorCriticConfig, frozen=True):
    max_grad_norm: Annotated[Positive | None, doc("gradient clipping norm of the actor")] = None
    target_noise: TargetNoise = 0.2
    target_noise_clip: Annotated[Weight, doc("bound on the smoothing noise")] = 0.5
    saturation_weight: Annotated[Weight, doc("L2 penalty on the action before the tanh")] = 0.01


class DDPGConfig(TD3Config, frozen=True):
    critics: Critics = 1
    actor_period: ActorPeriod = 1
    target_noise: TargetNoise = 0.0


TD3 = Row(
    "irl.agents.td3:TD3Agent",
    offers=("continuous", "replay", "critic"),
    preset={"policy": DETERMINISTIC},
    on_rewards={"averaging": 2000, "exploration": {"random_steps": 2000}},
    paper=papers.TD3,
)
DDPG = replace(TD3, paper=papers.DDPG)


class DQNConfig(OffPolicyConfig, frozen=True):
    double: Annotated[bool, doc("double DQN: the online network picks the target's action")] = True
    temperature: Annotated[Weight, doc("entropy coefficient; above 0 it is soft Q-learning")] = 0.0
    target_period: Annotated[Count | None, doc("updates between copies to the target; set tau to 0")] = None


DQN = Row(
    "irl.agents.dqn:DQNAgent",
    offers=("discrete", "replay", "critic"),
    preset={"policy": DETERMINISTIC},
    on_rewards={"averaging": 2000, "exploration": {"random_steps": 10_000}},
    on_demos={"cloning": {"anchor_episodes": 2.5}},  # its logits are values, which a lasting anchor bends
    paper=papers.DQN,
)
SOFT_DQN = replace(DQN, offers=(*DQN.offers, "log_prob"), preset={"policy": {"state_dependent_std": False}})


class HybridConfig(SACConfig, frozen=True):
    """SAC's, for the agents that advise the planner."""

    agents: Annotated[Members, doc("SAC agents that propose plans")] = 1
    backup_entropy: BackupEntropy = True


class MPCConfig(Section, frozen=True):
    """The planner of mpc and hybrid. Policy files store these."""

    horizon: Annotated[Span, doc("steps in a plan")] = 20
    candidates: Annotated[Count, at_most(100_000), doc("plans sampled in each CEM iteration")] = 64
    elites: Annotated[Count, doc("best plans, to which CEM fits its next Gaussian")] = 8
    iterations: Annotated[Span, doc("cross-entropy method (CEM) iterations per action")] = 3
    warm_start: Annotated[bool, doc("begin from what is left of the last plan")] = True
    std: Annotated[Positive, doc("std of the first candidates, where actions span -1 to 1")] = 0.6
    smoothness: Annotated[Discount, doc("autocorrelation of the candidates' noise over time")] = 0.7
    proposal_share: Annotated[Fraction, doc("share of the first candidates that policies propose")] = 0.25
    disagreement: Annotated[Weight, doc("exploration bonus for the ensemble's disagreement")] = 0.0
    action_noise: Annotated[Weight, doc("std of the noise on planned actions in training")] = 0.1
    warmup_steps: Annotated[Count, doc("env steps before the first plan")] = 200


class ModelConfig(Section, frozen=True):
    """The dynamics that mpc and hybrid learn. Policy files store these."""

    members: Annotated[Members, doc("networks in the ensemble")] = 4
    hidden: Annotated[Widths, doc("widths of their hidden layers")] = (64, 64)
    sampled: Annotated[bool, doc("plan on samples of the predicted noise, and not on the means")] = False
    every: Annotated[Count, doc("env steps between retrainings")] = 100
    updates: Annotated[Count, at_most(100_000), doc("updates in a retraining")] = 400
    from_scratch: Annotated[bool, doc("start each retraining from new weights")] = False
    batch_size: Annotated[BatchSize, doc("transitions for each member in an update")] = 128
    lr: Annotated[Positive, doc("learning rate, which falls to zero in each retraining")] = 3e-3


MPC = Row(
    "irl.agents.mpc.agent:MPCAgent",
    offers=("continuous", "planner"),
    preset={"steps": 10_000, "averaging": 0, "eval": {"episodes": 5}},
    fixes={"plans single steps": SINGLE_STEPS},
)
HYBRID = Row(
    "irl.agents.mpc.agent:HybridAgent",
    offers=("continuous", "planner", "replay", "critic"),
    preset={"steps": 10_000, "eval": {"episodes": 5}, "hybrid": {"warmup_steps": 200}},
    fixes=MPC.fixes,
    on_rewards={
        "averaging": 2000,
        "hybrid": {"lr_schedule": "constant"},
    },
)

MAIN_AGENTS = {"sac": SAC, "ppo": PPO, "td3": TD3, "ddpg": DDPG, "dqn": DQN, "mpc": MPC, "hybrid": HYBRID}

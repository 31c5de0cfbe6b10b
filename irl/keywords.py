"""The settings as keywords, for editors and type checkers. A section is checked by its keys.

`python -m tests.support.keywords` writes this file from the schema in `config/`.
"""
# fmt: off

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from irl.interfaces import Agent, Method

MethodName = Literal["gail", "airl", "fairl", "dac", "amp", "w1", "concave", "firl", "maxent", "smm", "bc",
        "marwil", "iql", "idql", "dagger", "sqil", "diayn", "tdm", "pearl"]
AgentName = Literal["sac", "ppo", "td3", "ddpg", "dqn", "mpc", "hybrid", "a2c", "pg", "es", "ars", "linucb",
        "lints"]
StandaloneMethod = Literal["gail", "airl", "fairl", "dac", "w1", "concave"]
DiscriminatorSettings = Mapping[Literal["inputs", "columns", "network", "hidden", "activation", "norm",
        "shaped", "three_way", "reward", "logit_clamp", "reward_floor", "absorbing", "endings", "frames",
        "info", "loss", "absorbing_clamp", "log_prob_clamp", "penalty", "penalty_weight", "batch_size", "lr",
        "lr_schedule", "updates_per_step", "memory", "uniform_range"], Any]
WorkersSettings = Mapping[Literal["enabled", "scheduler", "timeout"], Any]


class ReadSettings(TypedDict, total=False):
    observations: Iterable[str]
    next_observations: Iterable[str]
    actions: Iterable[str]
    rewards: str | None
    terminated: str | None
    truncated: str | None
    done: str | None
    success: str | None
    intervened: str | None
    episode: str | None
    horizon: int | None
    split_at_jumps: bool | None
    first_axis: Literal["episodes", "steps"] | None
    separator: Literal["bar", "comma", "semicolon", "space", "tab"] | None
    decimal: Literal["comma", "point"] | None
    images: bool
    without: Iterable[str]
    subset: str | None
    incomplete: bool
    pairs: bool
    pool_anyway: bool
    max_gb: float


class ExpertSettings(TypedDict, total=False):
    steps: int
    gamma: float
    averaging: int
    env_kwargs: Mapping[str, Any] | None
    test_env_kwargs: Mapping[str, Any] | None
    single_env: bool
    random_actions: bool | None
    overlap: bool | None
    action_kind: Literal["continuous", "discrete", "simplex"] | None
    agent: "AgentName | Agent | type[Agent] | None"
    paper: bool
    ignore_unused: bool
    agent_kwargs: Mapping[str, Any]
    seed: int
    threads: int
    device: str
    compile: Literal["always", "auto", "never"]
    policy: Mapping[Literal["hidden", "activation", "initial_std", "state_dependent_std", "deterministic",
        "head", "components", "flow_steps", "chunk", "played", "draws", "whitened", "angles", "frames",
        "memory", "action_repeat", "correction", "trunk", "experts", "task_heads", "agents"], Any]
    encoder: Mapping[Literal["channels", "features", "shift", "backbone", "own", "pretrained", "related"],
        Any]
    sac: Mapping[Literal["critic_hidden", "critic_norm", "centering", "batch_size", "lr", "lr_schedule",
        "tau", "updates_per_step", "n_steps", "recency", "burst_steps", "warmup_steps", "replay_size",
        "n_envs", "critics", "horizon_steps", "critic_scale", "actor_period", "actor_lr", "actor_lr_schedule",
        "learn_temperature", "initial_temperature", "target_entropy", "discrete_entropy", "backup_entropy",
        "calm_share", "noise_correlation", "prior_std"], Any]
    ppo: Mapping[Literal["critic_hidden", "batch_size", "lr", "lr_schedule", "epochs", "clip_range",
        "gae_lambda", "entropy_weight", "temperature", "max_grad_norm", "rollout_steps", "kept_rollouts",
        "variance_critic", "sequence_steps", "n_envs"], Any]
    td3: Mapping[Literal["critic_hidden", "critic_norm", "centering", "batch_size", "lr", "lr_schedule",
        "tau", "updates_per_step", "n_steps", "recency", "burst_steps", "warmup_steps", "replay_size",
        "n_envs", "critics", "horizon_steps", "critic_scale", "actor_period", "actor_lr", "actor_lr_schedule",
        "max_grad_norm", "target_noise", "target_noise_clip", "saturation_weight"], Any]
    ddpg: Mapping[Literal["critic_hidden", "critic_norm", "centering", "batch_size", "lr", "lr_schedule",
        "tau", "updates_per_step", "n_steps", "recency", "burst_steps", "warmup_steps", "replay_size",
        "n_envs", "critics", "horizon_steps", "critic_scale", "actor_period", "actor_lr", "actor_lr_schedule",
        "max_grad_norm", "target_noise", "target_noise_clip", "saturation_weight"], Any]
    dqn: Mapping[Literal["critic_hidden", "critic_norm", "centering", "batch_size", "lr", "lr_schedule",
        "tau", "updates_per_step", "n_steps", "recency", "burst_steps", "warmup_steps", "replay_size",
        "n_envs", "double", "temperature", "target_period"], Any]
    mpc: Mapping[Literal["horizon", "candidates", "elites", "iterations", "warm_start", "std", "smoothness",
        "proposal_share", "disagreement", "action_noise", "warmup_steps"], Any]
    hybrid: Mapping[Literal["critic_hidden", "critic_norm", "centering", "batch_size", "lr", "lr_schedule",
        "tau", "updates_per_step", "n_steps", "recency", "burst_steps", "warmup_steps", "replay_size",
        "n_envs", "critics", "horizon_steps", "critic_scale", "actor_period", "actor_lr", "actor_lr_schedule",
        "learn_temperature", "initial_temperature", "target_entropy", "discrete_entropy", "backup_entropy",
        "calm_share", "noise_correlation", "prior_std", "agents"], Any]
    a2c: Mapping[Literal["lr", "lr_schedule", "entropy_weight", "max_grad_norm", "rollout_steps",
        "kept_rollouts", "n_envs", "critic_hidden", "critic_lr_ratio", "gae_lambda"], Any]
    pg: Mapping[Literal["lr", "lr_schedule", "entropy_weight", "max_grad_norm", "rollout_steps",
        "kept_rollouts", "n_envs"], Any]
    es: Mapping[Literal["directions", "std", "lr", "lr_schedule", "n_envs", "weight_decay"], Any]
    ars: Mapping[Literal["directions", "std", "lr", "lr_schedule", "n_envs", "elite_share"], Any]
    linucb: Mapping[Literal["exploration", "ridge", "refit_growth", "n_envs"], Any]
    lints: Mapping[Literal["exploration", "ridge", "refit_growth", "n_envs"], Any]
    model: Mapping[Literal["members", "hidden", "sampled", "every", "updates", "from_scratch", "batch_size",
        "lr"], Any]
    start: Mapping[Literal["actor", "critic", "encoder", "cloning"], Any]
    exploration: Mapping[Literal["noise", "std", "pull", "random_share", "random_steps", "uniform_steps"],
        Any]
    replay: Mapping[Literal["priority", "correction", "hindsight", "demo_share", "guessed"], Any]
    novelty: Mapping[Literal["weight", "half_life", "neighbour", "memory", "features"], Any]
    gate: Mapping[Literal["noise", "margin"], Any]
    eval: Mapping[Literal["every", "episodes", "random_episodes", "final_episodes", "background"], Any]
    log: Mapping[Literal["every", "tensorboard", "wandb"], Any]
    checkpoint: Mapping[Literal["seconds", "every"], Any]
    workers: WorkersSettings


class TrainSettings(ExpertSettings, total=False):
    weights: Iterable[float]
    select: Iterable[int | str] | None
    method: "MethodName | Method | type[Method]"
    method_kwargs: Mapping[str, Any]
    episodes: int | None
    subsample: int
    hold_last: bool
    end_last: bool
    trust_demos: bool
    keep_pauses: bool
    keep_noise: bool
    relations: Literal["auto", "none"]
    distill: bool
    task_weight: float
    discriminator: DiscriminatorSettings
    cloning: Mapping[Literal["steps", "weight", "anchor_weight", "anchor_episodes", "batch_size", "lr",
        "lr_schedule", "restarts", "cut_episodes"], Any]
    validation: Mapping[Literal["share", "every", "patience"], Any]
    marwil: Mapping[Literal["beta", "max_weight", "return_weighting", "critic_hidden", "batch_size", "lr",
        "lr_schedule", "n_steps"], Any]
    iql: Mapping[Literal["beta", "max_weight", "return_weighting", "critic_hidden", "batch_size", "lr",
        "lr_schedule", "expectile", "tau", "n_steps"], Any]
    idql: Mapping[Literal["expectile", "batch_size", "updates_per_step", "lr", "lr_schedule"], Any]
    dagger: Mapping[Literal["round_steps", "updates_per_step"], Any]
    firl: Mapping[Literal["divergence", "horizon", "trajectories", "memory", "penalty_weight", "lr",
        "lr_schedule", "updates_per_step"], Any]
    maxent: Mapping[Literal["exact", "iterations", "prior_std"], Any]
    diayn: Mapping[Literal["skills", "columns", "hidden", "batch_size", "lr", "lr_schedule",
        "updates_per_step", "memory"], Any]
    tdm: Mapping[Literal["horizon"], Any]
    pearl: Mapping[Literal["latent", "hidden", "kl_weight", "meta_batch", "context_steps", "context_recency",
        "prior_share", "exploring_episodes"], Any]
    stop: Mapping[Literal["match", "evaluations"], Any]
    read: ReadSettings


class FitSettings(TypedDict, total=False):
    method: Literal["gail", "fairl", "dac", "w1"]
    steps: int
    seed: int
    discriminator: DiscriminatorSettings
    read: ReadSettings


class AdversarialSettings(TypedDict, total=False):
    gamma: float
    seed: int
    episodes: int | None
    select: Iterable[int | str] | None
    subsample: int
    trust_demos: bool
    discriminator: DiscriminatorSettings
    read: ReadSettings


class PretrainSettings(TypedDict, total=False):
    model: Literal["recurrent", "vae"]
    steps: int
    batch_size: int
    lr: float
    latent: int
    kl_weight: float
    hidden: int
    memory: int
    sequence_steps: int
    seed: int
    threads: int
    device: str
    encoder: Mapping[Literal["channels", "features", "shift", "backbone", "own", "pretrained", "related"],
        Any]
    read: ReadSettings

"""Settings of the learners in docs/more-algorithms.md, none of which the main job uses."""

from typing import Annotated

from msgspec import Meta

from irl.config.fields import (
    SCHEDULE,
    BatchSize,
    Count,
    EnvCount,
    Fraction,
    Natural,
    Positive,
    Ratio,
    Recency,
    Schedule,
    Section,
    Span,
    Weight,
    Width,
    Widths,
    at_most,
    doc,
)

Envs = Annotated[EnvCount, doc("parallel envs")]
Rate = Annotated[Positive, doc("learning rate")]
RolloutSteps = Annotated[
    Count, at_most(1_000_000), doc("steps of each env in a rollout, which gives one update")
]
KeptRollouts = Annotated[Count, doc("latest rollouts from which a discriminator draws")]
Directions = Annotated[
    Count, at_most(100_000), doc("perturbations in an update; each plays two episodes, one with each sign")
]
Perturbation = Annotated[Positive, doc("std of the perturbations of the weights")]


class PGConfig(Section, frozen=True):
    lr: Rate = 3e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "linear"
    entropy_weight: Annotated[Weight, doc("weight of the entropy bonus")] = 0.0
    max_grad_norm: Annotated[Positive, doc("gradient clipping norm")] = 0.5
    rollout_steps: RolloutSteps = 128
    kept_rollouts: KeptRollouts = 2
    n_envs: Envs = 8


class A2CConfig(PGConfig, frozen=True):
    lr: Rate = 1.5e-3
    rollout_steps: RolloutSteps = 64
    kept_rollouts: KeptRollouts = 4
    critic_hidden: Annotated[Widths, doc("widths of the value network's hidden layers")] = (64, 64)
    critic_lr_ratio: Annotated[Positive, doc("the critic's learning rate over the actor's")] = 4.0
    gae_lambda: Annotated[Fraction, doc("GAE's lambda; 1 gives the n-step returns of the paper")] = 1.0


class SearchConfig(Section, frozen=True):
    """What the searches in parameter space share."""

    directions: Directions = 8
    std: Perturbation = 0.1
    lr: Rate = 0.05
    lr_schedule: Annotated[Schedule, SCHEDULE] = "constant"
    n_envs: Envs = 8


class ESConfig(SearchConfig, frozen=True):
    weight_decay: Annotated[Weight, doc("L2 penalty, which keeps the weights from outgrowing std")] = 0.005


class ARSConfig(SearchConfig, frozen=True):
    elite_share: Annotated[Fraction, doc("share of the directions, the best, that make a step")] = 0.5


class BanditConfig(Section, frozen=True):
    exploration: Annotated[Weight, doc("LinUCB's alpha or LinTS's v, in deviations of the reward")] = 1.0
    ridge: Annotated[Positive, doc("precision of the prior on each arm's weights (lambda)")] = 1.0
    refit_growth: Annotated[Weight, doc("refit once the data have grown by this share; 0 is always")] = 0.02
    n_envs: Envs = 1


class DIAYNConfig(Section, frozen=True):
    skills: Annotated[int, Meta(ge=2), at_most(1000), doc("skills to learn")] = 8
    columns: Annotated[
        tuple[Natural, ...], doc("observation columns in which they differ; by default all")
    ] = ()
    hidden: Annotated[Widths, doc("widths of the classifier's hidden layers")] = (64, 64)
    batch_size: Annotated[BatchSize, doc("states in an update")] = 128
    lr: Rate = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "constant"
    updates_per_step: Annotated[Ratio, doc("classifier updates per env step")] = 0.1
    memory: Annotated[Count, doc("latest env steps from which it learns")] = 10_000


class TDMConfig(Section, frozen=True):
    horizon: Annotated[Count, doc("most steps in which a goal is to be reached")] = 10


class PEARLConfig(Section, frozen=True):
    """Policy files store these."""

    latent: Annotated[Width, doc("size of the latent task z")] = 10
    hidden: Annotated[Widths, doc("widths of the encoder's hidden layers")] = (128, 128, 128)
    kl_weight: Annotated[Weight, doc("weight of the KL divergence from the posterior to the prior")] = 3e-4
    meta_batch: Annotated[Count, at_most(10_000), doc("tasks in an update, which share sac.batch-size")] = 8
    context_steps: Annotated[Count, at_most(10_000), doc("transitions in a context, in training")] = 32
    context_recency: Annotated[Recency, doc("1 draws contexts from all of the replay; more, newer")] = 2.5
    prior_share: Annotated[Fraction, doc("share of training episodes whose z is from the prior")] = 0.5
    exploring_episodes: Annotated[Span, doc("played in a task before the one that is scored")] = 2

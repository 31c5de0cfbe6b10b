"""The sections and rows of the algorithms in docs/more-algorithms.md, none of which the main job uses."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from irl.config.agents import DETERMINISTIC, PPO, SINGLE_STEPS, TD3, EncoderConfig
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
    Settings,
    Span,
    Threads,
    Weight,
    Width,
    Widths,
    at_most,
    doc,
)
from irl.config.presets import NO_CLONING, PLAIN_SAC
from irl.config.reading import ReadConfig
from irl.config.rows import Row

Envs = Annotated[EnvCount, doc("parallel envs")]
Rate = Annotated[Positive, doc("learning rate")]
RolloutSteps = Annotated[Count, at_most(1_000_000), doc("steps of each env between updates")]
KeptRollouts = Annotated[Count, doc("latest rollouts from which a discriminator draws")]
Directions = Annotated[Count, at_most(100_000), doc("perturbations in an update, each with both signs")]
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


PG = replace(
    PPO, code="irl.more.a2c:PGAgent", offers=("continuous", "discrete", "factored", "log_prob"), paper=None
)
A2C = replace(PG, offers=(*PG.offers, "critic"))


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


def _search(**policy: object) -> Row:
    """It has no loss for cloning to join, so cloning is only its start."""
    return Row(
        "irl.more.search:SearchAgent",
        needs=("plain envs",),
        offers=("continuous", "discrete", "factored"),
        preset={"steps": 500_000, "averaging": 0, "policy": DETERMINISTIC | policy},
        on_demos={"discriminator": PPO.on_demos["discriminator"], "cloning": {"weight": 0}},
        fixes={
            "follows no gradient": {"cloning.weight": 0},
            "searches one network": {"policy.agents": "joint"},
        },
    )


ES = _search(hidden=[32], activation="tanh")
ARS = _search(hidden=[])


class BanditConfig(Section, frozen=True):
    exploration: Annotated[Weight, doc("LinUCB's alpha or LinTS's v, in deviations of the reward")] = 1.0
    ridge: Annotated[Positive, doc("precision of the prior on each arm's weights (lambda)")] = 1.0
    refit_growth: Annotated[Weight, doc("refit once the data have grown by this share; 0 is always")] = 0.02
    n_envs: Envs = 1


LINUCB = Row(
    "irl.more.bandits:LinUCBAgent",
    needs=("vectors", "one task"),
    offers=("discrete",),
    preset={
        "steps": 10_000,
        "averaging": 0,
        "eval": {"episodes": 200, "random_episodes": 200},
        "policy": DETERMINISTIC | {"hidden": []},
    },
    on_demos=NO_CLONING,
    fixes={"is linear in the observation": {"policy.hidden": ()}},
)
LINTS = replace(LINUCB, code="irl.more.bandits:LinTSAgent")

# What the methods that learn from the env alone share.
_DEMO_FREE: Settings = {"steps": 30_000, **NO_CLONING}
_NO_DEMOS = {"has no demos": {"cloning.steps": 0, "cloning.weight": 0}}


def _own_agent(agent: str) -> dict[str, Settings]:
    """For a method that changes an agent's networks and batches."""
    plain = {"start.actor": None, "start.critic": None, "replay.priority": 0, "novelty.weight": 0}
    own = {f"has its own form of {agent}": {"agent": agent, **plain}, "acts on single steps": SINGLE_STEPS}
    return _NO_DEMOS | own


class DIAYNConfig(Section, frozen=True):
    skills: Annotated[int, Meta(ge=2), at_most(1000), doc("skills to learn")] = 8
    columns: Annotated[tuple[Natural, ...], doc("observation columns; by default all")] = ()
    hidden: Annotated[Widths, doc("widths of the classifier's hidden layers")] = (64, 64)
    batch_size: Annotated[BatchSize, doc("states in an update")] = 128
    lr: Rate = 1e-3
    lr_schedule: Annotated[Schedule, SCHEDULE] = "constant"
    updates_per_step: Annotated[Ratio, doc("classifier updates per env step")] = 0.1
    memory: Annotated[Count, doc("latest env steps from which it learns")] = 10_000


DIAYN = Row(
    "irl.more.diayn:DIAYN",
    needs=("vectors",),
    offers=("demo-free",),
    preset={
        **_DEMO_FREE,
        "gamma": 0.95,
        "policy": {"initial_std": 1.0},
        "eval": {"episodes": 1},
        "sac": PLAIN_SAC["sac"] | {"learn_temperature": False, "updates_per_step": 0.25, "burst_steps": 5},
    },
    fixes=_NO_DEMOS,
    agent="sac",
)


class TDMConfig(Section, frozen=True):
    horizon: Annotated[Count, doc("most steps in which a goal is to be reached")] = 10


TDM = Row(
    "irl.more.tdm:TDMMethod",
    needs=("vectors", "goals", "continuous"),
    offers=("demo-free",),
    preset={
        **_DEMO_FREE,
        **TD3.on_rewards,
        "replay": {"hindsight": 0.8},
        "td3": {"n_steps": 1, "recency": 1},
    },
    fixes=_own_agent("td3") | {"backs up one step of the horizon": {"td3.n_steps": 1}},
)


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


PEARL = Row(
    "irl.more.pearl:PEARLMethod",
    needs=("vectors", "family"),
    offers=("demo-free",),
    preset={
        **_DEMO_FREE,
        "steps": 150_000,
        "gamma": 0.9,
        "averaging": 2000,
        "policy": {"initial_std": 1.0},
        "eval": {"episodes": 1},
        "sac": PLAIN_SAC["sac"]
        | {"n_steps": 1, "recency": 1, "updates_per_step": 1 / 3, "burst_steps": 3}
        | {"lr": 2e-3, "lr_schedule": "linear", "target_entropy": 0.35},
    },
    fixes=_own_agent("sac") | {"hides the task": {"policy.trunk": "shared"}},
)


class PretrainConfig(Section, frozen=True):
    """Settings of `irl pretrain`. Encoder files store these."""

    model: Annotated[Literal["vae", "recurrent"], doc("recurrent also predicts the next image")] = "vae"
    steps: Annotated[Count, doc("updates")] = 3000
    batch_size: Annotated[BatchSize, doc("images in an update")] = 64
    lr: Annotated[Positive, doc("learning rate")] = 2e-3
    latent: Annotated[Width, doc("size of the latent z")] = 8
    kl_weight: Annotated[Weight, doc("weight of the KL divergence to the prior (beta)")] = 1.0
    hidden: Annotated[Width, doc("width of the decoder's first layer")] = 128
    memory: Annotated[Width, doc("size of the recurrent (GRU) state")] = 64
    sequence_steps: Annotated[Span, doc("length of the recurrent model's clips")] = 2
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    threads: Annotated[Threads, doc("CPU threads for torch")] = 1
    device: Annotated[str, doc("cpu, cuda or cuda:N")] = "cpu"
    encoder: EncoderConfig = EncoderConfig()
    read: ReadConfig = ReadConfig()

    @property
    def clip_steps(self) -> int:
        return self.sequence_steps if self.model == "recurrent" else 1


MORE_AGENTS = {"a2c": A2C, "pg": PG, "es": ES, "ars": ARS, "linucb": LINUCB, "lints": LINTS}
MORE_METHODS = {"diayn": DIAYN, "tdm": TDM, "pearl": PEARL}

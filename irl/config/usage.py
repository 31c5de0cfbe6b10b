"""Which settings a run uses. Each rule names settings or whole sections that the run never reads, and why."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from irl.config.agents import DQNConfig, PPOConfig, TD3Config
from irl.config.default import DiscriminatorConfig, OffPolicyConfig, SACConfig
from irl.config.fields import Settings
from irl.config.layers import dotted, nested
from irl.config.methods import AdvantageWeightingConfig
from irl.config.more import PEARLConfig, PretrainConfig, TDMConfig
from irl.config.registry import AGENTS, METHODS
from irl.config.schema import Config, FitConfig, ImitationConfig, StandaloneConfig
from irl.config.traits import Traits

AnyConfig = Config | FitConfig | StandaloneConfig | PretrainConfig
Rules = Iterator[tuple[str, tuple[str, ...]]]  # a reason, and the settings that it leaves unused

ANY_TASK = Traits()
LEAST_DISTILLED_STEPS = 2000

_WINDOWS = ("discriminator.frames", "discriminator.info")
_ENDINGS = ("discriminator.endings", "discriminator.absorbing_clamp")
_SAMPLING = tuple(f"discriminator.{name}" for name in ("batch_size", "updates_per_step", "memory"))
_ANCHOR = ("cloning.anchor_weight", "cloning.anchor_episodes")
_NOISE = ("policy.initial_std", "policy.state_dependent_std")
RESTARTS = ("cloning.restarts", "cloning.cut_episodes")
_CNN = ("encoder.channels", "encoder.features")

# Zero or false turns each of these off, which holds as well in a run that lacks the part.
SWITCHES = {
    *("steps", "averaging", "single_env", "encoder.shift", "eval.background", "workers.enabled"),
    *("cloning.steps", "cloning.weight", "cloning.anchor_weight", "start.cloning"),
    *RESTARTS,
    *("discriminator.absorbing", "discriminator.endings", "discriminator.penalty_weight"),
    *(
        "novelty.weight",
        "replay.priority",
        "replay.hindsight",
        "replay.demo_share",
        "policy.state_dependent_std",
    ),
    *("env_kwargs", "workers.scheduler", "trust_demos", "keep_pauses", "keep_noise", "ignore_unused"),
    *("distill", "end_last"),
}

NOT_FOR_POINTS = (
    *_WINDOWS,
    *_ENDINGS,
    *("discriminator.absorbing", "discriminator.log_prob_clamp", "discriminator.memory"),
)


def unused_settings(config: AnyConfig, task: Traits = ANY_TASK) -> dict[str, str]:
    """For each dotted name that the run does not read, the reason, which can follow "since"."""
    reasons: dict[str, str] = {}
    names = list(_all_settings(config))
    for reason, unused in _rules(config, task):
        for name in names:
            if name in unused or name.partition(".")[0] in unused:
                reasons.setdefault(name, reason)
    return reasons


def settings_in_use(config: AnyConfig, task: Traits = ANY_TASK) -> Settings:
    """The values of all others, by dotted name."""
    unused = unused_settings(config, task)
    return {name: value for name, value in _all_settings(config).items() if name not in unused}


def stored_settings(config: Config, task: Traits) -> Settings:
    """What a run's config.json holds."""
    unstored = dotted(unstored_defaults(config, task))
    return nested({name: value for name, value in _all_settings(config).items() if name not in unstored})


def unstored_defaults(config: Config, task: Traits) -> Settings:
    """How the others read. A switch that is off is stored even where it is unused, or it would read as on."""
    values, defaults = _all_settings(config), _all_settings(type(config)())
    unused = unused_settings(config, task).keys() - {"agent"}  # which `irl recovery` may train
    turned_off = {name for name in unused & SWITCHES if defaults[name] and not values[name]}
    return nested({name: defaults[name] for name in unused - turned_off})


def _all_settings(config: AnyConfig) -> Mapping[str, Any]:
    return dotted(msgspec.to_builtins(config))


def _rules(config: AnyConfig, task: Traits) -> Rules:
    """Where two rules name a setting, the first gives the reason."""
    match config:
        case FitConfig():
            yield "fixed points have no episodes, motion or policy", NOT_FOR_POINTS
            yield from _discriminator(config.discriminator)
        case StandaloneConfig():
            yield "each update takes single transitions", _WINDOWS
            yield "your own loop chooses the batches, and how often to update", _SAMPLING
            yield "the learning rate is constant in your own loop", ("discriminator.lr_schedule",)
            yield from _discriminator(config.discriminator)
        case PretrainConfig(model="vae"):
            yield "the model is vae, and not recurrent", ("memory", "sequence_steps")
        case Config():
            yield "it says nothing of the run", ("ignore_unused",)
            if isinstance(config, ImitationConfig):
                yield from _method(config, task)
                yield from _cloning(config, task)
            yield from _agent(config, task)
            yield from _networks(config, task)
            yield from _env(config, task)


def _method(config: ImitationConfig, task: Traits) -> Rules:
    method = config.method
    yield f"the method is {method}", tuple(name for name in METHODS if name != method)
    if config.demo_free:
        of_demos = ("read", "subsample", "trust_demos", "keep_pauses", "keep_noise", "end_last")
        yield f"{method} learns from the env alone", ("cloning", *of_demos)
    if config.matches_points or config.reads_motion:
        yield "points and clips of motion are not cloned", ("keep_pauses", "keep_noise")
        yield "points and clips of motion have no endings", ("end_last",)
    if reason := why_no_relations(config, task):
        yield reason, ("relations",)
    if reason := _why_no_distilling(config, task):
        yield reason, ("distill",)
    if task.bundled_demos:
        yield "no --demos are given, and so no file is read", ("read",)
    if config.offline and not config.counts_updates:
        reason = f"{method} takes no env steps here, and clones for --cloning.steps updates"
        yield reason, ("steps", "averaging", "stop")
    if not config.validation.share:
        yield "no episodes are held out by --validation.share", ("validation.every", "validation.patience")
    if isinstance(config.method_settings, AdvantageWeightingConfig) and task.tasks > 1:
        yield "the tasks of a family count equally", (f"{method}.return_weighting",)
    if isinstance(config.method_settings, PEARLConfig):
        unread = ("sac.calm_share", "sac.noise_correlation", "sac.horizon_steps", "sac.prior_std")
        yield f"{method} has its own form of sac", (*unread, "sac.actor_lr", "sac.actor_lr_schedule")
    if isinstance(config.method_settings, TDMConfig):
        yield f"{method} has its own form of td3", ("td3.critic_scale", "td3.horizon_steps")
    if not config.stop.match:
        yield "--stop.match is not set", ("stop.evaluations",)
    yield from _reward(config)


def why_no_relations(config: ImitationConfig, task: Traits = ANY_TASK) -> str | None:
    if (
        config.demo_free
        or config.matches_points
        or config.reads_motion
        or "expert" in config.method_row.needs
    ):
        return f"{config.method} does not standardise by whole episodes of demos"
    if task.images or config.encoder.backbone or task.tasks > 1:
        return "relations are sought neither beside images nor in a family of tasks"
    if config.encoder.own or config.policy.agents != "joint":
        return "relations would mix the columns that each network takes for its own"
    if (config.start.actor or config.start.critic) and not config.encoder.related:
        return "the saved start has learned without relations"
    return None


def will_distill(config: Config, task: Traits) -> bool:
    return isinstance(config, ImitationConfig) and config.distill and not _why_no_distilling(config, task)


def _why_no_distilling(config: ImitationConfig, task: Traits) -> str | None:
    if "discriminator" not in config.method_row.offers or config.offline:
        return f"{config.method} learns no discriminator in an env"
    if config.matches_points or config.reads_motion or task.images or config.encoder.backbone:
        return "a distilled reward is fitted to the columns of whole episodes"
    if config.gated or config.single_env or task.vector or config.has_planner:
        return "distilling would play in a device or a vector env, or with a planner, unasked"
    if config.steps < LEAST_DISTILLED_STEPS:
        return f"a run of under {LEAST_DISTILLED_STEPS} steps is only a trial"
    return None


def _reward(config: ImitationConfig) -> Rules:
    if "discriminator" not in config.method_row.offers:
        yield f"{config.method} has no discriminator", ("discriminator",)
    if config.maxent.exact:
        training = (f"discriminator.{name}" for name in ("loss", "penalty", "penalty_weight", "lr_schedule"))
        yield "maxent is exact, and classifies no samples", (*training, *_SAMPLING, *_ENDINGS)
    else:
        yield "maxent is not exact here", ("maxent.iterations", "maxent.prior_std")
    yield from _discriminator(config.discriminator)


def _discriminator(config: DiscriminatorConfig) -> Rules:
    has_layers = config.network in ("mlp", "residual")
    has_potential = config.shaped and ":" not in config.network  # which is an MLP, whatever the reward is
    if not (has_layers or has_potential):
        layers = ("discriminator.hidden", "discriminator.activation", "discriminator.norm")
        yield f"the discriminator's network is {config.network}", layers
    if not config.shaped:
        yield "the discriminator is not shaped, as AIRL's is", ("discriminator.log_prob_clamp",)
    if not config.three_way:
        yield "the discriminator is not three-way", ("discriminator.uniform_range",)
    if not config.penalty_weight:
        yield "--discriminator.penalty-weight is 0", ("discriminator.penalty",)
    if not config.absorbing:
        yield "--discriminator.absorbing is off", _ENDINGS


def _cloning(config: ImitationConfig, task: Traits) -> Rules:
    method, cloning = config.method, config.cloning
    if isinstance(config.method_settings, AdvantageWeightingConfig):
        yield f"{method} learns for --steps updates, with the settings under --{method}.*", ("cloning",)
    if config.counts_updates:
        yield f"the updates of {method} are its --steps", ("cloning.steps",)
    if not _has_regularizer(config):
        learner = config.agent if config.has_agent else method
        yield f"{learner} has no actor's loss for cloning to join", ("cloning.weight", *_ANCHOR)
    if not cloning.steps:
        anchor = () if config.base else _ANCHOR
        yield "--cloning.steps is 0, and so there is no clone", (*anchor, *RESTARTS)
    if not cloning.steps and config.has_agent:
        yield "--cloning.steps is 0", ("cloning.lr", "cloning.lr_schedule")
        if not cloning.weight:
            yield "--cloning.steps and --cloning.weight are 0", ("cloning.batch_size",)
    if not cloning.anchor_weight:
        yield "--cloning.anchor-weight is 0", ("cloning.anchor_episodes",)
    reason = why_no_restarts(config, task)
    if reason:
        yield reason, RESTARTS
    if not cloning.restarts:
        yield "--cloning.restarts is 0", ("cloning.cut_episodes",)
    if cloning.anchor_episodes:
        yield "the anchor fades with each episode", ("cloning.cut_episodes",)


def _has_regularizer(config: Config) -> bool:
    """Whether the agent descends a loss of its actor. A plug-in is taken to."""
    learns_by_gradient = not {"critic", "log_prob"}.isdisjoint(config.agent_row.offers)
    return config.has_agent and (learns_by_gradient or config.agent not in AGENTS)


def why_no_restarts(config: ImitationConfig, task: Traits) -> str | None:
    if not config.has_agent or "replay" not in config.agent_row.offers or config.has_planner:
        return "restarts need an off-policy agent with no planner"
    if task.discrete or task.factored or task.images:
        return "restarts need continuous actions, and no images"
    if config.n_envs > 1 or task.vector or config.overlap or config.single_env:
        return "restarts need one plain env, which can wait while a clone is trained"
    if config.start.actor:
        return "restarts would discard the --start.actor"
    return None


def _agent(config: Config, task: Traits) -> Rules:
    agent, own = config.agent, config.agent_settings
    if not config.has_agent:
        assert isinstance(config, ImitationConfig)
        sections = (*AGENTS, "model", "exploration", "replay", "novelty")
        yield f"{config.method} trains the policy itself, with no agent", ("agent", *sections)
    in_use = (agent, "mpc", "model") if config.has_planner else (agent,)
    yield f"the agent is {agent}", tuple(name for name in (*AGENTS, "model") if name not in in_use)
    yield from _exploration(config, task)
    has_discriminator = isinstance(config, ImitationConfig) and "discriminator" in config.method_row.offers
    if not (has_discriminator and isinstance(own, OffPolicyConfig)):
        yield "only a discriminator rewards the demos for an agent with a replay", ("replay.demo_share",)
    elif isinstance(config, ImitationConfig) and (config.relations == "none" or config.task_weight):
        yield "demos join a batch only with relations, and with no --task-weight", ("replay.demo_share",)
    if not config.replay.priority:
        yield "--replay.priority is 0", ("replay.correction",)
    elif isinstance(own, OffPolicyConfig):
        yield "--replay.priority decides what is drawn", (f"{agent}.recency",)
    if isinstance(own, SACConfig):
        continuous, discrete = f"{agent}.target_entropy", f"{agent}.discrete_entropy"
        if not own.learn_temperature:
            yield "the temperature is not learned", (continuous, discrete)
        if task.discrete:
            yield f"discrete actions take --{agent}.discrete-entropy", (continuous,)
            yield "discrete actions take no noise", (f"{agent}.noise_correlation",)
            yield "discrete actions have a uniform prior", (f"{agent}.prior_std",)
        else:
            yield f"continuous actions take --{agent}.target-entropy", (discrete,)
    if isinstance(own, TD3Config) and not own.target_noise:
        yield f"--{agent}.target-noise is 0", (f"{agent}.target_noise_clip",)
    if isinstance(own, PPOConfig) and not config.policy.memory:
        yield "the policy has no --policy.memory", ("ppo.sequence_steps",)
    if not isinstance(config, ImitationConfig):
        yield "no discriminator draws from the rollouts", (f"{agent}.kept_rollouts",)
    if agent == "mpc" and not config.has_start:
        yield "no cloned or saved policy proposes plans", ("mpc.proposal_share",)


def _exploration(config: Config, task: Traits) -> Rules:
    if config.agent in AGENTS and not isinstance(config.agent_settings, TD3Config | DQNConfig):
        yield f"{config.agent} explores in its own way, unlike td3, ddpg and dqn", ("exploration",)
    if task.discrete:
        yield "discrete actions take no noise", ("exploration.noise", "exploration.std", "exploration.pull")
    if config.exploration.noise != "ou":
        yield "--exploration.noise is not ou", ("exploration.pull",)
    if not config.novelty.weight:
        bonus = tuple(f"novelty.{name}" for name in ("half_life", "neighbour", "memory", "features"))
        yield "--novelty.weight is 0", bonus


def _networks(config: Config, task: Traits) -> Rules:
    policy = config.policy
    if not config.base:
        yield "--base is not given", ("policy.correction",)
    if policy.head != "mixture":
        yield "--policy.head is not mixture", ("policy.components",)
    if policy.head != "flow":
        yield "--policy.head is not flow", ("policy.flow_steps", "policy.whitened", "policy.draws")
    if not policy.whitened:
        yield "--policy.whitened is off", ("policy.angles", "policy.draws")
    if policy.chunk == 1:
        yield "--policy.chunk is 1", ("policy.played",)
    if policy.head != "gaussian":
        yield f"the {policy.head} head learns its own spread", _NOISE
    if task.discrete:
        yield "discrete actions have no std", _NOISE
    if policy.deterministic and config.has_agent and isinstance(config.agent_settings, TD3Config):
        yield f"{config.agent} has a deterministic policy, and its noise is --exploration.std", _NOISE[:1]
    if not config.start.actor:
        yield "--start.actor is not given", ("start.cloning",)
    if not isinstance(config, ImitationConfig) or not config.cloning.steps:
        yield "the run does not begin by cloning", ("start.cloning",)
    if policy.trunk == "shared":
        yield "--policy.trunk is no mixture of experts", ("policy.experts",)
    if task.backbone:
        yield "the backbone has encoded each image beforehand", ("encoder.channels", "encoder.shift")
    elif not task.images:
        yield "the observations hold no image", (*_CNN, "encoder.shift", "encoder.backbone")
    if config.encoder.own:
        yield "your own `network` is the encoder", _CNN


def _env(config: Config, task: Traits) -> Rules:
    if not task.has_env:
        yield "the run has no env", ("workers", "env_kwargs", "single_env", "eval.background")
    if not config.gated:
        yield "the env is not a device", ("gate",)
    if not (config.workers.enabled or config.workers.scheduler):
        yield "the envs have no workers", ("workers.timeout",)

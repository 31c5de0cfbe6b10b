"""The settings of a whole run. One definition gives validation, the file format, the flags and their help."""

from types import SimpleNamespace
from typing import Annotated, Any, Literal

from msgspec import field

from irl.config import agents, default, methods, more, registry
from irl.config.fields import (
    OWN,
    SEVERAL,
    Count,
    Discount,
    Fraction,
    Natural,
    Positive,
    Section,
    Threads,
    Weight,
    at_most,
    doc,
    one_of,
)
from irl.config.reading import ReadConfig
from irl.config.registry import AGENTS, FOR_POINTS, METHODS, STANDALONE
from irl.config.rows import Declared, Row

NO_ENV = "none"  # in the place of an env's id
SELECT_HELP = "episodes to use: numbers and ranges (0 2 4-7), not:3, success, top:0.5, or all with the failed"


class EvalConfig(Section, frozen=True):
    every: Annotated[Count | None, doc("env steps between evaluations; by default a tenth of the run")] = None
    episodes: Annotated[Count, at_most(100_000), doc("episodes in an evaluation")] = 10
    random_episodes: Annotated[Natural, at_most(100_000), doc("for the score; 0 marks a device")] = 20
    final_episodes: Annotated[
        Natural | None,
        at_most(100_000),
        doc("of each policy at the end; by default what the run affords"),
    ] = None
    background: Annotated[bool | None, doc("evaluate on a second core; by default in stock envs")] = None


class GateConfig(Section, frozen=True):
    noise: Annotated[Fraction, doc("most noise on a device's action, as a share of its range")] = 0.1
    margin: Annotated[Weight, doc("how far past the demos' range it may go, as a share of that range")] = 0.0


class StopConfig(Section, frozen=True):
    match: Annotated[Positive | None, doc("end the run, as finished, once `match` has held at this")] = None
    evaluations: Annotated[Count, doc("in a row for which it must hold")] = 2


class LogConfig(Section, frozen=True):
    every: Annotated[Count, doc("env steps between rows of training metrics")] = 1000
    tensorboard: Annotated[bool, doc("also write RUN/tensorboard")] = False
    wandb: Annotated[str | None, doc("also log to this Weights & Biases project")] = None


class CheckpointConfig(Section, frozen=True):
    seconds: Annotated[Positive, doc("least number of seconds between timed checkpoints")] = 60.0
    every: Annotated[Count | None, doc("also write one every N env steps")] = None


class WorkersConfig(Section, frozen=True):
    enabled: Annotated[bool, doc("step each env in a process of its own")] = False
    scheduler: Annotated[str | None, doc("step the envs on the Dask cluster at this address")] = None
    timeout: Annotated[Positive, doc("seconds to wait for a worker's answer")] = 300.0


class Config(default.TrainingConfig, frozen=True):
    """Settings of reinforcement learning on a given reward."""

    env: Annotated[str | None, doc("Gymnasium id, module:Id, or none; commas make a family of tasks")] = None
    env_kwargs: Annotated[dict[str, Any] | None, doc("arguments for gymnasium.make, as JSON")] = None
    test_env: Annotated[str | None, doc("a second env, in which the policy is only evaluated")] = None
    test_env_kwargs: Annotated[dict[str, Any] | None, doc("its arguments, or the env's changes")] = None
    single_env: Annotated[bool, doc("open the env once, as on a device")] = False
    random_actions: Annotated[bool | None, doc("allow them; by default not on a device")] = None
    overlap: Annotated[bool | None, doc("update while the env steps; by default off-policy")] = None
    action_kind: Annotated[
        Literal["continuous", "discrete", "simplex"] | None, doc("where the env does not say")
    ] = None
    agent: Annotated[str | None, one_of(AGENTS, OWN), doc("by default sac, or ppo if discrete")] = None
    paper: Annotated[bool, doc("the method and agent as published")] = False
    ignore_unused: Annotated[bool, doc("accept settings that this run does not use")] = False
    agent_kwargs: Annotated[dict[str, Any], doc("settings of your own agent")] = field(default_factory=dict)
    reward: Annotated[str | None, doc("for expert: a run's reward or module:callable, not the env's")] = None
    base: Annotated[str | None, doc("learn a correction to this frozen policy")] = None
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    threads: Annotated[Threads, doc("CPU threads for torch")] = 1
    device: Annotated[str, doc("cpu, cuda or cuda:N")] = "cpu"
    compile: Annotated[Literal["auto", "always", "never"], doc("auto leaves short runs eager")] = "auto"
    policy: default.PolicyConfig = default.PolicyConfig()
    encoder: agents.EncoderConfig = agents.EncoderConfig()
    sac: default.SACConfig = default.SACConfig()
    ppo: agents.PPOConfig = agents.PPOConfig()
    td3: agents.TD3Config = agents.TD3Config()
    ddpg: agents.DDPGConfig = agents.DDPGConfig()
    dqn: agents.DQNConfig = agents.DQNConfig()
    mpc: agents.MPCConfig = agents.MPCConfig()
    hybrid: agents.HybridConfig = agents.HybridConfig()
    a2c: more.A2CConfig = more.A2CConfig()
    pg: more.PGConfig = more.PGConfig()
    es: more.ESConfig = more.ESConfig()
    ars: more.ARSConfig = more.ARSConfig()
    linucb: more.BanditConfig = more.BanditConfig()
    lints: more.BanditConfig = more.BanditConfig()
    model: agents.ModelConfig = agents.ModelConfig()
    start: agents.StartConfig = agents.StartConfig()
    exploration: agents.ExplorationConfig = agents.ExplorationConfig()
    replay: agents.ReplayConfig = agents.ReplayConfig()
    novelty: agents.NoveltyConfig = agents.NoveltyConfig()
    gate: GateConfig = GateConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    workers: WorkersConfig = WorkersConfig()
    plugins: dict[str, Declared] = field(default_factory=dict)  # from the plug-ins themselves, so no flag

    @property
    def method_row(self) -> Row:
        return Row()

    @property
    def agent_row(self) -> Row:
        return registry.agent_row(self)

    @property
    def agent_settings(self) -> Any:
        """The section of the agent's name, or a plug-in's fields."""
        if self.agent in AGENTS:
            return getattr(self, str(self.agent))
        return SimpleNamespace(**self.agent_kwargs)

    @property
    def offline(self) -> bool:
        """Whether the method takes no env steps."""
        return "offline" in self.method_row.offers

    @property
    def counts_updates(self) -> bool:
        """Whether a step is an update on the demos."""
        return "updates" in self.method_row.offers

    @property
    def demo_free(self) -> bool:
        """Whether the method learns from the env alone."""
        return "demo-free" in self.method_row.offers

    @property
    def skills(self) -> int:
        """How many the policy learns, as the tasks of a family. Most learn none."""
        return getattr(getattr(self, "method_settings", None), "skills", 0) if self.demo_free else 0

    @property
    def has_env(self) -> bool:
        return self.env != NO_ENV

    @property
    def gated(self) -> bool:
        """Whether the env is a device, which gets only the policy's actions with a little noise."""
        return self.random_actions is False  # as `runs/actions.py` stores it

    @property
    def random_episodes(self) -> int:
        """Those that are played."""
        return 0 if self.gated else self.eval.random_episodes

    @property
    def matches_points(self) -> bool:
        return "points" in self.method_row.needs

    @property
    def reads_motion(self) -> bool:
        """Whether the demos are motion clips, of which the discriminator reads windows."""
        return "motion" in self.method_row.needs

    @property
    def has_agent(self) -> bool:
        """Whether the policy learns from a reward, and not by cloning alone."""
        return "policy" not in self.method_row.offers

    @property
    def has_critic(self) -> bool:
        return self.has_agent and "critic" in self.agent_row.offers

    @property
    def has_planner(self) -> bool:
        return self.has_agent and "planner" in self.agent_row.offers

    @property
    def has_start(self) -> bool:
        """Whether the actor is cloned, loaded or given a base before the first env step."""
        clones = isinstance(self, ImitationConfig) and self.cloning.steps
        return bool(self.start.actor or self.base or clones)

    @property
    def n_envs(self) -> int:
        return getattr(self.agent_settings, "n_envs", 1) if self.has_agent else 1

    @property
    def demo_share(self) -> float:
        """Of the agent's batches, where a discriminator rewards them."""
        return 0.0

    @property
    def budget(self) -> int:
        """The env steps that the run takes: its envs move together, and never exceed `steps`."""
        return self.steps - self.steps % (self.n_envs * self.policy.action_repeat)

    @property
    def warmups(self) -> dict[str, int]:
        """The env steps before the first update and the first plan, by the setting's dotted name."""
        found = {}
        if self.has_agent and isinstance(self.agent_settings, default.OffPolicyConfig):
            found[f"{self.agent}.warmup_steps"] = self.agent_settings.warmup_steps
        if self.has_planner:
            found["mpc.warmup_steps"] = self.mpc.warmup_steps
        return found


class ImitationConfig(Config, frozen=True):
    """Settings of learning from demonstrations."""

    demos: Annotated[str | None, SEVERAL, doc("files; by default the bundled expert's demos")] = None
    weights: Annotated[tuple[Weight, ...], doc("how often the steps of each pooled file are drawn")] = ()
    select: Annotated[tuple[int | str, ...] | None, doc(SELECT_HELP)] = None
    method: Annotated[str, one_of(METHODS, OWN), doc("imitation method")] = "dac"
    method_kwargs: Annotated[dict[str, Any], doc("settings of your own method")] = field(default_factory=dict)
    expert: Annotated[str | None, doc("the policy that DAgger asks; by default bundled")] = None
    episodes: Annotated[Count | None, doc("use the first N episodes of those; by default all")] = None
    subsample: Annotated[Count, doc("keep every K-th transition of each episode")] = 1
    hold_last: Annotated[bool, doc("pad short demos with their last state")] = False
    end_last: Annotated[bool, doc("take short demos to have terminated, as wanted")] = False
    trust_demos: Annotated[bool, doc("use demos that the env contradicts")] = False
    keep_pauses: Annotated[bool, doc("also learn from the demos' pauses")] = False
    keep_noise: Annotated[bool, doc("also learn from columns of pure noise")] = False
    relations: Annotated[Literal["auto", "none"], doc("learn from differences of tied columns")] = "auto"
    distill: Annotated[bool, doc("end by distilling a reward that can teach a fresh agent")] = True
    task_weight: Annotated[Fraction, doc("share of the env's own reward in the sum")] = 0.0
    discriminator: default.DiscriminatorConfig = default.DiscriminatorConfig()
    cloning: default.CloningConfig = default.CloningConfig()
    validation: methods.ValidationConfig = methods.ValidationConfig()
    marwil: methods.MARWILConfig = methods.MARWILConfig()
    iql: methods.IQLConfig = methods.IQLConfig()
    idql: methods.IDQLConfig = methods.IDQLConfig()
    dagger: methods.DAggerConfig = methods.DAggerConfig()
    firl: methods.FIRLConfig = methods.FIRLConfig()
    maxent: methods.MaxEntConfig = methods.MaxEntConfig()
    diayn: more.DIAYNConfig = more.DIAYNConfig()
    tdm: more.TDMConfig = more.TDMConfig()
    pearl: more.PEARLConfig = more.PEARLConfig()
    stop: StopConfig = StopConfig()
    read: ReadConfig = ReadConfig()

    @property
    def method_row(self) -> Row:
        return registry.method_row(self)

    @property
    def demo_share(self) -> float:
        replays = self.has_agent and "replay" in self.agent_row.offers
        # The demos lack the env's own reward, which `task_weight` would mix in.
        return self.replay.demo_share if replays and self.encoder.related and not self.task_weight else 0.0

    @property
    def method_settings(self) -> Any:
        """The section of the method's name, if it has one, or a plug-in's fields."""
        if self.method in METHODS:
            return getattr(self, self.method, None)
        return SimpleNamespace(**self.method_kwargs)


class FitConfig(Section, frozen=True):
    """Settings of fitting a discriminator to two sets of points."""

    method: Annotated[str, one_of(FOR_POINTS), doc("a preset of discriminator settings")] = "dac"
    steps: Annotated[Count, doc("updates")] = 4000
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    discriminator: default.DiscriminatorConfig = default.DiscriminatorConfig()
    read: ReadConfig = ReadConfig()


class StandaloneConfig(Section, frozen=True):
    """Settings of a discriminator in someone else's training loop."""

    method: Annotated[str, one_of(STANDALONE)] = "gail"
    gamma: Discount = 0.99
    seed: Natural = 0
    episodes: Count | None = None
    select: tuple[int | str, ...] | None = None
    subsample: Count = 1
    trust_demos: bool = False
    discriminator: default.DiscriminatorConfig = default.DiscriminatorConfig()
    read: ReadConfig = ReadConfig()

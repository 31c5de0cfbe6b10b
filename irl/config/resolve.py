"""Where each setting gets its value: one list of named layers over the default, of which the last wins.

From the bottom up, they are the agent's and the method's presets or papers, what the kind of task calls
for, the user's config and arguments, and what only the env and the demos can say.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from irl.config import papers, presets, registry
from irl.config.batches import env_count, for_envs
from irl.config.conflicts import agent_conflicts, discriminator_conflicts, refuse, run_conflicts
from irl.config.fields import Settings
from irl.config.layers import Layer, changes, dotted, merge, merged, nested
from irl.config.limits import require_within_limits
from irl.config.refusing import require_used
from irl.config.rows import Row
from irl.config.schema import Config, FitConfig, ImitationConfig, StandaloneConfig
from irl.config.traits import Traits
from irl.config.usage import settings_in_use
from irl.config.validation import validate
from irl.errors import InputError
from irl.secrets import hidden_settings

C = TypeVar("C", bound=Config)
D = TypeVar("D", FitConfig, StandaloneConfig)


@dataclass(frozen=True)
class Layered(Generic[C]):
    """A configuration that knows where its values came from."""

    schema: type[C]
    layers: Sequence[Layer]

    @cached_property
    def config(self) -> C:
        return validate(merged(self.layers), self.schema)

    def over(self, source: str, settings: Settings) -> "Layered[C]":
        """With a new layer on top."""
        return Layered(self.schema, [*self.layers, Layer(source, changes(self.layers, settings))])

    def under(self, *layers: Layer) -> "Layered[C]":
        """With new layers at the bottom."""
        return Layered(self.schema, [*layers, *self.layers])

    def explained(self, task: Traits) -> dict[str, Settings]:
        """The value and the source of each setting in use, by its dotted name."""
        sources = {name: layer.source for layer in self.layers for name in dotted(layer.settings)}
        values = hidden_settings(settings_in_use(self.config, task))
        return {name: {"value": values[name], "source": sources.get(name, "default")} for name in values}


def resolve(asked: Layered[C], task: Traits) -> Layered[C]:
    """The user's layers with all others in their places. Settings that conflict are refused."""
    asked = _with_rows_chosen(asked, task)
    below = list(_presets(asked.config, task))
    run = asked.under(*below).config
    if run.paper or not (isinstance(run, ImitationConfig) and run.cloning.steps):
        below.insert(0, Layer("no clone", presets.UNCLONED))
    if task.vector or task.n_envs:
        below.append(Layer("number of envs", _for_envs(asked, below, task)))
    if isinstance(run, ImitationConfig) and _has_chosen_reward(run, task):
        below.append(Layer("chosen form of reward", {"distill": False}))
    below.append(Layer("short run", for_short_run(asked.under(*below).config)))
    resolved = asked.under(*below)
    refuse(run_conflicts(resolved.config, task))

    if run.offline and not run.counts_updates:
        resolved = resolved.over("no env steps", {"steps": 0})
    if not run.eval.every:
        period = max(resolved.config.steps // 10, 1 if run.offline else task.least_eval_period)
        resolved = resolved.over("length of the run", {"eval": {"every": period}})
    return resolved.over("number of envs", env_count(resolved.config, task))


def _presets(asked: Config, task: Traits) -> Iterator[Layer]:
    yield Layer(f"agent {asked.agent}", asked.agent_row.preset)
    if asked.paper:
        yield from _papers(asked)
    elif isinstance(asked, ImitationConfig):
        yield Layer(f"method {asked.method}", asked.method_row.on_demos)
        yield Layer(f"agent {asked.agent}", asked.agent_row.on_demos)
        if asked.agent == "sac" and asked.has_agent:
            yield from _body_presets(task)
        if asked.reads_motion or not task.has_actions:
            yield Layer("demos without actions", presets.WITHOUT_ACTIONS)
        yield Layer(f"method {asked.method}", asked.method_row.preset)
        if asked.policy.memory:
            yield Layer("recurrent policy", presets.NO_CLONING)
        if task.images:
            yield Layer("images", presets.IMITATING_IMAGES)
    else:
        yield from expert_presets(asked, task)
        if task.images:
            yield Layer("images", presets.IMAGES)
    if asked.base:
        yield Layer("base", presets.CORRECTING)
    if asked.base and isinstance(asked, ImitationConfig):
        yield Layer("base", {"cloning": presets.BASE_ANCHOR})
    if task.tasks > 1 and not asked.paper:
        yield Layer("family of tasks", presets.FAMILY)
    if task.device:
        yield Layer("env", {"device": task.device})
    if task.agents:
        yield Layer("several agents", presets.SEVERAL_AGENTS)


def _body_presets(task: Traits) -> Iterator[Layer]:
    if task.obs_size > presets.MANY_COLUMNS and not (task.images or task.backbone):
        yield Layer("many columns", presets.WIDE_BODY)
    if task.action_size > presets.MANY_JOINTS and not task.discrete:
        yield Layer("many joints", presets.CALM_EPISODES)


def expert_presets(asked: Config, task: Traits) -> Iterator[Layer]:
    yield Layer("irl expert", presets.EXPERT)
    yield Layer(f"agent {asked.agent} as an expert", asked.agent_row.on_rewards)
    if asked.agent == "sac" and task.fps >= presets.FAST_FPS * asked.policy.action_repeat:
        yield Layer("rate of the env", presets.FAST_ENV)
    if asked.agent == "sac" and task.action_size > presets.MANY_JOINTS and not (task.discrete or task.images):
        yield Layer("many joints", presets.WIDE_NETWORKS)


def _has_chosen_reward(run: ImitationConfig, task: Traits) -> bool:
    """Whether a paper, the method or the user gave the reward a form of its own, which is then kept."""
    own = run.discriminator
    usual_inputs = "state-action" if task.has_actions else "state-next"
    has_own_code = any(":" in name for name in (run.method, own.loss, own.reward))
    return run.paper or has_own_code or (own.inputs, own.columns, own.network) != (usual_inputs, (), "mlp")


def _papers(asked: Config) -> Iterator[Layer]:
    """The agent's paper, and over it the method's."""
    method = None
    if isinstance(asked, ImitationConfig):
        method = _paper_of("method", asked.method, asked.method_row, registry.METHODS)
    agent = _paper_of("agent", asked.agent, asked.agent_row, registry.AGENTS)
    yield Layer("paper", merge(presets.PLAIN_SAC, papers.PLAIN))
    yield Layer(f"paper of {asked.agent}", agent.settings)
    if not (method and isinstance(asked, ImitationConfig)):
        return
    yield Layer("paper", merge(presets.PLAIN_DISCRIMINATOR, {"cloning": {"restarts": 0}}))
    if method.agent == asked.agent:
        yield Layer(f"paper of {asked.method}", method.with_agent)
    else:  # the discriminator learns at the pace that suits this agent
        yield Layer(f"agent {asked.agent}", asked.agent_row.on_demos)
    yield Layer("paper", papers.PLAIN_IMITATION)
    yield Layer(f"paper of {asked.method}", method.settings)


def _paper_of(kind: str, name: str | None, row: Row, rows: dict[str, Row]) -> papers.Paper:
    if row.paper is None:
        known = ", ".join(name for name, other in rows.items() if other.paper)
        raise InputError(
            f"The {kind} {name} has no paper configuration. "
            f"Leave out --config paper, or choose from: {known}."
        )
    return row.paper


def _with_rows_chosen(asked: Layered[C], task: Traits) -> Layered[C]:
    """With what the user left to the task: the form of the method, and the agent."""
    if isinstance(asked.config, ImitationConfig):
        asked = asked.under(Layer("task", registry.task_defaults(asked.config, task)))
    if not asked.config.agent:
        asked = asked.over("method and task", {"agent": registry.default_agent(asked.config, task)})
    if asked.config.counts_updates:  # there is no warm start, and bc's budget may go by either name
        updates = dotted(merged(asked.layers)).get("cloning.steps")
        if updates and "rewards" not in asked.config.method_row.needs:
            asked = asked.under(Layer("cloning.steps", {"steps": updates}))
        asked = asked.over("no env steps", {"cloning": {"steps": 0}})
    return asked


def _for_envs(asked: Layered[C], below: list[Layer], task: Traits) -> Settings:
    config = asked.config
    is_built_in = config.has_agent and config.agent in registry.AGENTS
    if not (is_built_in and hasattr(config.agent_settings, "n_envs")):
        return {}
    base = validate(merged(below) | {"agent": config.agent, "paper": config.paper}, asked.schema)
    is_given = f"{config.agent}.n_envs" in dotted(merged(asked.layers))
    return for_envs(base, task.n_envs or (config.n_envs if is_given else None))


def for_short_run(config: Config) -> Settings:
    """Each warm-up, and the growth of the horizon, ends half way through the run at the latest."""
    half = config.steps // config.policy.action_repeat // 2
    growth = {f"{config.agent}.horizon_steps": getattr(config.agent_settings, "horizon_steps", 0)}
    return nested({name: half for name, steps in (config.warmups | growth).items() if 0 < half < steps})


def resolve_expert(settings: Settings, task: Traits) -> Config:
    return resolve(Layered(Config, [Layer("argument", settings)]), task).config


def resolve_imitation(settings: Settings, task: Traits) -> ImitationConfig:
    return resolve(Layered(ImitationConfig, [Layer("argument", settings)]), task).config


def with_agent(config: Config, agent: str, task: Traits) -> Config:
    """A run's settings for another agent, which brings its own budget, kind of policy and replay."""
    if agent == config.agent:
        return config
    chosen = {"agent": agent, "agent_kwargs": {}, "paper": False}
    row = validate(chosen, Config).agent_row
    own = ("policy", "averaging", "steps", *([] if "replay" in row.offers else ["replay"]))
    shared = {key: value for key, value in nested(settings_in_use(config, task)).items() if key not in own}
    kept = ("frames", "action_repeat", "trunk", "experts", "task_heads")
    shared["policy"] = {name: getattr(config.policy, name) for name in kept}
    of_method = {key: value for key, value in config.method_row.preset.items() if key == agent}
    of_task = presets.IMAGES if task.images else {}
    settings = merge(presets.UNCLONED, row.preset, of_method, of_task, shared | chosen)
    changed = validate(settings, type(config))
    refuse(agent_conflicts(changed, task))
    return validate(merge(settings, env_count(changed, task)), type(config))


def resolve_fit(settings: Settings) -> FitConfig:
    config = _for_discriminator(FitConfig, {}, presets.POINT_SETS, settings)
    if config.discriminator.inputs != "state" or config.discriminator.shaped:
        raise InputError(
            "Points have no actions or successors, so the discriminator takes states alone, unshaped."
        )
    return config


def resolve_standalone(settings: Settings, has_actions: bool) -> StandaloneConfig:
    below = {} if has_actions else presets.WITHOUT_ACTIONS
    config = _for_discriminator(StandaloneConfig, below, {}, settings)
    if not has_actions and (config.discriminator.shaped or config.discriminator.inputs == "state-action"):
        raise InputError("The demos hold no actions, which AIRL and a state-action discriminator need.")
    return config


def _for_discriminator(schema: type[D], below: Settings, above: Settings, settings: Settings) -> D:
    """One outside a run begins from the plain one, since the default's additions serve irl's own agents."""
    require_within_limits(settings, schema)
    method = registry.METHODS[validate(settings, schema).method]
    usual = merge(presets.PLAIN_DISCRIMINATOR, below, method.preset, method.alone, above)
    config = validate(merge({"discriminator": usual["discriminator"]}, settings), schema)
    refuse(discriminator_conflicts(config.discriminator))
    require_used(dotted(settings), config)
    return config

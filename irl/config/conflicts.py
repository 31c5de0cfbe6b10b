"""Settings that cannot work together, such as a need of one part that no other part offers."""

from collections.abc import Iterator
from operator import attrgetter

from irl.config.batches import why_lockstep
from irl.config.default import DiscriminatorConfig
from irl.config.registry import METHODS, agents_offering, methods_offering
from irl.config.rows import Offer, Row
from irl.config.schema import Config, ImitationConfig
from irl.config.traits import Traits
from irl.errors import InputError

MOST_SEPARATE_ENVS = 4096


def refuse(conflicts: Iterator[str]) -> None:
    """Names the first."""
    for conflict in conflicts:
        raise InputError(conflict)


def run_conflicts(config: Config, task: Traits) -> Iterator[str]:
    yield from _base_conflicts(config, task)
    if isinstance(config, ImitationConfig):
        yield from _style_conflicts(config, task)
        yield from _env_conflicts(config, task)
        yield from _network_conflicts(config, task)
        yield from _imitation_conflicts(config, task)
    else:
        yield from _network_conflicts(config, task)
        yield from agent_conflicts(config, task)
        yield from _env_conflicts(config, task)


def _base_conflicts(config: Config, task: Traits) -> Iterator[str]:
    policy = config.policy
    if not config.base:
        if policy.correction:
            yield "policy.correction bounds the correction to a --base, and none is given."
        return
    if _actions(task) != "continuous":
        yield "--base is corrected by adding to its actions, so they must be continuous."
    if not config.has_agent or config.agent != "sac" or config.demo_free:
        yield "--base is corrected online, by --agent sac and a method that gives it a reward."
    if not policy.correction:
        yield "With a policy.correction of 0, the --base could not be corrected."
    unfit = {
        "a vector env": task.vector,
        "a family of tasks or a team": task.tasks > 1 or policy.agents != "joint",
        "policy.frames or policy.action_repeat": policy.frames > 1 or policy.action_repeat > 1,
        "replay.hindsight or novelty.weight": config.replay.hindsight or config.novelty.weight,
        "start.actor or cloning.steps": config.start.actor
        or (isinstance(config, ImitationConfig) and config.cloning.steps),
        "points or clips of motion": config.matches_points or config.reads_motion,
    }
    yield from (f"--base cannot be combined with {what}." for what, holds in unfit.items() if holds)


def _env_conflicts(config: Config, task: Traits) -> Iterator[str]:
    elsewhere = config.workers.enabled or config.workers.scheduler
    if task.vector and elsewhere:
        yield "A vector env steps its own envs. Leave out workers.enabled and workers.scheduler."
    if task.vector and task.n_envs and config.n_envs not in (1, task.n_envs):
        yield f"The vector env has {task.n_envs} envs, and {config.agent} is set to step {config.n_envs}."
    if task.vector and config.policy.action_repeat > 1:
        yield "The envs of a vector env cannot wait for each other. Repeat actions inside them instead."
    if (task.vector or config.single_env) and task.tasks > 1:
        yield "A family of tasks needs an env for each, so it cannot be a vector env or a single env."
    if config.single_env and elsewhere:
        yield "--single-env keeps its one instance in this process, so it cannot be combined with workers."
    if config.single_env and not task.vector and config.n_envs > 1:
        yield f"--single-env has one instance, and {config.agent} is set to step {config.n_envs} envs."
    if config.overlap and (reason := why_lockstep(config)):
        yield f"--overlap is not possible, since {reason}."
    if not task.vector and config.n_envs > MOST_SEPARATE_ENVS:
        yield (
            f"{config.agent} is set to step {config.n_envs:,} envs, and at most {MOST_SEPARATE_ENVS:,} are "
            "made one by one. Lower its n_envs, or pass a vector env."
        )


def _style_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    discriminator, method = config.discriminator, config.method
    if config.task_weight and (not config.has_agent or config.has_planner or config.replay.hindsight):
        yield "--task-weight needs an agent that learns from real steps, with no planner or hindsight."
    if discriminator.reads_windows and not config.reads_motion:
        yield f"discriminator.frames and discriminator.info are for adversarial methods, not for {method}."
    if not config.reads_motion:
        return
    if config.cloning.steps or config.cloning.weight or discriminator.shaped:
        yield "Windows of motion hold no actions, which cloning and AIRL's shaping need."
    if config.has_planner or config.replay.hindsight or task.tasks > 1:
        yield "Windows of motion cannot be combined with a planner, hindsight or a family."
    if task.images and not (discriminator.columns or discriminator.info):
        yield "Frames of motion cannot be images. Name discriminator.columns or discriminator.info."


def _network_conflicts(config: Config, task: Traits) -> Iterator[str]:
    policy = config.policy
    for key in ("method", "agent"):
        if getattr(config, f"{key}_kwargs", None) and ":" not in getattr(config, key):
            yield f"{key}_kwargs are for a plug-in. {getattr(config, key)} has its settings in sections."
    if config.n_envs < 1:
        yield f"The n_envs of {config.agent} must be 1 or more."
    if task.tasks == 1 and (policy.trunk != "shared" or policy.task_heads):
        yield "policy.trunk and policy.task_heads need several tasks. Name them with commas: --env A,B."
    if task.tasks > 1 and policy.memory:
        yield "A policy for several tasks has no recurrent state. Use policy.frames in place of memory."
    if task.tasks > 1 and not getattr(config.agent_settings, "critic_norm", True):
        yield f"Critics for several tasks are always normalised. Give --{config.agent}.critic-norm true."
    widths = [policy.hidden, *filter(None, [getattr(config.agent_settings, "critic_hidden", None)])]
    if task.tasks > 1 and not policy.hidden:
        yield "A policy for several tasks needs a trunk, so policy.hidden cannot be empty: give it a width."
    elif policy.trunk == "orthogonal" and any(hidden[-1] < policy.experts for hidden in widths):
        yield f"{policy.experts} experts can be orthogonal only in last hidden layers at least that wide."
    yield from _head_conflicts(config, task)
    yield from _pretraining_conflicts(config, task)
    if config.start.critic and not config.has_critic:
        yield "start.critic needs a run that learns a critic, and this one does not."
    if isinstance(config, ImitationConfig) and config.relations == "none" and config.encoder.related:
        yield "The saved start has learned with relations, so they cannot be none. Add --relations auto."


def _pretraining_conflicts(config: Config, task: Traits) -> Iterator[str]:
    start, pretrained = config.start, config.encoder.pretrained
    if (start.encoder or pretrained) and not task.images:
        yield "start.encoder needs observations that hold an image, and this env's have none."
    if pretrained != bool(start.encoder) and not (pretrained and start.actor):
        yield "encoder.pretrained follows from start.encoder, so leave it out."
    if (pretrained or task.backbone) and start.critic:
        yield "start.critic cannot be combined with a pretrained encoder."
    if not task.backbone:
        return
    has_episodes = not (config.demo_free or config.matches_points or config.reads_motion)
    if not (isinstance(config, ImitationConfig) and has_episodes):
        yield "encoder.backbone is fitted to the frames of demos, so it needs a method that imitates them."
    if config.base or "expert" in config.method_row.needs:
        yield "encoder.backbone keeps no pixels, which a --base or DAgger's expert would be asked about."
    if config.encoder.own or pretrained:
        yield "encoder.backbone, start.encoder and `network` each give the first layers. Choose one."


def _head_conflicts(config: Config, task: Traits) -> Iterator[str]:
    head, chunk = config.policy.head, config.policy.chunk
    chooses = "destination" in config.method_row.needs
    if head == "flow" and config.policy.whitened and chooses != (config.policy.draws > 1):
        yield "idql, and no other method, chooses among several policy.draws, of which it needs 2 or more."
    if isinstance(config, ImitationConfig) and chooses and not config.cloning.steps:
        yield "idql draws its chunks from a clone, so cloning.steps must be 1 or more."
    if (head != "gaussian" or chunk > 1) and not (config.counts_updates or chooses):
        what = f"the {head} head" if head != "gaussian" else f"chunks of {chunk} actions"
        yield (
            f"A policy with {what} is learned only offline, by --method {methods_offering('updates')}. "
            "To improve such a policy online, give its run as --base."
        )
    if head != "gaussian" and (task.discrete or task.factored):
        yield f"The {head} head is for continuous actions. For choices, the default has several modes."
    if config.policy.played > chunk > 1:
        yield f"policy.played cannot be more than the {chunk} actions of policy.chunk."
    if head == "flow" and config.policy.whitened and (task.images or task.tasks > 1 or config.encoder.own):
        yield "policy.whitened mixes all columns, so it takes no images, family or `network` of your own."
    if head == "flow" and not config.policy.hidden:
        yield "The flow head needs a hidden layer, so policy.hidden cannot be empty."


def agent_conflicts(config: Config, task: Traits) -> Iterator[str]:
    agent, offers, replay = config.agent, config.agent_row.offers, config.replay
    if (kind := _actions(task)) == "factored" and kind not in offers:
        yield (
            f"{agent} cannot learn actions that hold several choices, or choices beside numbers. "
            f"Use --agent {agents_offering(kind)}."
        )
    elif kind not in offers:
        other = "continuous" if task.discrete else "discrete"
        yield f"{agent} needs {other} actions, not {kind} ones. Use --agent {agents_offering(kind)}."
    yield from _unfit_env(str(agent), config.agent_row, task)
    if config.policy.memory and "memory" not in offers:
        yield f"policy.memory needs --agent {agents_offering('memory')}, since {agent} replays single steps."
    if config.policy.memory and config.ppo.variance_critic:
        yield "ppo.variance_critic has no recurrent state. Use policy.frames in place of policy.memory."
    if (replay.priority or replay.hindsight) and "replay" not in offers:
        cure = agents_offering("replay", "planner" if config.has_planner else kind)
        yield f"{agent} has no replay to prioritize or relabel." + (f" Use --agent {cure}." if cure else "")
    if replay.hindsight and not task.goals:
        yield "replay.hindsight needs an observation with the keys achieved_goal and desired_goal."
    if replay.hindsight and config.policy.action_repeat > 1:
        yield "replay.hindsight cannot reward the steps that policy.action_repeat skips. Turn one off."
    if replay.priority and task.tasks > 1:
        yield "replay.priority would undo the balance of the tasks in each batch. Leave it at 0."
    if config.has_planner:
        yield from _planner_conflicts(config, task)
    if config.novelty.neighbour > config.novelty.memory:
        yield "novelty.neighbour cannot be more than the novelty.memory states that are remembered."
    yield from _fixed(config, str(agent), config.agent_row)


def _unfit_env(name: str, row: Row, task: Traits) -> Iterator[str]:
    if "vectors" in row.needs and task.images:
        yield f"{name} needs observations that are vectors, and this env's hold an image."
    if "plain envs" in row.needs and task.vector:
        yield f"{name} needs envs that it resets itself, not a vector env. For speed, use --workers.enabled."
    if "goals" in row.needs and not task.goals:
        yield f"{name} needs an observation with the keys achieved_goal and desired_goal."
    if "continuous" in row.needs and _actions(task) != "continuous":
        yield f"{name} needs continuous actions, and this env's hold a choice."
    if "family" in row.needs and task.tasks == 1:
        yield f"{name} needs a family of tasks. Name them with commas, as in --env A,B."
    if "one task" in row.needs and task.tasks > 1:
        yield f"{name} needs a single task, and this env is a family of {task.tasks}."


def _planner_conflicts(config: Config, task: Traits) -> Iterator[str]:
    if task.images or task.tasks > 1:
        yield f"{config.agent} models one env's state vector, not images or a family. Use --agent sac."
    if config.mpc.elites > config.mpc.candidates:
        yield "mpc.elites are chosen among the mpc.candidates, so they cannot be more."
    if config.mpc.disagreement and config.model.members == 1:
        yield "mpc.disagreement needs model.members of 2 or more, since one network agrees with itself."


def _imitation_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    method, row, cloning = config.method, config.method_row, config.cloning
    yield from _unfit_env(method, row, task)
    if config.demo_free:
        yield from _demo_free_conflicts(config, task)
    if config.reward:
        yield "--reward is for `irl expert`. Here the reward is learned from the demos."
    if "points" in row.needs and task.tasks > 1:
        yield f"{method} matches one set of points, and cannot tell the tasks of a family apart."
    if "points" in row.needs and (config.weights or config.hold_last):
        yield f"{method} matches points, all of which count equally. Leave out --weights and --hold-last."
    if config.has_agent:
        yield from agent_conflicts(config, task)
        yield from _unmet_needs(config, task)
    if config.policy.memory and (not config.has_agent or cloning.steps or cloning.weight):
        yield "Cloning draws steps without their past, so it cannot train policy.memory."
    if config.expert and "expert" not in row.needs:
        asking = " or ".join(name for name, other in METHODS.items() if "expert" in other.needs)
        yield f"--expert is for {asking}. For {method}, record its demos first with `irl record`."
    if "points" in row.needs and (config.discriminator.inputs != "state" or any(_uses_of_actions(config))):
        yield f"{method} matches points, with no actions or successors: states alone, and no cloning."
    for use in () if task.has_actions else _uses_of_actions(config):
        yield f"The demos hold no actions, which {use} needs. The defaults learn from states alone."
    if config.offline and "discriminator" in row.offers and not task.finite:
        yield "maxent.exact needs a finite MDP that publishes its table, as irl/Gridworld-v0 does."
    yield from _offline_conflicts(config)
    if config.offline and not config.counts_updates and cloning.steps == 0 and method in METHODS:
        yield f"Here {method} gets its policy by cloning alone, so cloning.steps must be 1 or more."
    yield from _fixed(config, method, row)
    if "discriminator" in row.offers:
        yield from _reward_conflicts(config, task)


def _demo_free_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    method, unset = config.method, ImitationConfig()
    for key in ("demos", "weights", "select", "episodes", "hold_last", "reward", "stop.match"):
        if attrgetter(key)(config) != attrgetter(key)(unset):
            yield f"{method} learns from the env alone, so leave out --{key.replace('_', '-')}."
    yield from _fixed(config, method, config.method_row)  # before the agent's own conflicts
    if config.skills and (config.has_planner or "one task" in config.agent_row.needs or config.policy.memory):
        yield f"{method} learns its skills as a family of tasks, with no memory. Use --agent sac or ppo."
    if config.overlap:
        yield f"{method} learns between env steps, so leave out --overlap."
    if "family" in config.method_row.needs and task.factored:
        yield f"{method} is built on sac, which cannot learn actions that hold several choices."


def _offline_conflicts(config: ImitationConfig) -> Iterator[str]:
    if not config.has_env and (config.stop.match or config.test_env or config.test_env_kwargs is not None):
        yield "stop.match and test_env need an env to play in, and this run has none. Pass --env ID."
    if config.validation.share is not None and (
        "rewards" in config.method_row.needs or not config.counts_updates
    ):
        yield f"validation.share is for bc. {config.method} learns from every episode."
    if config.counts_updates and not config.steps:
        yield f"The steps of {config.method} are its updates, so there must be 1 or more."


def _unmet_needs(config: ImitationConfig, task: Traits) -> Iterator[str]:
    method, row, agent, offers = config.method, config.method_row, config.agent, config.agent_row.offers
    if "replay" in row.needs and task.factored and "replay" not in offers:
        yield f"{method} needs an off-policy agent, and none takes actions of several choices. Use dac."
    elif "replay" in row.needs and ("replay" not in offers or config.has_planner):
        lack = "a planner does not have" if config.has_planner else f"{agent} has no replay for"
        cure = agents_offering("replay", _actions(task))
        yield f"{method} rewards only demo rows, which {lack}. Use an off-policy agent: --agent {cure}."
    shaped = "discriminator" in row.offers and config.discriminator.shaped
    if (shaped or "log_prob" in row.needs) and "log_prob" not in offers:
        lack = (
            "a planner does not have" if config.has_planner else f"the deterministic policy of {agent} lacks"
        )
        soft = ", or set dqn.temperature above 0" if task.discrete else ""
        yield f"{method} needs log pi(a|s), which {lack}. Use --agent {agents_offering('log_prob')}{soft}."


def _reward_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    discriminator = config.discriminator
    few_columns = config.matches_points or discriminator.three_way or discriminator.network == "concave"
    if few_columns and task.images and not discriminator.columns:
        yield "smm, three_way and concave work on a few columns, not images. Name discriminator.columns."
    if discriminator.network == "linear" and task.images and not discriminator.columns:
        yield "A linear reward takes columns, not images. Give --discriminator.network mlp."
    if discriminator.shaped and config.policy.memory:
        yield "AIRL needs log pi(a|s) of single demo steps, which a policy with memory does not have."
    yield from discriminator_conflicts(discriminator)


def discriminator_conflicts(config: DiscriminatorConfig) -> Iterator[str]:
    if config.three_way and (config.shaped or config.loss != "logistic"):
        yield "The three-way discriminator is a classifier: it needs the logistic loss, and no shaping."
    if config.three_way and config.network not in ("mlp", "residual", "linear"):
        yield f"The three-way discriminator has three outputs, and the network {config.network} has one."


def _fixed(config: Config, name: str, row: Row) -> Iterator[str]:
    for reason, values in row.fixes.items():
        for key, value in values.items():
            has_it = hasattr(config, key.partition(".")[0])  # an expert's run has no settings for demos
            if has_it and attrgetter(key)(config) != value:
                shown = "empty" if value in ((), None) else str(value).lower()
                yield f"{name} {reason}, so the setting {key} must be {shown}."


def _actions(task: Traits) -> Offer:
    return "factored" if task.factored else "discrete" if task.discrete else "continuous"


def _uses_of_actions(config: ImitationConfig) -> Iterator[str]:
    if "actions" in config.method_row.needs:
        yield config.method if config.has_agent else "cloning"
    if config.cloning.steps or config.cloning.weight:
        yield "cloning"
    if config.discriminator.shaped:
        yield "AIRL's log pi(a|s)"
    if config.discriminator.inputs == "state-action":
        yield "a state-action discriminator"

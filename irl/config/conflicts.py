"""Settings that cannot work together, each with its reason."""

from collections.abc import Iterator

from irl.config.methods import DiscriminatorConfig
from irl.config.schema import Config, ImitationConfig
from irl.config.traits import Traits

LEARNS_NO_REWARD = ("bc", "dagger", "sqil")


def network_conflicts(config: Config, task: Traits) -> Iterator[str]:
    policy = config.policy
    if task.tasks == 1 and (policy.trunk != "shared" or policy.task_heads):
        yield "policy.trunk and policy.task_heads need several tasks. Name them with commas: --env A,B."
    if task.tasks > 1 and policy.memory:
        yield "A policy for several tasks has no recurrent state. Use policy.frames in place of memory."
    widths = [policy.hidden, *filter(None, [getattr(config.agent_settings, "critic_hidden", None)])]
    if task.tasks > 1 and not policy.hidden:
        yield "A policy for several tasks needs a trunk, so policy.hidden cannot be empty."
    elif policy.trunk == "orthogonal" and any(hidden[-1] < policy.experts for hidden in widths):
        yield f"{policy.experts} experts can be orthogonal only in last hidden layers at least that wide."
    if config.start.critic and not config.has_critic:
        yield "start.critic needs a run that learns a critic, and this one does not."


def agent_conflicts(config: Config, task: Traits) -> Iterator[str]:
    agent, replay = config.agent, config.replay
    if agent in ("td3", "ddpg", "mpc", "hybrid") and task.discrete:
        yield f"{agent} needs continuous actions, and this env's are discrete. Use --agent ppo, sac or dqn."
    if agent == "dqn" and not task.discrete:
        yield "dqn needs discrete actions, and this env's are continuous. Use --agent sac, ppo or td3."
    if config.policy.memory and agent != "ppo":
        yield f"policy.memory needs --agent ppo, since {agent} replays steps without their past."
    if agent == "ppo" and (replay.priority or replay.hindsight):
        yield "ppo has no replay to prioritize or relabel. Use an off-policy agent, such as --agent sac."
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


def _planner_conflicts(config: Config, task: Traits) -> Iterator[str]:
    agent = config.agent
    if task.images or task.tasks > 1:
        yield f"{agent} models the state vector of one env, and not images or a family. Use --agent sac."
    if config.policy.frames > 1 or config.policy.action_repeat > 1:
        yield f"{agent} plans single steps, so policy.frames and policy.action_repeat must be 1."
    if config.mpc.elites > config.mpc.candidates:
        yield "mpc.elites are chosen among the mpc.candidates, so they cannot be more."
    if config.mpc.disagreement and config.model.members == 1:
        yield "mpc.disagreement needs model.members of 2 or more, since one network agrees with itself."
    if agent == "mpc" and (config.replay.priority or config.replay.hindsight):
        yield "mpc learns no values from replay, so it has none to prioritize or relabel. Use --agent hybrid."


def imitation_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    method = config.method
    if config.reward:
        yield "--reward is for `irl expert`. Here the reward is learned from the demos."
    if config.has_planner and (method == "sqil" or config.discriminator.shaped):
        lack = "pays only for demo rows" if method == "sqil" else "needs log pi(a|s)"
        yield f"{method} {lack}, which a planner does not have. Use --method dac, or --agent sac."
    if method == "smm" and task.tasks > 1:
        yield "smm matches one set of points, and cannot tell the tasks of a family apart."
    if config.has_agent:
        yield from agent_conflicts(config, task)
    elif config.replay.priority or config.replay.hindsight or config.novelty.weight:
        yield f"Here {method} only clones, so the replay and novelty settings have nothing to act on."
    if config.policy.memory and (not config.has_agent or config.cloning.steps or config.cloning.weight):
        yield "Cloning draws steps without their past, so it cannot train policy.memory."
    if method == "sqil" and config.agent == "ppo":
        yield "sqil replays the demos, and ppo has no replay. Use an off-policy agent, such as --agent sac."
    if method == "dagger" and (config.policy.action_repeat > 1 or config.subsample > 1):
        yield "dagger labels every step, so policy.action_repeat and subsample must be 1."
    if config.expert and method != "dagger":
        yield f"--expert is for dagger. For {method}, record its demos first with `irl record`."
    for use in () if task.has_actions or method == "smm" else _uses_of_actions(config):
        yield f"The demos hold no actions, which {use} needs. The defaults learn from states alone."
    if config.offline and config.cloning.steps == 0:
        yield f"Here {method} gets its policy by cloning alone, so cloning.steps must be 1 or more."
    if method not in LEARNS_NO_REWARD:
        yield from _reward_conflicts(config, task)


def _reward_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    method, discriminator = config.method, config.discriminator
    if method == "smm" and (discriminator.inputs != "state" or any(_uses_of_actions(config))):
        yield "smm matches points, with no actions or successors: it takes states alone, and no cloning."
    few_columns = method == "smm" or discriminator.three_way or discriminator.network == "concave"
    if few_columns and task.images and not discriminator.columns:
        yield "smm, three_way and concave work on a few columns, not images. Name discriminator.columns."
    if config.offline and (config.policy.frames > 1 or config.policy.action_repeat > 1):
        yield "Exact maxent solves single steps, so policy.frames and policy.action_repeat must be 1."
    if discriminator.shaped and config.policy.memory:
        yield "AIRL needs log pi(a|s) of single demo steps, which a policy with memory does not have."
    if discriminator.shaped and _is_deterministic(config):
        cure = "Set dqn.temperature above 0." if config.agent == "dqn" else "Use --agent sac or ppo."
        yield f"AIRL needs log pi(a|s), and the policy of {config.agent} is deterministic. {cure}"
    if method in ("firl", "maxent") and (discriminator.shaped or discriminator.three_way):
        yield f"{method} learns one plain reward, so discriminator.shaped and three_way must be off."
    if method == "firl" and discriminator.loss != "logistic":
        yield "firl reads a density ratio from the discriminator, which only the logistic loss gives."
    yield from discriminator_conflicts(discriminator)


def discriminator_conflicts(config: DiscriminatorConfig) -> Iterator[str]:
    if config.three_way and (config.shaped or config.loss != "logistic"):
        yield "The three-way discriminator is a classifier: it needs the logistic loss, and no shaping."
    if config.three_way and config.network == "concave":
        yield "The three-way discriminator has three outputs, and the concave network has one."


def _is_deterministic(config: Config) -> bool:
    """Of the agent, whatever policy.deterministic has been set to."""
    return config.agent in ("td3", "ddpg") or (config.agent == "dqn" and not config.dqn.temperature)


def _uses_of_actions(config: ImitationConfig) -> Iterator[str]:
    if config.method == "sqil":
        yield "sqil"
    if config.method == "maxent" and config.offline:
        yield "exact maxent"
    if config.method in ("bc", "dagger") or config.cloning.steps or config.cloning.weight:
        yield "cloning"
    if config.discriminator.shaped:
        yield "AIRL's log pi(a|s)"
    if config.discriminator.inputs == "state-action":
        yield "a state-action discriminator"

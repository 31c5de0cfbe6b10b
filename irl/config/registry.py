"""Every method and agent by name, and the row that a run's settings choose."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from irl.config import agents, methods, more
from irl.config.fields import Settings
from irl.config.rows import Declared, Offer, Row
from irl.config.traits import Traits

if TYPE_CHECKING:
    from irl.config.schema import Config, ImitationConfig

AGENTS = agents.MAIN_AGENTS | more.MORE_AGENTS
METHODS = methods.MAIN_METHODS | more.MORE_METHODS
STANDALONE = ("gail", "airl", "fairl", "dac", "w1", "concave")  # those of `AdversarialReward`
FOR_POINTS = ("gail", "fairl", "dac", "w1")  # those of `irl fit`


def agent_row(config: "Config") -> Row:
    if config.agent not in AGENTS:
        return _plugin_row(config, "agent")
    if config.agent == "dqn" and config.dqn.temperature:
        return agents.SOFT_DQN
    return AGENTS[str(config.agent)]


def method_row(config: "ImitationConfig") -> Row:
    if config.method not in METHODS:
        return _plugin_row(config, "method")
    row = METHODS[config.method]
    if row is methods.BC and config.validation.share is not None:
        return methods.VALIDATED_BC
    if row is methods.MAXENT and config.maxent.exact:
        return methods.EXACT_MAXENT
    if row.code == methods.DAC.code and config.discriminator.reads_windows:
        return replace(row, code="irl.methods.motion:MotionPrior", needs=("motion",))
    return row


def default_agent(asked: "Config", task: Traits) -> str:
    method = asked.method_row
    if asked.paper and method.paper and method.paper.agent:
        return method.paper.agent
    for fixed in method.fixes.values():
        if "agent" in fixed:
            return fixed["agent"]
    if task.factored:
        return "ppo"
    if "replay" in method.needs or asked.replay.priority or asked.replay.hindsight:
        return "sac"
    return method.agent or ("ppo" if task.discrete or asked.policy.memory else "sac")


def task_defaults(asked: "ImitationConfig", task: Traits) -> Settings:
    """What a method leaves to the task: whether MaxEnt is exact, and whether bc is only the warm start."""
    is_warm_start = task.has_env and asked.policy.head == "gaussian" and asked.policy.chunk == 1
    if asked.method == "bc" and not is_warm_start:
        return {"validation": {"share": 0.1}}
    if asked.method != "maxent":
        return {}
    exact = task.finite and task.has_actions if asked.maxent.exact is None else asked.maxent.exact
    # No step starts from a terminal state, so a reward on states alone could not tell a goal from a pit.
    on_arrival = {"discriminator": {"inputs": "state-next"}} if exact and task.terminates else {}
    return {"maxent": {"exact": exact}, **on_arrival}


def methods_offering(offer: Offer) -> str:
    """For a message. bc counts with all that it can do."""
    rows = METHODS | {"bc": methods.VALIDATED_BC}
    return _or([name for name, row in rows.items() if offer in row.offers])


def agents_offering(*offers: Offer) -> str:
    """For a message, as in "sac, td3 or dqn". Empty where none does."""
    return _or([name for name, row in AGENTS.items() if set(offers) <= set(row.offers)][:3])


def _or(names: list[str]) -> str:
    *first, last = names or [""]
    return f"{', '.join(first)} or {last}" if first else last


def _plugin_row(config: "Config", key: str) -> Row:
    declared = config.plugins.get(key, Declared())
    return Row(needs=declared.needs, offers=declared.offers)

"""The steps before an agent's first update or plan, which must leave some of a short run to learn in."""

from irl.config.agents import OffPolicyConfig
from irl.config.layers import nested
from irl.config.presets import Settings
from irl.config.schema import Config


def warmups(config: Config) -> dict[str, int]:
    """By the setting's dotted name."""
    found = {}
    if config.has_agent and isinstance(config.agent_settings, OffPolicyConfig):
        found[f"{config.agent}.warmup_steps"] = config.agent_settings.warmup_steps
    if config.has_planner:
        found["mpc.warmup_steps"] = config.mpc.warmup_steps
    return found


def for_short_run(config: Config) -> Settings:
    """The layer that ends each warm-up half way through the run, at the latest."""
    half = config.steps // config.policy.action_repeat // 2
    return nested({name: half for name, warmup in warmups(config).items() if 0 < half < warmup})

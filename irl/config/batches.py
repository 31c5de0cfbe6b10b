"""Settings that follow from how the envs come: as a batch of a given size, or as a single instance."""

import math

from irl.config.agents import PPOConfig
from irl.config.default import OffPolicyConfig
from irl.config.fields import Settings
from irl.config.layers import merge
from irl.config.registry import AGENTS
from irl.config.schema import Config, ImitationConfig
from irl.config.traits import Traits

# Beyond this many envs a step of the batch earns no more updates: its rows are alike, and come cheaply.
FULLY_USED_ENVS = 32
LEAST_STEPS_OF_EACH = 1000
LEAST_ROLLOUT_STEPS = 16
PPO_BATCH = 64


def for_envs(base: Config, n_envs: int | None) -> Settings:
    """The layer for a vector env or a single instance, over the `base` that the other presets give."""
    if n_envs is None:  # it comes in any size. PPO's time goes on env steps, which are cheaper in bulk.
        n_envs = PPO_BATCH if base.agent == "ppo" and not base.paper else base.n_envs
    count = {str(base.agent): {"n_envs": n_envs}}
    return count if base.paper else merge(count, _for_batch(base, n_envs))


def env_count(config: Config, task: Traits) -> Settings:
    """A vector env says how many it has. Each task of a family gets equally many, and at least one."""
    own = config.agent_settings
    if not hasattr(own, "n_envs"):
        return {}
    if config.agent in AGENTS:
        section, n_envs = str(config.agent), task.n_envs or math.ceil(own.n_envs / task.tasks) * task.tasks
    else:
        section, n_envs = "agent_kwargs", task.n_envs or own.n_envs
    return {} if n_envs == own.n_envs else {section: {"n_envs": n_envs}}


def _for_batch(base: Config, n_envs: int) -> Settings:
    """Over `base`, which is tuned for a few envs, so that a round holds about as many steps as it did."""
    own, thinning = base.agent_settings, max(n_envs / FULLY_USED_ENVS, 1)
    if isinstance(own, OffPolicyConfig):
        agent = {
            "burst_steps": max(own.burst_steps * own.n_envs // n_envs, 1),
            "updates_per_step": own.updates_per_step / thinning,
            "warmup_steps": max(own.warmup_steps, 10 * n_envs),
        }
    elif isinstance(own, PPOConfig):
        rollout_steps = max(own.rollout_steps * own.n_envs // n_envs, LEAST_ROLLOUT_STEPS)
        thinning = max(rollout_steps * n_envs / (own.rollout_steps * own.n_envs), 1)
        agent = {"rollout_steps": rollout_steps, "batch_size": round(own.batch_size * thinning**0.5)}
    else:
        return {}
    if thinning == 1:
        return {str(base.agent): agent}
    # The other schedules count env steps, of which an update now has many more.
    schedule = {"lr_schedule": "linear"}
    settings: Settings = {
        "steps": max(base.steps, LEAST_STEPS_OF_EACH * n_envs),
        "averaging": round(base.averaging * thinning),
        "log": {"every": round(base.log.every * thinning)},
        str(base.agent): agent | schedule,
    }
    if isinstance(base, ImitationConfig):
        rate = base.discriminator.updates_per_step / thinning
        settings["discriminator"] = {"updates_per_step": rate} | schedule
    return settings


def why_lockstep(config: Config) -> str | None:
    """Why the run's updates can be neither put off by a round nor averaged between processes."""
    if not config.has_critic or config.has_planner:
        return "only agents with a critic and no planner can learn apart from their own env"
    if config.policy.memory:
        return "a recurrent policy's updates follow the states of its own envs"
    return None

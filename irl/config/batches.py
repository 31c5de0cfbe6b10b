"""Settings that follow from how the envs come: as a batch of a given size, or as a single instance."""

from collections.abc import Iterator

from irl.config.agents import OffPolicyConfig, PPOConfig
from irl.config.presets import Settings
from irl.config.schema import Config, ImitationConfig
from irl.config.traits import Traits

# Beyond this many envs a step of the batch earns no more updates: its rows are alike, and come cheaply.
FULLY_USED_ENVS = 32
LEAST_STEPS_OF_EACH = 1000
LEAST_ROLLOUT_STEPS = 16
PPO_BATCH = 64
MOST_SEPARATE_ENVS = 4096


def usual_batch(base: Config) -> int:
    """For a vector env that comes in any size. PPO's time goes on env steps, which are cheaper in bulk."""
    return PPO_BATCH if base.agent == "ppo" and not base.paper else base.n_envs


def for_batch(base: Config, n_envs: int) -> Settings:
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


def env_conflicts(config: Config, task: Traits) -> Iterator[str]:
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


def why_lockstep(config: Config) -> str | None:
    """Why the run's updates can be neither put off by a round nor averaged between processes."""
    if not config.has_critic or config.has_planner:
        return "only agents with a critic and no planner can learn apart from their own env"
    if config.policy.memory:
        return "a recurrent policy's updates follow the states of its own envs"
    return None


def style_conflicts(config: ImitationConfig, task: Traits) -> Iterator[str]:
    discriminator, method = config.discriminator, config.method
    if config.task_weight and (not config.has_agent or config.has_planner or config.replay.hindsight):
        yield "--task-weight needs an agent that learns from real steps, with no planner or hindsight."
    if discriminator.reads_windows and not config.reads_motion:
        yield f"discriminator.frames and discriminator.info are for adversarial methods, not for {method}."
    if not config.reads_motion:
        return
    if config.cloning.steps or config.cloning.weight or discriminator.shaped:
        yield "Windows of motion hold no actions, which cloning and AIRL's shaping need."
    if config.has_planner or config.replay.hindsight or task.tasks > 1 or config.matching.weight:
        yield "Windows of motion cannot be combined with a planner, hindsight, a family or feature matching."
    if task.images and not (discriminator.columns or discriminator.info):
        yield "Frames of motion cannot be images. Name discriminator.columns or discriminator.info."

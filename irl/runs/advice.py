"""Which commands take a run as it is, so that advice names no other."""

import shlex
from pathlib import Path

import msgspec

from irl.config.layers import dotted
from irl.config.schema import Config, ImitationConfig
from irl.config.sources import IMPORTING, module_flags
from irl.core.plugins import importable
from irl.core.spaces import Spaces
from irl.io.naming import FROM_PYTHON
from irl.policies.trained import POLICY_FORMAT
from irl.runs.folder import POLICY_FILE, REWARD_FILE, Run, home
from irl.secrets import masked

DISTILLED_COLUMNS = 4096  # the most of an observation that a distilled reward reads


def resume_command(run: Path, config: Config, is_driven: bool) -> str:
    """No command can name an env, an encoder or a setting that was given as code."""
    folder, flags = str(home(run)), module_flags(config, IMPORTING)
    if is_driven:
        return f"resume({folder!r}) of a new irl.ExternalEnv"
    settings = dotted(msgspec.to_builtins(config))
    nameless = any(FROM_PYTHON in str(settings.get(key)) for key in IMPORTING)
    if config.env is None or config.encoder.own or nameless or not importable(*flags):
        return (
            f"irl.resume({folder!r}, ...), with your own code as you passed it before, "
            "which the command irl resume cannot name"
        )
    if config.workers.scheduler:
        flags += ["--workers.scheduler", masked(config.workers.scheduler)]
    return shlex.join(["irl", "resume", folder, *flags])


def can_recover(run: Run) -> bool:
    """Whether it has learned a reward of transitions."""
    return (run.path / REWARD_FILE).exists() and not run.config.reads_motion


def can_distill(run: Run) -> bool:
    """A distilled reward is a sum over columns, and is fitted to whole episodes."""
    config = run.config
    has_episodes = isinstance(config, ImitationConfig) and not (config.matches_points or config.demo_free)
    if not (has_episodes and can_recover(run)):
        return False
    with POLICY_FORMAT.read(run.path / POLICY_FILE) as policy:
        spaces = Spaces.restored(policy["spaces"])
    return not (spaces.images or spaces.backbone) and spaces.obs_size <= DISTILLED_COLUMNS

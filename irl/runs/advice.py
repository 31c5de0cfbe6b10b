"""Which commands take a run as it is, so that advice names no other."""

from collections.abc import Sequence

import msgspec

from irl.config.resolve import dotted, module_flags
from irl.config.schema import Config, ImitationConfig
from irl.core.plugins import importable
from irl.core.spaces import Spaces
from irl.io.naming import FROM_PYTHON
from irl.policies.trained import POLICY_FORMAT
from irl.runs.folder import POLICY_FILE, REWARD_FILE, Run

DISTILLED_COLUMNS = 4096  # the most of an observation that a distilled reward reads


def needs_python(config: Config, keys: Sequence[str]) -> bool:
    """Whether the run has code that no command can name, as its env, encoder or one of these settings."""
    settings = dotted(msgspec.to_builtins(config))
    nameless = any(FROM_PYTHON in str(settings.get(key)) for key in keys)
    return config.env is None or config.encoder.own or nameless or not importable(*module_flags(config, keys))


def can_recover(run: Run) -> bool:
    """Whether it has learned a reward of transitions."""
    return (run.path / REWARD_FILE).exists() and not run.config.reads_motion


def can_distill(run: Run) -> bool:
    """A distilled reward is a sum over columns, and is fitted to whole episodes."""
    config = run.config
    if (
        not (isinstance(config, ImitationConfig) and can_recover(run))
        or config.matches_points
        or config.demo_free
    ):
        return False
    with POLICY_FORMAT.read(run.path / POLICY_FILE) as policy:
        spaces = Spaces.restored(policy["spaces"])
    return not spaces.images and spaces.obs_size <= DISTILLED_COLUMNS

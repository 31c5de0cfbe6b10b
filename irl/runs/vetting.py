"""Holds a new run's settings against its env and its machine, before any work."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from irl.cloning.restarts import Restarts
from irl.config.layers import dotted
from irl.config.memory import Shape, require_memory, run_memory
from irl.config.refusing import Chosen, refuse_unused, require_used
from irl.config.schema import Config
from irl.config.traits import Traits
from irl.config.usage import RESTARTS, settings_in_use
from irl.core.plugins import Plugins, take_plugins
from irl.core.runtime import memory_limit
from irl.core.spaces import Spaces
from irl.training.trainer import Trainer


def vet(chosen: Chosen, config: Config, task: Traits, spaces: Spaces) -> None:
    """Refuses a run that would pass over one of the user's `chosen` settings, or would not fit in memory."""
    require_used(chosen, config, task)
    pixels = spaces.pixels
    if task.backbone:
        pixels = np.zeros(np.count_nonzero(~pixels) + len(spaces.images) * config.encoder.features, bool)
    shape = Shape.of(pixels, spaces.action_size)
    require_memory(run_memory(config, settings_in_use(config, task), shape), memory_limit())


def require_restarts(chosen: Chosen, trainer: Trainer) -> None:
    """They also depend on how the demos end, which settings do not tell."""
    asked = [name for name in RESTARTS if chosen.get(name)]
    if asked and Restarts.name not in trainer.modules:
        reason = (
            "restarts need one process, and demos that go on for most of the time limit without an ending"
        )
        refuse_unused(dict.fromkeys(asked, reason))


def reward_functions(discriminator: Mapping[str, Any] | None, has_reward: bool) -> Plugins:
    """Those that `irl expert` is given again, for a reward that was learned with them."""
    named, functions = take_plugins({"discriminator": discriminator or {}})
    names = [name for name, value in dotted(named).items() if value is not None]
    if has_reward:
        reasons = {name: "the reward's file holds its settings" for name in names if name not in functions}
    else:
        reasons = dict.fromkeys(names, "no --reward is given")
    refuse_unused(reasons, can_ignore=False)
    return functions

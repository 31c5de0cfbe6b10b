"""The target of a run whose demos are motion clips."""

import numpy as np
from msgspec.structs import replace

from irl.config.schema import ImitationConfig
from irl.core.motion import Motion
from irl.demos.check.shapes import require_finite
from irl.demos.clips import as_frames, hold_only
from irl.demos.dataset import Demos
from irl.demos.expert import expert_data
from irl.envs.factory import EnvFactory
from irl.envs.guard import info_entry
from irl.errors import InputError
from irl.runs.target import Target

USUAL_FRAMES = 2  # a transition


def means_motion(demos: Demos, asked: ImitationConfig, factory: EnvFactory) -> bool:
    """Whether the demos are clips of the chosen columns, though no window was asked for."""
    own = asked.discriminator
    could = replace(asked, discriminator=replace(own, frames=USUAL_FRAMES)).reads_motion
    return could and not own.reads_windows and hold_only(demos, own.columns, factory.spaces)


def motion_target(clips: Demos, config: ImitationConfig, factory: EnvFactory) -> Target:
    """It also tells the factory which entry of the info to read."""
    if config.weights or config.hold_last:
        raise InputError("--weights and --hold-last are for demos, and not for windows of motion.")
    require_finite(clips := clips.at_most(config.episodes))
    own, factory.info_key = config.discriminator, config.discriminator.info
    size = _entry_size(factory, own.info) if own.info else factory.spaces.obs_size
    motion = Motion(own.frames or USUAL_FRAMES, size, own.columns, own.info)
    frames = as_frames(clips, motion, factory.spaces)
    layout = motion.frames, config.policy.action_repeat
    expert = expert_data(frames, motion.spaces(), config.subsample, config.seed, *layout)
    return Target.of(clips, expert._replace(motion=motion), factory)


def _entry_size(factory: EnvFactory, key: str) -> int:
    with factory.make() as env:
        _, info = env.reset(seed=0)
        if key not in info:
            factory.gate.require_open(f"A reset's info lacks {key!r}, and to find its size in a step's")
            middle = factory.spaces.decode_action(np.zeros(factory.spaces.action_size, np.float32))
            *_, info = env.step(middle)
    return len(info_entry(info, key))

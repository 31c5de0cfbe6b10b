"""A discriminator's network on windows of motion."""

from msgspec.structs import replace
from torch import Tensor

from irl.config.default import RewardConfig
from irl.core.batch import Batch
from irl.core.motion import Motion
from irl.core.plugins import Plugins
from irl.rewards.network import RewardNet

KIND = "motion"


class MotionNet(RewardNet):
    """To it a whole window is one state."""

    def __init__(self, motion: Motion, config: RewardConfig, gamma: float, plugins: Plugins) -> None:
        config = replace(config, inputs="state", columns=(), endings=False)
        super().__init__(motion.spaces(motion.frames), config, gamma, plugins=plugins)
        self.motion = motion


def window_batch(windows: Tensor, terminated: Tensor) -> Batch:
    return Batch(windows, windows[:, :0], windows, terminated, terminated, terminated)

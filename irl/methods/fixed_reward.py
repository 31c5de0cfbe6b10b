"""Plain reinforcement learning, on the env's reward, on a frozen learned one, or on a user's function."""

from typing import Any

import numpy as np
import torch

from irl.context import Context
from irl.core.batch import REWARD
from irl.core.protocols import Metrics, Reward, RowReward
from irl.errors import InputError, TrainingError
from irl.interfaces import Learner, Method, Signal, stored_reward
from irl.rewards.additive import AdditiveReward
from irl.rewards.saved import FrozenReward


class FixedReward(Method):
    reward: Reward = stored_reward
    row_reward: RowReward | None = None  # a NumPy function, which takes the env's place in the reward column

    warm_starts = False

    @property
    def staged(self) -> AdditiveReward | None:
        net = self.reward.net if isinstance(self.reward, FrozenReward) else None
        return net if isinstance(net, AdditiveReward) and net.has_stages else None

    def build(self, context: Context[Any]) -> Signal:
        config = context.config
        if self.row_reward and (config.replay.hindsight or config.policy.action_repeat > 1):
            raise InputError(
                "A reward function rewards single steps as they happened, so it cannot be combined with "
                "replay.hindsight or policy.action_repeat."
            )
        if self.staged and config.encoder.related:
            self.staged.show_conditions(context.actor.normalizer)
        column = [RewardColumn(context, self.row_reward)] if self.reward is stored_reward else []
        return Signal(self.reward, column, row_reward=self.row_reward)


class RewardColumn(Learner):
    """Relabels the newest rows by a function, if there is one, and checks them before anything learns."""

    name = "pay"  # as released runs name its metric

    def __init__(self, context: Context[Any], row_reward: RowReward | None) -> None:
        self.replay, self.row_reward = context.replay, row_reward

    def update(self, steps: range) -> Metrics:
        rows = self.replay[newest := self.replay.newest(len(steps))]
        if not self.row_reward:
            if np.isnan(rows[:, REWARD]).any():
                raise TrainingError(
                    "The env gave no reward, or NaN, and this run has no other. Pass --reward."
                )
            return {}
        self.row_reward(rows)
        if not np.isfinite(rows[:, REWARD]).all():
            raise TrainingError("The reward function gave a value that is not finite for a real transition.")
        self.replay[newest] = rows
        return {"reward": torch.tensor(rows[:, REWARD].mean())}

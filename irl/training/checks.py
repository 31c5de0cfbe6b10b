"""Mistakes in a user's method or agent that would otherwise go unnoticed, or fail far from their cause."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from irl.context import Context
from irl.core.protocols import Metrics, Reward
from irl.errors import InputError, TrainingError
from irl.interfaces import Learner, Signal, stored_reward


def checked_signal(signal: Signal, context: Context[Any]) -> Signal:
    if not isinstance(signal, Signal) or (context.config.has_agent and signal.reward is None):
        raise InputError(
            'A method must build a Signal with a reward, unless it offers a "policy" of its own.'
        )
    require_learners(signal.learners, "A Signal's learners")
    if not (context.expert_data and signal.reward is stored_reward):
        return signal
    if context.config.replay.hindsight:
        raise InputError("replay.hindsight would put the env's reward in the place of the stored one.")
    return signal._replace(learners=[*signal.learners, StoredRewardCheck(context)])


class StoredRewardCheck(Learner):
    """A step that the method leaves out would teach the imitator the env's true reward."""

    def __init__(self, context: Context[Any]) -> None:
        self.counts = context.stored_counts

    def update(self, steps: range) -> Metrics:
        if (stored := max(self.counts, default=0)) < len(steps):
            raise TrainingError(
                f"The method stored {stored} rewards for {len(steps)} new steps. In each update, a learner "
                "must give context.store_rewards one for each of context.latest(len(steps))."
            )
        self.counts.clear()
        return {}


def require_learners(learners: object, what: str) -> None:
    if not isinstance(learners, Sequence) or not all(isinstance(each, Learner) for each in learners):
        raise InputError(f"{what} must be a list of irl.extend.Learner objects, not {learners!r}.")


@torch.no_grad()
def require_one_reward_each(reward: Reward, context: Context[Any]) -> None:
    """Another shape may broadcast in an agent's loss, and give a wrong result with no error."""
    batch = context.unpack(context.demos.latest(5).to(context.backend.device))
    rewards, size = reward(batch), len(batch.obs)
    if not isinstance(rewards, Tensor) or rewards.shape != (size,):
        found = list(rewards.shape) if isinstance(rewards, Tensor) else type(rewards).__name__
        raise InputError(f"For {size} transitions, the reward must be a tensor of [{size}], not {found}.")


def require_saved(learners: Sequence[Learner], saved: nn.ModuleDict) -> None:
    """Whatever the learners train must be in `saved`, or a resumed run would lose it."""
    weights = set(saved.parameters())
    for learner in learners:
        for name, module in learner.modules.items():
            if saved[name] is not module:
                raise InputError(f"The name {name!r} is taken. Give {type(learner).__name__} its own `name`.")
        parts = [learner, *(part for module in learner.modules.values() for part in module.modules())]
        if any(isinstance(value, Optimizer) for part in parts for value in vars(part).values()):
            raise InputError(
                f"{type(learner).__name__} has a torch.optim optimizer, which no checkpoint would hold. "
                "Use irl.extend.Adam."
            )
        for name, value in vars(learner).items():
            if not weights.issuperset(_parameters(value)):
                raise InputError(
                    f"No checkpoint would hold {type(learner).__name__}.{name}. Make it an attribute that is "
                    "a module, such as nn.ModuleList or nn.ParameterList."
                )


def _parameters(value: object) -> Iterator[nn.Parameter]:
    if isinstance(value, nn.Parameter):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parameters(item)

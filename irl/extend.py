"""What a method or an agent of your own is written with. docs/extending.md explains how."""

import copy
from typing import Any

import torch

from irl.cloning.prior import BCRegularizer
from irl.compile import trials
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam, polyak_update
from irl.core.protocols import Reward
from irl.core.runtime import cpu_settings
from irl.demos.loading import DemoSource
from irl.envs.factory import EnvSource
from irl.errors import TrainingError
from irl.interfaces import Agent, Collection, Learner, Method, Signal, stored_reward
from irl.io.saving import tensors_of
from irl.runs.setup import Given, set_up_imitation
from irl.training.parts import settings_and_plugins
from irl.training.trainer import Trainer

__all__ = [
    "Adam",
    "Agent",
    "BCRegularizer",
    "Batch",
    "Collection",
    "Context",
    "Learner",
    "Method",
    "Reward",
    "Signal",
    "check_learner",
    "polyak_update",
    "stored_reward",
]


def check_learner(demos: DemoSource | None = None, env: EnvSource | None = None, **settings: Any) -> None:
    """Train briefly, and raise a `TrainingError` unless your own parts compile and resume as they should.

    The arguments are those of `irl.train`, with `steps` 1200 by default. Nothing is written. A run that is
    resumed half way through its updates must equal an unbroken one, and a compiled run an eager one.
    """
    resolved, plugins = settings_and_plugins(settings.pop("config", None), {"steps": 1200} | settings)

    def build(mode: str) -> Trainer:
        return set_up_imitation(demos, env, resolved | {"compile": mode}, Given(plugins=plugins)).build()

    with cpu_settings(threads=1):
        eager, resumed, compiled = build("never"), build("never"), build("always")
        middle, state = (eager.context.warmup + eager.context.budget) / 2, None
        for _ in eager.rounds():
            if state is None and eager.decisions >= middle:
                state = copy.deepcopy(eager.state())
        resumed.restore(state or eager.state())
        for trainer in (resumed, compiled):
            for _ in trainer.rounds():
                pass

    expected, found = tensors_of(eager.modules), tensors_of(resumed.modules)
    if name := next((name for name in expected if not torch.equal(expected[name], found[name])), None):
        raise TrainingError(
            f"A resumed run differs from an unbroken one in {name}. Keep all state in the parameters and "
            "buffers of a learner's modules, and draw random numbers from context.rng or torch."
        )
    if declined := compiled.context.backend.declined:
        raise TrainingError(
            " ".join(f"The {name} step is not compiled: {why}" for name, why in declined.items())
        )
    if name := trials.difference(_weights(eager), _weights(compiled)):
        raise TrainingError(
            f"A compiled run differs from an eager one in the weights of {name}. A Python number is frozen "
            "when a function is compiled, so pass in as a tensor whatever changes."
        )


def _weights(trainer: Trainer) -> dict[str, torch.Tensor]:
    return {name: trials.pooled_weights(module) for name, module in trainer.modules.items()}

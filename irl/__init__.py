"""Adversarial imitation learning and inverse RL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from irl import tasks

if TYPE_CHECKING:
    from irl.demos.dataset import Demos
    from irl.demos.loading import load_demos
    from irl.errors import InputError, TrainingError
    from irl.experiments.conversion import convert_demos
    from irl.experiments.export import export
    from irl.experiments.inspection import inspect_demos
    from irl.experiments.playing import evaluate, record
    from irl.experiments.point_sets import fit_discriminator
    from irl.experiments.policies import load_policy
    from irl.experiments.recovery.study import measure_recovery
    from irl.experiments.reports.page import report
    from irl.experiments.runs import Run
    from irl.experiments.sweeps.runner import sweep
    from irl.experiments.train import resume, train, train_expert
    from irl.rewards.saved import LearnedReward, load_reward

__version__ = "0.1.0"

tasks.register()

__all__ = [
    "Demos",
    "InputError",
    "LearnedReward",
    "Run",
    "TrainingError",
    "convert_demos",
    "evaluate",
    "export",
    "fit_discriminator",
    "inspect_demos",
    "load_demos",
    "load_policy",
    "load_reward",
    "measure_recovery",
    "record",
    "report",
    "resume",
    "sweep",
    "train",
    "train_expert",
]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Demos": "demos.dataset",
    "InputError": "errors",
    "LearnedReward": "rewards.saved",
    "Run": "experiments.runs",
    "TrainingError": "errors",
    "convert_demos": "experiments.conversion",
    "evaluate": "experiments.playing",
    "export": "experiments.export",
    "fit_discriminator": "experiments.point_sets",
    "inspect_demos": "experiments.inspection",
    "load_demos": "demos.loading",
    "load_policy": "experiments.policies",
    "load_reward": "rewards.saved",
    "measure_recovery": "experiments.recovery.study",
    "record": "experiments.playing",
    "report": "experiments.reports.page",
    "resume": "experiments.train",
    "sweep": "experiments.sweeps.runner",
    "train": "experiments.train",
    "train_expert": "experiments.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'irl' has no attribute {name!r}")
    return getattr(import_module(f"irl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

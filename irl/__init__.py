"""Adversarial imitation learning and inverse RL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from irl import tasks
from irl.version import __version__ as __version__

if TYPE_CHECKING:
    from irl.commands.convert import convert_demos
    from irl.commands.evaluate import evaluate
    from irl.commands.export import export
    from irl.commands.fit import fit_discriminator
    from irl.commands.inspect import inspect_demos
    from irl.commands.train import resume, train, train_expert
    from irl.demos.dataset import Demos
    from irl.demos.loading import load_demos
    from irl.errors import InputError, TrainingError
    from irl.external import ExternalEnv
    from irl.more.pretraining.command import pretrain
    from irl.policies.loading import load_policy
    from irl.policies.playing import record
    from irl.recovery.distill.asking import ask_preferences
    from irl.recovery.distill.command import distill_reward
    from irl.recovery.study import measure_recovery
    from irl.reports.page import report
    from irl.rewards.saved import LearnedReward, load_reward
    from irl.runs.folder import Run
    from irl.standalone import AdversarialReward
    from irl.sweeps.runner import sweep

tasks.register()

__all__ = [
    "AdversarialReward",
    "Demos",
    "ExternalEnv",
    "InputError",
    "LearnedReward",
    "Run",
    "TrainingError",
    "ask_preferences",
    "convert_demos",
    "distill_reward",
    "evaluate",
    "export",
    "fit_discriminator",
    "inspect_demos",
    "load_demos",
    "load_policy",
    "load_reward",
    "measure_recovery",
    "pretrain",
    "record",
    "report",
    "resume",
    "sweep",
    "train",
    "train_expert",
]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "AdversarialReward": "standalone",
    "Demos": "demos.dataset",
    "ExternalEnv": "external",
    "InputError": "errors",
    "LearnedReward": "rewards.saved",
    "Run": "runs.folder",
    "TrainingError": "errors",
    "ask_preferences": "recovery.distill.asking",
    "convert_demos": "commands.convert",
    "distill_reward": "recovery.distill.command",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "fit_discriminator": "commands.fit",
    "inspect_demos": "commands.inspect",
    "load_demos": "demos.loading",
    "load_policy": "policies.loading",
    "load_reward": "rewards.saved",
    "measure_recovery": "recovery.study",
    "pretrain": "more.pretraining.command",
    "record": "policies.playing",
    "report": "reports.page",
    "resume": "commands.train",
    "sweep": "sweeps.runner",
    "train": "commands.train",
    "train_expert": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name == "extend":
        return import_module("irl.extend")
    if name not in _HOMES:
        raise AttributeError(f"module 'irl' has no attribute {name!r}")
    return getattr(import_module(f"irl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
